"""What the flood scenario writes."""

import collections

ALPHABET = "abcdefghijklmnopqrstuvwxyz" * 5


def assert_in_thread_order(lines, each=None):
    """Every record is whole, and each thread's are in its own order: with `each`, all of them."""
    by_thread = collections.defaultdict(list)
    for line in lines:
        fields = line["fields"]
        thread, i = fields["id"], fields["i"]
        by_thread[thread].append(i)
        if "text" in fields:
            assert fields["text"] == ALPHABET[: (thread * 7 + i) % 130]
        else:
            assert (fields["check"], fields.get("half", i / 2)) == ((thread * 31 + i) % 2**32, i / 2)
    for numbers in by_thread.values():
        assert numbers == (list(range(each)) if each else sorted(set(numbers)))
