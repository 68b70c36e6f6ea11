"""The library does no harm to a job that runs with few means."""

import os
import re
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.processes import BIN, BUILD, clean_environment, records_in, sanitizer
from support.python import run_python

# That the message is on stderr, or why it is nowhere.
TOLD = re.compile("was here|out of memory|nothing will be logged|cannot read the records here")


@pytest.mark.parametrize("scenario", ["flood", "chatter"])
def test_a_limit_on_file_size_is_named_and_does_not_end_the_job(host, scenario):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    printed = host.start(*host.producer_command(scenario), preexec_fn=limit).wait().err
    assert "the limit on a file's size is 10000: raise `ulimit -f`" in printed


@pytest.mark.parametrize("has_daemon", [True, False])
def test_closed_standard_streams_stay_free_for_the_job(host, has_daemon):
    daemon = host.daemon()
    if not has_daemon:
        daemon.stop()
    script = """
        import glob, os, time
        os.closerange(0, 3)
        gpulog.info("first")
        while not any(os.path.getsize(file) for file in glob.glob("*.jsonl")):
            time.sleep(0.05)
        assert not any(os.path.exists(f"/proc/self/fd/{fd}") for fd in range(3))
        gpulog.info("second")
    """
    run_python(host, script)
    lines = daemon.account(2)[0] if has_daemon else records_in(host.rescued())
    assert [line["message"] for line in lines] == ["first", "second"]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as a user with no other process")
@pytest.mark.parametrize("threads", range(1, 9))
def test_a_limit_on_threads_is_named_and_does_not_end_the_job(host, threads):
    if sanitizer():
        pytest.skip("a sanitizer needs threads of its own")
    for part in ("bin/test-producer", "lib/libgpulog.so.0"):
        shutil.copy(BUILD / part, host.path)

    def limit():
        resource.setrlimit(resource.RLIMIT_NPROC, (threads, threads))

    environment = {"LD_LIBRARY_PATH": host.path}
    job = host.start(
        "./test-producer", "chatter", "n=1", user=61000 + threads, preexec_fn=limit, env=environment
    ).wait()
    assert "warning 0" in job.err or "ulimit -u" in job.err, job.err


@pytest.mark.parametrize("daemon_state", ["running", "never seen", "stopped before", "stopped after"])
@pytest.mark.parametrize("nap_ms", [0, 400])
def test_files_that_take_the_numbers_of_closed_descriptors_are_left_alone(host, daemon_state, nap_ms):
    if sanitizer() == "tsan":
        pytest.skip("the program races with the library's threads on purpose")
    daemon = None if daemon_state == "never seen" else host.daemon()
    if daemon_state == "stopped before":
        daemon.stop()
    job = host.producer("close_from", nap_ms=nap_ms, pause="open,closed").paused().resume().paused(2)
    if daemon_state == "stopped after":
        daemon.stop()
    assert job.resume().wait().reported("bytes") == ["0"]
    said = [line for line in (daemon.records() if daemon else []) + host.rescued() if line.get("message") == "said"]
    assert (len(said) if daemon else job.err.count(" said\n")) == 2
    if daemon_state == "running":
        assert "the program has closed gpulog's descriptors" in job.err
        assert daemon.settle().one("gpulog_producer_exits_total", outcome="closed") == 1


@pytest.mark.parametrize(("ending", "outcome"), [("os.kill(os.getpid(), 9)", "died"), ("1 / 0", "failed")])
def test_the_end_of_a_job_that_closed_its_descriptors_is_still_told(host, ending, outcome):
    daemon = host.daemon()
    script = f"""
        import os, time
        gpulog.info("before")
        gpulog.flush()
        os.closerange(3, 1000)
        time.sleep(0.5)
        gpulog.info("after")
        {ending}
    """
    run_python(host, script, status=-9 if outcome == "died" else 1)
    assert daemon.settle().one("gpulog_producer_ended", outcome=outcome) == 1
    assert [line.get("message") for line in daemon.records() + host.rescued()].count("after") == 1
    assert len(daemon.lines(level="error", event=f"producer_{outcome}")) == 1


def check_each_failure(rig, kind, lasting, has_daemon, every=1):
    if sanitizer():
        pytest.skip("a sanitizer replaces the same functions")
    daemon = rig.daemon()
    if not has_daemon:
        daemon.stop()  # So that the library keeps a file as well.
    environment = clean_environment(GPULOG_SOCKET=rig.socket, TMPDIR=rig.path)

    def run(number):
        command = [BIN / "test-unlucky", kind, str(number), lasting, "gpu" if rig.gpu else "host"]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as job:
            try:
                return job, *job.communicate(timeout=60)
            finally:
                job.kill()

    numbers = range(1, int(run(0)[1]) + 1, every)
    assert len(numbers) > 20
    with ThreadPoolExecutor(16) as pool:
        results = dict(zip(numbers, pool.map(run, numbers)))
    assert {number: (job.returncode, err) for number, (job, _, err) in results.items() if job.returncode != 0} == {}
    if kind == "call" and lasting == "on":
        return  # Nothing can be written either.

    if has_daemon:
        daemon.settle()
    kept = {line.get("message") for line in daemon.records() + rig.rescued()}
    silent = [
        number
        for number, (job, _, err) in results.items()
        if f"job {job.pid} was here" not in kept and not TOLD.search(err)
    ]
    assert {number: results[number][2] for number in silent} == {}


@pytest.mark.parametrize("has_daemon", [True, False])
@pytest.mark.parametrize("lasting", ["once", "on"])
@pytest.mark.parametrize("kind", ["call", "allocation"])
def test_the_job_ends_well_whichever_call_or_allocation_fails(host, kind, lasting, has_daemon):
    check_each_failure(host, kind, lasting, has_daemon)


@pytest.mark.parametrize(
    ("kind", "lasting", "every"), [("driver", "once", 1), ("driver", "on", 5), ("allocation", "once", 13)]
)
def test_so_does_a_job_with_a_gpu(gpu, kind, lasting, every):
    """Each job makes a context, which takes the driver a third of a second, so some are samples."""
    check_each_failure(gpu, kind, lasting, True, every)
