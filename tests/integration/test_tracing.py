"""Regions, and the ways to get a trace of them."""

import os
import signal
import zlib
from statistics import median

import pytest

from support.processes import BIN, eventually, sanitizer
from support.python import run_python
from support.traces import Trace, table_rows

MULTIPLY = 'multiply "x"'


def run_traced(rig, scenario, *options, file="t.json", **settings):
    run = rig.tool("run", "--trace", file, *options, "--", *rig.producer_command(scenario, **settings)).wait()
    return Trace(rig.path / file), run.err


def count_in(table, name):
    return sum(count for count, _, _ in table_rows(table)[name])


def check_pipeline(rig, trace, launches):
    consumers = 3 if rig.gpu else 2
    assert trace.values("load") == list(range(5)) * launches
    assert sorted(trace.values(MULTIPLY)) == sorted([2**40 + tile for tile in range(5)] * consumers * launches)
    assert len(trace.named("tile {tile}")) == 5 * consumers * launches
    assert trace.values("whole") == [0.5] * (consumers + 1) * launches
    assert all(each["end"] - each["start"] >= 200_000 - 100 for each in trace.named("load"))
    assert trace.other["overwritten"] == trace.other["left_out"] == 0


@pytest.mark.parametrize("graph", [False, True])
def test_a_command_is_traced_from_its_first_launch_with_everything_on_one_clock(either, graph):
    trace, text = run_traced(either, "regions", n=3, graph=graph)
    check_pipeline(either, trace, 3)
    timers, steps, wholes = trace.named("launch"), trace.named("step 1") + trace.named("step 2"), trace.named("whole")
    assert len(timers) == 3 and len(steps) == 2
    jitter = 0 if either.gpu else 2000  # The host's rings measure their offsets apart.

    def holders(event, among):
        return [
            each for each in among if each["start"] - jitter <= event["start"] <= event["end"] <= each["end"] + jitter
        ]

    assert all(holders(each, timers) for each in wholes)
    assert all(holders(each, steps) for each in timers[:2])
    assert all(holders(each, wholes) for each in trace.named("done with 5"))
    assert trace.named("done with 5")[0]["args"]["level"] == "info"
    if either.gpu:
        load = trace.named("load")[0]
        assert " GPU 0 SM " in load["process"] and load["thread"].startswith("warp ") and load["args"]["block"] == [0]
        assert len({each["args"]["launch"] for each in wholes}) == (1 if graph else 3)

    assert [count_in(text, name) for name in ["load", "tile {tile}", MULTIPLY]] == [15, *[45 if either.gpu else 30] * 2]
    if either.gpu:  # Medians, since other processes take turns at the GPU.
        lengths = [median(each["dur"] for each in trace.named(name)) for name in ["tile {tile}", MULTIPLY]]
        assert lengths == pytest.approx([60, 140], abs=1)
    else:
        assert [share for _, share, _ in table_rows(text)["whole"]] == [100, 100]


def test_a_name_in_gz_is_one_gzip_member(host):
    trace, _ = run_traced(host, "regions", file="t.json.gz")
    check_pipeline(host, trace, 2)
    member = zlib.decompressobj(wbits=31)
    member.decompress((host.path / "t.json.gz").read_bytes())
    assert member.eof and member.unused_data == b""


@pytest.mark.parametrize("marks", [1, 1900, 2049, 100_000])
def test_a_track_keeps_its_newest_marks_and_counts_the_rest(either, marks):
    trace, text = run_traced(either, "many_marks", n=marks)
    kept = trace.values("turn")
    assert kept[-1] == marks - 1 and len(set(kept)) == len(kept) >= min(marks, 1900)
    gaps = [each["args"]["overwritten"] for each in trace.named("(gap)")]
    assert len(kept) + sum(gaps) == marks and sum(gaps) == trace.other["overwritten"]
    assert (f"{sum(gaps)} older marks were overwritten" in text) == bool(gaps)


def test_no_mark_is_dropped_by_a_small_ring_whose_writers_never_wait(either):
    threads = 4096 if either.gpu else 4
    command = either.producer_command("many_marks", n=1000 if either.gpu else 400, threads=threads)
    environment = {"GPULOG_ON_FULL": "drop", "GPULOG_RING_BYTES": "256KiB"}
    either.tool("run", "--trace", "t.json", "--", *command, env=environment).wait()
    trace = Trace(either.path / "t.json")
    assert len(trace.named("turn")) + trace.other["overwritten"] == (128_000 if either.gpu else 1600)


def test_a_running_job_is_traced_twice_and_only_while_asked(either):
    daemon = either.daemon()
    job = either.producer("regions", until_told=True, pause="running", ns=200_000, graph=True).paused()
    other = either.producer("regions", until_told=True, pause="running", ns=200_000).paused()
    traces = []
    for name in ["a.json", "b.json"]:
        tool = either.tool("trace", "--pid", job.pid, "--seconds", 1, name).wait()
        traces.append(Trace(either.path / name))
        assert {f"(pid {job.pid})" in each["process"] for each in traces[-1].events} == {True}
        assert count_in(tool.out, "load") == len(traces[-1].named("load")) > 0
    first, second = ([int(t.other["start_unix_ns"]) + each["start"] for each in t.named("load")] for t in traces)
    assert max(first) < min(second)
    job.resume().wait()
    other.resume().wait()
    assert daemon.settle().total("gpulog_records_lost_total") == 0
    assert {line["message"] for line in daemon.records()} == {"done with 5"}


@pytest.mark.parametrize("was_on", [False, True])
def test_a_hung_job_shows_its_open_wait_and_its_last_marks_if_tracing_was_on(either, was_on):
    daemon = either.daemon('stall_after = "500ms"')
    either.producer("stuck_after_regions", pause="waiting", env={"GPULOG_TRACE": int(was_on)}).paused()
    eventually(lambda: daemon.lines(event="stalled"))
    for _ in range(2):
        assert "still had 1 open wait" in either.tool("trace", "--seconds", 0, "t.json").wait().out
        trace = Trace(either.path / "t.json")
        (wait,) = trace.named("flag {}")
        assert wait["args"]["open"] and wait["args"]["value"] == 7 and wait["dur"] > 400_000
        assert trace.values("turn") == ([0, 1, 2] if was_on else [])
        assert all(each["tid"] == wait["tid"] for each in trace.named("turn"))


def test_the_marks_of_a_hung_job_outlive_it(either):
    run = either.tool(
        "run", "--trace", "t.json", "--", *either.producer_command("stuck_after_regions", pause="waiting")
    )
    eventually(lambda: "[stalled]" in run.err)
    with open(f"/proc/{run.pid}/task/{run.pid}/children") as children:
        os.kill(int(children.read().split()[-1]), signal.SIGKILL)
    run.wait(128 + signal.SIGKILL)
    trace = Trace(either.path / "t.json")
    assert trace.values("turn") == [0, 1, 2]
    assert len(trace.named("flag {}")) == 1


@pytest.mark.parametrize("with_daemon", [False, True])
def test_a_program_traces_a_part_of_itself(either, with_daemon):
    if with_daemon:
        either.daemon()
    job = either.producer("regions", file="t.json", n=4).wait()
    trace = Trace(either.path / "t.json")
    check_pipeline(either, trace, 4)
    assert len(trace.named("launch")) == 4
    assert count_in(job.out, "load") == 20


def test_several_ranks_make_one_file(host):
    ranks = " ".join(f"RANK={rank} {' '.join(map(str, host.producer_command('regions')))} &" for rank in range(3))
    run = host.tool("run", "--trace", "t.json", "--", "sh", "-c", ranks + " wait").wait()
    trace = Trace(host.path / "t.json")
    assert {each["process"].split()[0] for each in trace.named("load")} == {f"regions[{rank}]" for rank in range(3)}
    assert len(table_rows(run.err)["load"]) == 3


@pytest.mark.skipif(bool(sanitizer()), reason="Python has no sanitizer")
@pytest.mark.parametrize("with_daemon", [False, True])
def test_python_traces_a_block_and_a_session_that_opens_in_it(host, with_daemon):
    if with_daemon:
        host.daemon()
    script = """
        import gpulog
        with gpulog.timeline("t.json") as timeline:
            for _ in range(3):
                gpulog.step()
                with gpulog.timer("work"):
                    gpulog.warn('a "b"\\n{x}', x=1)
        print(timeline.table)
        try:
            gpulog.timeline("no/such.json").__enter__()
        except OSError as error:
            print(error)"""
    out = run_python(host, script).out
    assert [each["name"] for each in Trace(host.path / "t.json").events].count("work") == 3
    assert len(Trace(host.path / "t.json").named('a "b"\\n1')) == 3
    assert "has 8 slices" in out and '"no/such.json": No such file or directory' in out


@pytest.mark.parametrize(
    ("name", "cause"),
    [("no/t.json", "No such file"), ("notes", "is not a trace"), ("-", "name a file"), ("t.zst", "name a file")],
)
def test_a_wrong_file_is_refused_before_the_job_starts(host, name, cause):
    (host.path / "notes").write_text("mine")
    (line,) = host.tool("run", "--trace", name, "--", "touch", "ran").wait(125).err.splitlines()
    assert cause in line and not (host.path / "ran").exists() and (host.path / "notes").read_text() == "mine"


@pytest.mark.parametrize(("own", "status"), [(0, 125), (3, 3)])
def test_a_full_disk_is_told_of_and_hides_no_failure_of_the_command(host, own, status):
    assert "No space left" in host.tool("run", "--trace", "/dev/full", "--", "sh", "-c", f"exit {own}").wait(status).err


def test_a_trace_of_nothing_makes_no_file(host):
    host.daemon()
    assert "no running job matches" in host.tool("trace", "t.json").wait(1).err
    assert not (host.path / "t.json").exists()


def test_a_job_that_is_killed_has_given_its_marks_but_for_the_last_moment(host):
    job = host.producer_command("regions", n=10**6, tiles=1, ns=2_000_000)
    host.tool("run", "--trace", "t.json", "--", "timeout", "-s", "KILL", "2", *job).wait(None)
    assert Trace(host.path / "t.json").named("load")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_trace_says_that_its_daemon_has_gone(host, ending):
    daemon = host.daemon()
    job = host.producer("regions", file="t.json", pause="tracing").paused()
    daemon.signal(ending)
    daemon.wait(None)
    assert "the trace may lack its end" in job.resume().wait().out


def test_a_program_that_exits_in_a_trace_writes_it(either):
    either.producer("regions", file="t.json", exit=True).wait()
    check_pipeline(either, Trace(either.path / "t.json"), 2)


def test_traces_within_a_trace_take_nothing_from_it_and_have_nothing_earlier(either):
    either.producer("nested_traces").wait()
    assert len(Trace(either.path / "outer.json").named("turn")) == 3 * (5 + 7)
    assert Trace(either.path / "inner.json").values("turn") == list(range(7))


def test_a_trace_shows_when_the_end_of_another_has_turned_its_regions_off(either):
    either.producer("nested_traces", inner=1500).wait()
    assert len(Trace(either.path / "outer.json").named("(regions off)")) >= 1
    assert Trace(either.path / "inner.json").named("(regions off)") == []


def test_a_trace_says_that_a_stopped_job_gave_no_last_marks(host):
    host.daemon()
    job = host.producer("regions", until_told=True, pause="running").paused()
    job.signal(signal.SIGSTOP)
    assert "1 of its jobs gave no last marks" in host.tool("trace", "--seconds", 0, "t.json").wait().out


def test_marks_are_not_starved_by_a_flood_of_other_records(host):
    host.daemon()
    host.producer("marks_in_a_flood", ring_bytes=256 << 10).wait()
    assert Trace(host.path / "t.json").values("turn") == list(range(1000))


def test_sessions_in_turn_share_their_tracks_and_not_their_marks(either):
    trace, _ = run_traced(either, "many_marks", n=3, sessions=4)
    assert trace.values("turn") == [0, 1, 2] * 4


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_nobody_traces_another_users_job(host):
    host.daemon()
    job = host.producer("regions", until_told=True, pause="running", user=1001).paused()
    assert "no running job matches" in host.tool("trace", "--pid", job.pid, "t.json", user=1002).wait(1).err


def test_the_demo_has_regions(either):
    run = either.tool(
        "run", "--trace", "t.json", "--", BIN / "gpulog", "demo", *([] if either.gpu else ["--cpu"]), "--steps", 5
    ).wait()
    assert set(table_rows(run.err)) == {"reduce", *(["apply", "advance", "redirect"] if either.gpu else ["cells"])}
    assert len(Trace(either.path / "t.json").named("step 4")) == 1


def test_regions_have_their_true_length_and_no_signal_arrives_before_it_is_sent(gpu):
    trace, _ = run_traced(gpu, "region_clock")
    arrivals = {each["args"]["value"]: each for each in trace.named("arrive")}
    sent = [each for each in trace.named("send") if each["args"]["value"] in arrivals]
    assert len(sent) == 3199 and len({each["pid"] for each in sent}) > 1
    assert all(each["start"] <= arrivals[each["args"]["value"]]["end"] for each in sent)
    errors = [each["end"] - each["start"] - each["args"]["value"] for each in trace.named("known")]
    assert len(errors) == 3 * 8 * 20 + 1
    assert 0 <= sorted(errors)[len(errors) // 2] <= 100
    assert abs(errors[-1]) < 4.5e9 * 1e-3, "one that is too long for 32 bits"
    (ragged,) = trace.named("ragged")
    assert ragged["dur"] >= 49.99


def test_kernels_lie_on_their_streams_around_their_regions(gpu):
    trace, _ = run_traced(gpu, "regions", "--kernels")
    kernels = trace.named("run_body<Pipeline>")
    assert len(kernels) == 2 and kernels[0]["thread"].startswith("GPU 0 stream ")
    for kernel, whole in zip(kernels, trace.named("whole")[::4]):
        assert abs(kernel["start"] - whole["start"]) < 100_000
