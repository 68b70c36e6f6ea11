"""Healthy jobs raise no alarm."""

import signal
import time

import pytest

from support.processes import eventually
from support.python import needs, run_python

QUICK = 'stall_after = "500ms"\nstep_stall_after = "1500ms"\n'


def test_a_marked_pause_shows_in_status_and_is_no_stall(host):
    daemon = host.daemon(QUICK)
    producer = host.producer("steps", n=20, on_purpose=True, pause="half,end").paused()
    eventually(lambda: daemon.lines(event="step_stopped", level="info"))
    time.sleep(1.5)
    (job,) = host.status()
    assert job["state"] == "running" and job["waits"][0].startswith("step 10 has stopped; ")
    assert daemon.scrape().one("gpulog_stalled") == 0
    producer.resume()
    assert eventually(lambda: daemon.lines(event="stalled"))[0]["step"] == 20


def test_a_job_that_logs_or_pauses_is_not_stalled_and_a_silent_one_names_its_last_record(host):
    daemon = host.daemon(QUICK)
    script = """
        import time
        for _ in range(5):
            gpulog.step()
        for _ in range(25):
            gpulog.info("evaluating")
            time.sleep(0.1)
        with gpulog.pause():
            gpulog.step()
            time.sleep(2.5)
        gpulog.step()
        gpulog.log(loss=1)
        while '"stalled"' not in open("log.jsonl").read():
            time.sleep(0.1)
    """
    run_python(host, script)
    assert [(line["step"], line["fields"]["last_record"]) for line in daemon.lines(level="warn")] == [
        (7, "python/log in step 7")
    ]


POOL = """
    import multiprocessing, os, signal
    def work(i):
        gpulog.log(i=i)
        return os.getpid()
    if __name__ == "__main__":
        with multiprocessing.get_context({!r}).Pool(3) as pool:
            workers = pool.map(work, range(30))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_that_their_pool_ends_have_not_died(host, method):
    daemon = host.daemon()
    run_python(host, POOL.format(method))
    assert len(daemon.account(30)[0]) == len(daemon.lines())
    assert daemon.scrape().one("gpulog_producer_exits_total", outcome="died") == 0


def test_with_no_daemon_such_workers_keep_their_last_records(host):
    for _ in range(5):
        run_python(host, f"\n    import os; os.environ['GPULOG_LOG_FILE'] = '.'{POOL.format('fork')}")
    assert sorted(line["fields"]["i"] for line in host.rescued()) == sorted([*range(30)] * 5)


def test_a_worker_that_someone_else_ends_has_died(host):
    daemon = host.daemon()
    script = """
        import multiprocessing, subprocess, time
        def work(ready):
            gpulog.info("working")
            ready.set()
            time.sleep(60)
        ready = multiprocessing.Event()
        worker = multiprocessing.Process(target=work, args=(ready,))
        worker.start()
        ready.wait()
        subprocess.run(f"kill {worker.pid}", shell=True)
        worker.join()
        assert worker.exitcode == -15
    """
    run_python(host, script)
    assert daemon.settle().one("gpulog_producer_exits_total", outcome="died") == 1


def test_a_later_handler_that_calls_ours_decides_what_the_signal_means(host):
    script = """
        import ctypes, multiprocessing, signal
        def work():
            gpulog.info("working")
            libc, calls = ctypes.CDLL(None), []
            libc.signal.restype = Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
            theirs = Handler(lambda number, *_: calls.append(number) or ours(number, bytes(128), None))
            ours = libc.signal(signal.SIGTERM, theirs)
            signal.raise_signal(signal.SIGTERM)
            assert len(calls) == 1
        worker = multiprocessing.Process(target=work)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    """
    run_python(host, script, timeout=20)


def test_a_pause_that_is_never_entered_says_so(host):
    assert "does nothing outside a `with` statement" in run_python(host, "gpulog.pause()").err


ENDINGS = {
    "pass": (0, 0),
    "sys.exit(0)": (0, 0),
    "try: sys.exit(3)\nexcept SystemExit: pass": (0, 0),
    "sys.exit(3)": (3, 3),
    "raise SystemExit('bad input')": (1, 1),
    "1 / 0": (1, 1),
    "raise KeyboardInterrupt": (-signal.SIGINT, 130),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_python_job_that_ends_with_an_exception_or_a_status_has_failed(either, ending):
    daemon = either.daemon()
    status, reported = ENDINGS[ending]
    start = "import torch; torch.zeros(1, device=DEVICE)\n" if either.gpu else ""
    run_python(either, f"{start}import sys\ngpulog.step()\ngpulog.log(loss=1.0)\n{ending}", status)
    scrape = daemon.settle()
    assert scrape.one("gpulog_producer_exits_total", outcome="failed" if reported else "closed") == 1
    errors = daemon.lines(level="error")
    if ending == "1 / 0":
        assert errors.pop(0)["message"] == "ZeroDivisionError: division by zero"
    assert [(line["step"], line["fields"]) for line in errors] == ([(1, {"status": reported})] if reported else [])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_that_raises_has_failed_and_the_others_have_not(host, method):
    daemon = host.daemon()
    script = f"""
        import multiprocessing
        def work(divisor):
            gpulog.info("working")
            1 / divisor
        if __name__ == "__main__":
            for divisor in (1, 0, 1):
                worker = multiprocessing.get_context("{method}").Process(target=work, args=(divisor,))
                worker.start()
                worker.join()
    """
    run_python(host, script)
    exits = {labels["outcome"]: count for labels, count in daemon.settle().samples("gpulog_producer_exits_total")}
    assert exits == {"closed": 2, "failed": 1, "died": 0, "gpu_fault": 0}


def test_a_restart_does_not_hide_that_a_job_has_failed(host):
    daemon = host.daemon()
    for status in (1, 1, 0):
        run_python(host, f"gpulog.step()\nraise SystemExit({status})", status)
        scrape = daemon.settle()
    assert scrape.one("gpulog_producer_ended", outcome="closed") == 1
    assert scrape.one("gpulog_runs_failed_total", outcome="failed") == 2


def test_a_worker_can_end_while_another_of_its_threads_logs(host):
    daemon = host.daemon()
    script = """
        import multiprocessing, threading, time
        def chatter():
            while True:
                gpulog.step()
                gpulog.log(x=1.0)
                gpulog.info("busy")
        def work():
            for _ in range(3):
                threading.Thread(target=chatter, daemon=True).start()
            time.sleep(0.05)
        for _ in range(20):
            worker = multiprocessing.get_context("fork").Process(target=work)
            worker.start()
            worker.join()
            assert worker.exitcode == 0, worker.exitcode
    """
    run_python(host, script)
    assert daemon.settle().one("gpulog_producer_exits_total", outcome="closed") == 20


def test_what_a_watch_finds_counts_as_non_finite(host):
    needs("numpy")
    daemon = host.daemon()
    script = """
        import numpy
        for values in ([1, 2, 3], [1, numpy.inf, 3], [numpy.nan, numpy.nan, 3], [numpy.nan] * 3):
            gpulog.step()
            gpulog.watch("x", numpy.array(values, float))
    """
    run_python(host, script)
    scrape = daemon.settle()
    for field, count, step in [("nan", 5, 3), ("inf", 1, 2)]:
        assert scrape.one("gpulog_nonfinite_total", record="x", field=field) == count
        assert scrape.one("gpulog_first_nonfinite_step", record="x", field=field) == step
    assert scrape.total("gpulog_nonfinite_total") == 6


def test_init_at_the_top_of_a_script_kills_no_idle_worker_and_fixes_no_rank(host):
    daemon = host.daemon()
    script = """
        import multiprocessing, os
        gpulog.init("top")
        def work(rank):
            os.environ["RANK"] = str(rank)
            gpulog.info("working")
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(3) as pool:
                pool.map(work, [4])
            work(5)
    """
    run_python(host, script)
    assert daemon.settle().one("gpulog_producer_exits_total", outcome="died") == 0
    assert sorted(line["rank"] for line in daemon.records()) == [4, 5]
