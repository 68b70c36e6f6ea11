"""The event ring, and all that a kernel author writes with it."""

import collections
import re
import signal
import time

import pytest

from support.floods import assert_in_thread_order
from support.processes import eventually

SMALL_RING = 256 << 10


def test_every_type_arrives_typed_and_as_text(rig):
    daemon = rig.daemon()
    rig.producer("types").wait()
    daemon.settle()
    lines = daemon.records()
    text = "".join(chr(ord("a") + i % 26) for i in range(1014)) + "[...]"
    hostile = 'q"b\\ \n\x1b[31m\x07 \ufffd\ufffd\ufffd \x9b \u202e é'
    integers = [-128, 255, -(2**15), 2**16 - 1, -(2**31), 2**32 - 1, -(2**63), 2**64 - 1]
    assert [(line["message"], list(line.get("fields", {}).values())) for line in lines[:12]] == [
        ("no arguments, {braces}", []),
        (" ".join(map(str, integers)), integers),
        ('true " -3 0xabc0 0x0', [True, '"', -3, "0xabc0", "0x0"]),
        ("0.1 0.30000000000000004 nan inf -inf -0", [0.1, 0.1 + 0.2, "NaN", "Infinity", "-Infinity", 0]),
        ("3.142|    42|0xff|**mid**|+1.500000e+03", [3.14159]),
        ("{id=7, at={x=1.5, y=-2}, kind=ion}", [{"id": 7, "at": {"x": 1.5, "y": -2}, "kind": "ion"}]),
        (hostile, [hostile]),
        ("(null) ", ["(null)", ""]),
        (f"1 {text} 2", [1, text, 2]),
        ("1 2 3 4 5 6 7 8 9 10 11 12 m", [*range(1, 13), "m"]),
        ("x 1.5 at {x=1, y=2}!", []),
        ("-5| 2.50|ab  |z|10000000000|%|   7", []),
    ]
    assert all(
        line["fields"] == {"half": -1.5, "bfloat": 256, "vector": [1, 2, 3, 4], "pair": [0.5, 2]} for line in lines[12:]
    )
    assert len(lines) == 13 or not rig.gpu
    assert {(line["step"], line["function"], line["at"].split(":")[0]) for line in lines} == {
        (41, "operator()", "messages.cu")
    }
    assert lines[10]["level"] == "warn"


def test_other_libraries_numbers_and_constants_log_as_their_values(either):
    daemon = either.daemon()
    either.producer("numbers").wait()
    scrape = daemon.settle()
    on_gpu = ["1.5 (1, -2) (1, 2, 3, 4)", "inf at index 1"] if either.gpu else []
    lines = daemon.records()
    assert [line["message"].split("): ")[-1] for line in lines] == [
        f"1.5 2.5 {2**53 + 1}",
        "128 0.25 0",
        "128 0.25",
        "inf; in tile 128",
        *on_gpu,
    ]
    assert lines[3]["fields"] == {"value": "Infinity", "tile": 128}
    assert scrape.total("gpulog_observed_sum") == (2 if either.gpu else 1.5)


def test_an_array_is_one_record_and_a_check_names_its_first_bad_element(either):
    daemon = either.daemon()
    either.producer("arrays").wait()
    daemon.settle()
    kept = [i % 12 for i in range(127)]
    assert [(line["message"].split("): ")[-1], line["fields"]) for line in daemon.records()] == [
        ("[1.5, -2.0, 0.0] [1.5, 2]", {"a": [1.5, -2, 0], "b": [1.5, 2]}),
        ("grid\n    [ 1, 200]\n    [30,   4]", {"g": [[1, 200], [30, 4]]}),
        ("[0, 1, 2] between [] [1.5, 2]", {"a": [0, 1, 2], "text": "between", "none": [], "b": [1.5, 2]}),
        ("\n    [1,  2]\n    [5,  6]\n    [9, 10]", {"g": [[1, 2], [5, 6], [9, 10]]}),
        (f"{kept}[...]", {"cut": [*kept, "[...]"]}),
        ("nan at index 150", {"value": "NaN", "index": 150}),
        ("nan at index 40; of 3 rows", {"value": "NaN", "index": 40, "rows": 3}),
        ("-inf at index 4; row 0", {"value": "-Infinity", "index": 4, "row": 0}),
    ]


def test_a_grid_keeps_its_rows_on_a_terminal(host):
    grid = " grid\n    [ 1, 200]\n    [30,   4]\n"
    assert grid in host.producer("arrays").wait().err
    assert grid in host.tool("run", "--", *host.producer_command("arrays")).wait().err


def test_the_lanes_of_a_warp_may_log_arrays_of_different_lengths(either):
    daemon = either.daemon()
    either.producer("ragged").wait()
    assert sorted((line["fields"] for line in daemon.account(256)[0]), key=lambda fields: fields["id"]) == [
        {"id": i, "a": list(range(i, i + i % 40)), "b": list(range(i, i + i % 7))} for i in range(256)
    ]


def test_each_instantiation_of_a_template_is_a_site_of_its_own_name(either):
    assert " attend<64, float> " in either.producer("instances").wait().err.replace("::attend", " attend")
    daemon = either.daemon()
    either.producer("instances").wait()
    names = [re.sub(r"(<unnamed>|{anonymous}|_GLOBAL\w+)::", "", line["function"]) for line in daemon.account(3)[0]]
    assert names == ["attend<64, float>", "attend<128, int>", "Tile<Tile<int>>::load"]


def test_text_cannot_steer_a_terminal(either):
    printed = either.producer("types").wait().err
    assert r'q"b\ \n\x1b[31m\x07 \xff\xc0\xaf \u009b \u202e é' in printed
    assert all(character == "\n" or character.isprintable() for character in printed)


def test_messages_carry_a_step_beyond_32_bits(either):
    daemon = either.daemon()
    either.producer("place", first_step=2**40 + 5).wait()
    assert {line["step"] for line in daemon.account(64)[0]} == {2**40 + 5}


def test_the_thinning_forms(either):
    daemon = either.daemon()
    either.producer("forms", threads=1024).wait()
    daemon.settle()
    counts = collections.Counter(line["message"].split()[0] for line in daemon.records())
    firsts = {"grid": 1, "block": 4, "warp": 32} if either.gpu else dict.fromkeys(["grid", "block", "warp"], 1024)
    assert counts == firsts | {"every": 11, "first": 7}


@pytest.mark.parametrize(
    "options", [{}, {"divergent": True}, {"text": True, "divergent": True}, {"streams": 4}], ids=str
)
def test_a_flood_through_a_small_ring_loses_nothing_and_keeps_each_threads_order(rig, options):
    daemon = rig.daemon()
    producer = rig.producer("flood", threads=4096, each=10, ring_bytes=SMALL_RING, **options).wait()
    lines, lost = daemon.account(int(producer.reported("written")[0]))
    assert not lost
    assert_in_thread_order(lines, each=10)


def test_a_million_threads_and_a_small_ring(rig):
    daemon = rig.daemon('[[rule]]\nmute = true\n[[rule.metric]]\nfield = "id"\nname = "ids_total"\ntype = "counter"')
    rig.producer("flood", threads=2**20, each=2, ring_bytes=SMALL_RING, divergent=True, text=True).wait()
    scrape = daemon.settle()
    assert (scrape.total("gpulog_messages_total"), scrape.total("gpulog_records_lost_total")) == (2**21, 0)
    assert scrape.total("ids_total") == 2 * sum(range(2**20))


@pytest.mark.parametrize("text", [False, True])
def test_a_stopped_daemon_holds_a_flood_up_once_and_logging_resumes(rig, text):
    daemon = rig.daemon()
    options = {"threads": 8192, "each": 2, "rounds": 3, "text": text, "ring_bytes": SMALL_RING}
    producer = rig.producer("flood", pause="open,round", **options).paused()
    daemon.signal(signal.SIGSTOP)
    producer.resume().paused(2).resume().paused(3)
    held, not_held = map(float, producer.reported("seconds"))
    assert held >= 3 > not_held
    daemon.signal(signal.SIGCONT)
    eventually(lambda: daemon.lines(event="lost"))
    producer.resume().wait()

    lines, lost = daemon.account(3 * 8192 * 2)
    assert list(lost) == ["ring_full"]
    assert sum(line["fields"]["id"] >= 2 * 8192 for line in lines) == 8192 * 2
    assert daemon.scrape().one("gpulog_writer_wait_seconds_total") > 1


def test_failed_checks_have_room_when_the_ring_has_none(either):
    daemon = either.daemon()
    options = {"threads": 8192, "check": True, "ring_bytes": SMALL_RING, "pause": "open,end"}
    producer = either.producer("flood", env={"GPULOG_ON_FULL": "drop"}, **options).paused()
    daemon.signal(signal.SIGSTOP)
    producer.resume().paused(2)
    daemon.signal(signal.SIGCONT)
    producer.resume().wait()
    checks = 2 if either.gpu else 3  # Of the lanes that fail together, one writes.
    lines, _ = daemon.account(8192 + checks)
    assert [line["level"] for line in lines[-checks:]] == ["error"] * checks


def test_never_waiting_still_accounts_for_everything(either):
    daemon = either.daemon()
    options = {"threads": 65536, "each": 4, "rounds": 4, "text": True, "ring_bytes": SMALL_RING}
    producer = either.producer("flood", env={"GPULOG_ON_FULL": "Drop"}, pause="open", **options).paused()
    # Behind a daemon that is slow to answer, the job would count the first records in a file of its own.
    eventually(lambda: daemon.scrape().samples("gpulog_messages_total"))
    producer.resume().wait()
    lines, _ = daemon.account(2**20)
    assert_in_thread_order(lines)


def test_never_waiting_drops_and_counts_what_finds_no_room(either):
    daemon = either.daemon()
    options = {"threads": 8192, "rounds": 2, "ring_bytes": SMALL_RING, "pause": "open,round,end"}
    producer = either.producer("flood", env={"GPULOG_ON_FULL": "drop"}, **options).paused()
    lanes = 32 if either.gpu else 1
    step, group = SMALL_RING // 16 // 16, 3 + 2 * lanes  # In quarters: a sixteenth of the ring; a head and two a lane.
    kept, fates = 0, ["gpulog_messages_total", "gpulog_records_lost_total"]
    for round in (1, 2):
        room = (kept // lanes * group // step + 15) * step // group * lanes
        daemon.signal(signal.SIGSTOP)
        producer.resume().paused(round + 1)
        daemon.signal(signal.SIGCONT)
        eventually(lambda round=round: sum(map(daemon.scrape().total, fates)) == 8192 * round)
        before, kept = kept, daemon.scrape().total("gpulog_messages_total")
        assert before < kept <= room if either.gpu else kept == room  # Warps that ask at once crowd each other out.
        time.sleep(0.2)  # The ring's room is released just after its records are counted.
    producer.resume().wait()
    lines, lost = daemon.account(16384)
    assert (len(lines), set(lost)) == (kept, {"ring_full"})


def test_always_waiting_outlasts_a_stopped_daemon(either):
    daemon = either.daemon()
    options = {"threads": 8192, "ring_bytes": SMALL_RING, "pause": "open"}
    producer = either.producer("flood", env={"GPULOG_ON_FULL": "wait"}, **options).paused()
    daemon.signal(signal.SIGSTOP)
    producer.resume()
    time.sleep(3.5)
    daemon.signal(signal.SIGCONT)
    producer.wait()
    assert daemon.account(8192)[1] == {}


def test_a_trap_in_a_flood_loses_no_finished_record(rig):
    daemon = rig.daemon("[logs]\nbudget = 0")  # A GPU may write the whole flood first, and the log would rotate.
    rig.producer("flood", threads=65536, each=3, trap_at=30000).wait(0 if rig.gpu else -signal.SIGABRT)
    daemon.settle()
    lines = daemon.records()
    assert [line["fields"]["i"] for line in lines if line["fields"]["id"] == 30000] == [0, 1, 2]
    assert_in_thread_order(lines)


def test_the_level_changes_in_a_running_job_and_its_captured_graph(either):
    daemon = either.daemon()
    producer = either.producer("levels", env={"GPULOG_LEVEL": "WARNING"})
    producer.await_report("ready")

    def replay(text=""):
        before, rounds = len(daemon.records()), len(producer.reported("ready"))
        producer.resume(text).await_report("ready", rounds + 1)
        return [line["message"] for line in daemon.records()[before:]]

    assert replay() == ["warn", "error"]
    assert "1 job" in either.tool("level", "debug", "--app", "lev*").wait().out
    eventually(lambda: replay() == ["debug", "info", "warn", "error"])
    assert replay("0") == ["trace", "debug", "info", "warn", "error"]
    assert replay("5") == []
    assert "no running job" in either.tool("level", "info", "--app", "other").wait(1).err


def test_a_few_failures_of_a_check_get_lines_and_all_are_counted(either):
    threads, each = (2**20, 200) if either.gpu else (4096, 100)
    daemon = either.daemon()
    either.producer("checks", threads=threads, each=each).wait()
    failures = threads // 2 * each
    assert daemon.settle().one("gpulog_checks_failed_total") == failures + 1
    finite = daemon.lines(check="isfinite(mass)")
    assert [(line["message"], line["fields"], line["step"]) for line in finite] == [
        ("check failed: isfinite(mass): nan", {"value": "NaN"}, 41)
    ] * 5
    assert daemon.lines(check="id != 3 || i != 0")[0]["fields"] == {"id": 3}
    summaries = daemon.lines(event="suppressed")
    assert len(summaries) <= 2
    assert sum(line["fields"]["count"] for line in summaries) == failures - 5


@pytest.mark.parametrize("with_daemon", [True, False])
def test_an_assert_delivers_its_record_and_then_traps(either, with_daemon):
    daemon = either.daemon() if with_daemon else None
    producer = either.producer("asserts").wait(0 if either.gpu else -signal.SIGABRT)
    assert producer.reported("succeeded") == (["0"] if either.gpu else [])
    if daemon:
        daemon.settle()
    assert "check failed: id < 2: thread " in (daemon.log.read_text() if daemon else producer.err)


@pytest.mark.parametrize("flush", [True, False])
def test_counters_and_histograms_are_exact(either, flush):
    daemon = either.daemon()
    either.producer("totals", threads=65536, flush=flush, pause="end").paused()
    if not flush:
        eventually(lambda: daemon.scrape().total("gpulog_observed_count", name="size") == 65536)
        time.sleep(0.5)
    scrape = daemon.scrape()
    counted = {labels["name"]: value for labels, value in scrape.samples("gpulog_counted_total")}
    some = [i for i in range(65536) if i % 5]
    assert counted == {
        "threads": 65536,
        "ids": sum(range(65536)),
        "thirds": len(range(0, 65536, 6)),
        "wide": sum(some) << 20,
    }
    signed = sum(i * (-0.7 if i % 2 else 1e-3) for i in some)
    assert scrape.one("gpulog_observed_sum", name="signed") == pytest.approx(signed, rel=1e-12)
    buckets = [
        scrape.one("gpulog_observed_bucket", name="size", le=le) for le in ("0", "0.5", "1", "2", "4", "8", "+Inf")
    ]
    assert buckets == [8192 * n for n in (1, 1, 2, 3, 5, 8, 8)]
    assert scrape.one("gpulog_observed_sum", name="size") == 8192 * 28
    assert scrape.one("gpulog_observed_nonfinite_total", name="size") == 64
    assert daemon.records() == []


def test_a_collector_takes_a_burst_larger_than_its_ring_and_keeps_it_from_the_daemon(either):
    daemon = either.daemon()
    producer = either.producer("collect", threads=4096).wait()
    assert producer.reported("collected") == [str(4096 * 20)]
    assert producer.reported("sum") == [str(sum(thread * 31 + i for thread in range(4096) for i in range(20)))]
    assert len(producer.err.splitlines()) == 32
    assert not daemon.scrape().samples("gpulog_producer_info")
