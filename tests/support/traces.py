"""Reading a trace's file."""

import gzip
import re
from collections import defaultdict

from support.processes import STRICT


def nanoseconds(microseconds):
    return round(microseconds * 1000)


class Trace:
    """Checks that the slices on each track nest. Each event gains `start`, `end`, `process` and `thread`."""

    def __init__(self, path):
        data = path.read_bytes()
        whole = STRICT.decode((gzip.decompress(data) if path.suffix == ".gz" else data).decode())
        self.other = whole["otherData"]
        names = {each["tid"]: each["args"]["name"] for each in whole["traceEvents"] if each["name"].endswith("_name")}
        self.events = [each for each in whole["traceEvents"] if each["ph"] != "M"]
        open_ends = defaultdict(list)
        for event in self.events:
            start = nanoseconds(event["ts"])
            end = start + nanoseconds(event.get("dur", 0))
            event |= {"start": start, "end": end, "process": names[event["pid"]], "thread": names[event["tid"]]}
            ends = open_ends[event["tid"]]
            while ends and ends[-1] <= start:
                ends.pop()
            assert 0 <= start <= end <= min(ends, default=end), event
            ends.append(end)
        assert min((event["start"] for event in self.events), default=0) == 0

    def named(self, name):
        return sorted((each for each in self.events if each["name"] == name), key=lambda each: each["start"])

    def values(self, name):
        return [each["args"]["value"] for each in self.named(name)]


def table_rows(text):
    """By a region's name: its count, its share in percent, and its group of warps."""
    rows, group = {}, None
    for line in text.splitlines():
        if heading := re.search(r"region, in (.*)", line):
            group = heading[1]
        elif row := re.fullmatch(r" +(\d+)(?: +[\d.]+ [mu]?s ?){3} +([\d.]+)%  (.*)", line):
            rows.setdefault(row[3], []).append((int(row[1]), float(row[2]), group))
    return rows
