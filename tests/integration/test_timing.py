"""Where the time goes, and where it hangs."""

import re
import signal

import pytest

from support.processes import eventually, read_lines, sanitizer

QUICK = 'stall_after = "500ms"\n'


@pytest.mark.parametrize("threads", [1, 1024])
def test_spans_and_timers_become_histograms_and_a_report(either, threads):
    daemon = either.daemon()
    threads = threads if either.gpu else 1
    producer = either.producer("spans", n=50, ns=200_000, threads=threads, pause="end").paused()
    scrape = daemon.scrape()
    for name, seconds in {"whole": 200e-6, "phase": 400e-6, "scope": 200e-6}.items():
        assert scrape.one("gpulog_kernel_duration_seconds_count", kernel=name) == 100
        assert scrape.one("gpulog_kernel_duration_seconds_sum", kernel=name) >= 100 * seconds * 0.999
        assert re.search(rf"^ +100 .*%.* {name}$", producer.err, re.MULTILINE)
    assert re.search(r"^ +300 .* total$", producer.err, re.MULTILINE)
    assert producer.err in either.tool("status", "--kernels").wait().out
    (job,) = either.status()
    assert all(row["min_seconds"] <= row["p99_seconds"] <= row["max_seconds"] for row in job["kernels"])
    assert daemon.records() == []
    assert len(scrape.samples("gpulog_gpu_info")) == either.gpu


def test_a_wait_that_stays_open_is_named_while_it_hangs_and_so_is_the_recovery(either):
    daemon = either.daemon(QUICK)
    producer = either.producer("wait", threads=2048 if either.gpu else 2, pause="waiting,end").paused()
    (stall,) = eventually(lambda: [line for line in daemon.lines(event="stalled") if "waits" in line["fields"]])
    who = "64 warps in blocks 0-7" if either.gpu else "2 host threads"
    assert re.fullmatch(rf"stalled: {who} at timing.cu:\d+ for [\d.]+ s \(flag 7\)", stall["message"])
    assert stall["level"] == "warn"
    eventually(lambda: daemon.scrape().one("gpulog_stalled_warps") == (64 if either.gpu else 2))
    assert "flag 7" not in daemon.get("/metrics")
    status = either.tool("status").wait().out
    assert "stalled" in status and who in status

    producer.resume().paused(2)
    eventually(lambda: daemon.lines(event="recovered"))
    assert daemon.scrape().one("gpulog_stalled_warps") == 0
    assert len([line for line in daemon.lines(event="stalled") if "waits" in line["fields"]]) == 1


def test_no_wait_hides_another(either):
    daemon = either.daemon(QUICK)
    either.producer("wait", nested=True, pause="waiting").paused()

    def depths():
        return sorted(
            int(n) for line in daemon.lines(event="stalled") for n in re.findall(r"\((\d+)\)", line["message"])
        )

    eventually(lambda: sorted(set(depths())) == list(range(1, 41)))


def test_a_deep_recursion_of_a_host_thread_shows_both_its_ends(host):
    daemon = host.daemon(QUICK)
    host.producer("recursion", pause="waiting").paused()
    stall = eventually(lambda: [line for line in daemon.lines(event="stalled") if "(deepest)" in line["message"]])[0]
    assert "(depth 500 |" in stall["message"] and "ended" not in stall["message"]
    assert stall["fields"]["warps"] == 1


def test_a_wait_that_ends_before_one_within_it_stays_ended(host):
    if sanitizer():
        pytest.skip("a sanitizer must be told of fibers")
    daemon = host.daemon(QUICK)
    host.producer("fibers", pause="waiting").paused()
    (stall,) = eventually(lambda: daemon.lines(event="stalled"))
    assert re.findall(r"\((.*?)\)", stall["message"]) == ["last"]


def test_a_stall_that_takes_the_place_of_another_is_named(host):
    daemon = host.daemon(QUICK)
    job = host.producer("stalls_in_turn", pause="second,third").paused()
    eventually(lambda: any("(second)" in line["message"] for line in daemon.lines(event="stalled")))
    job.resume().paused(2)
    assert eventually(lambda: any("(third)" in line["message"] for line in daemon.lines(event="stalled")))


def test_one_lane_that_stays_in_the_last_of_many_waits_is_named_with_all_its_values(either):
    daemon = either.daemon(QUICK)
    either.producer("wait", straggler=True, pause="waiting").paused()
    (stall,) = eventually(lambda: [line for line in daemon.lines(event="stalled") if "waits" in line["fields"]])
    assert re.fullmatch(r"stalled: 1 [^;]* \(1099511627776 2.5 3 -4.25\)", stall["message"])


def test_the_library_names_a_stall_when_there_is_no_daemon(either):
    producer = either.producer("wait", pause="waiting").paused()
    eventually(lambda: re.search(r"WARN .*\[stalled\].*\(flag 7\)", producer.err))


def test_a_step_that_stops_is_reported_with_its_last_record(either):
    daemon = either.daemon(QUICK + 'step_stall_after = "1500ms"')
    producer = either.producer("steps", n=20, pause="half,end").paused()
    (stall,) = eventually(lambda: daemon.lines(event="stalled"))
    assert (stall["step"], stall["fields"]["last_record"]) == (10, "solve/norm in step 10")
    assert daemon.scrape().one("gpulog_stalled") == 1
    producer.resume()
    eventually(lambda: daemon.lines(event="recovered"))


def test_a_death_gets_a_last_line_with_the_evidence(rig):
    daemon = rig.daemon(QUICK)
    producer = rig.producer("wait", pause="waiting").paused()
    eventually(lambda: daemon.scrape().total("gpulog_stalled_warps"))
    producer.kill()
    scrape = daemon.settle()
    last = daemon.lines()[-1]
    assert (last["event"], last["level"], last["step"]) == ("producer_died", "error", 41)
    assert "(flag 7)" in last["fields"]["open_waits"]
    assert "thread 1 saw it coming" in last["fields"]["first_failed_check"]
    assert scrape.one("gpulog_producer_exits_total", outcome="died") == scrape.one("gpulog_producer_ended") == 1
    assert scrape.one("gpulog_stalled") == 0
    assert last in read_lines(rig.path / "log.warnings.jsonl")


def test_the_demo_converges_and_logs_each_step(rig):
    daemon = rig.daemon()
    demo = rig.demo("--steps", 399).wait()
    assert ("the GPU" if rig.gpu else "host threads") in demo.out
    daemon.account(2 * 399 + 1)
    residuals = [line["fields"]["residual"] for line in daemon.lines(kernel="redirect")]
    assert residuals[-1] < residuals[0] / 50
    assert daemon.scrape().one("gpulog_kernel_duration_seconds_count", kernel="advance") == 399


def test_the_demo_shows_a_nan(either):
    daemon = either.daemon()
    either.demo("--steps", 200, "--fault", "nan").wait()
    assert daemon.settle().one("gpulog_first_nonfinite_step", field="residual") == 100
    first = daemon.lines(level="error")[0]
    assert (first["step"], first["fields"]) == (100, {"cell": 12345, "r": "NaN"})


def test_the_demo_shows_a_hang(either):
    daemon = either.daemon(QUICK)
    either.demo("--fault", "hang")
    eventually(lambda: any("cell 777 waits for a flag" in line["message"] for line in daemon.lines(event="stalled")))


def test_the_demo_shows_a_crash(either):
    daemon = either.daemon()
    either.demo("--fault", "crash").wait(1 if either.gpu else -signal.SIGABRT)
    daemon.settle()
    first, last = daemon.lines(level="error")
    assert (first["step"], first["fields"]) == (100, {"cell": 4321})
    assert last["event"] == ("gpu_fault" if either.gpu else "producer_died")
