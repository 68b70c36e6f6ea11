"""Log files, stdout, and what happens when they fail."""

import os
import resource
import shutil
import stat
import subprocess
import time

import pytest

from support.processes import eventually, read_lines


def test_rotation_keeps_whole_lines_within_the_budget_and_the_first_warning(host):
    daemon = host.daemon('[logs]\nbudget = "400kB"')
    host.producer("checks", threads=4).wait()
    host.producer("steps", n=20000).wait()
    daemon.stop()
    files = [host.path / f"log.{age}.jsonl" for age in range(7, 0, -1)] + [daemon.log]
    assert 300_000 < sum(file.stat().st_size for file in files) <= 400_000
    steps = [line["step"] for file in files for line in read_lines(file)]
    assert steps == list(range(steps[0], 20001))
    assert [line["level"] for line in read_lines(host.path / "log.warnings.jsonl")] == ["error"] * 3
    assert not any(file.stat().st_mode & stat.S_IRWXO for file in host.path.glob("log*.jsonl"))


@pytest.mark.parametrize("method", ["create", "nocreate", "copytruncate"])
def test_logrotate_needs_no_signal(host, method):
    logrotate = shutil.which("logrotate", path="/usr/sbin:/usr/bin") or pytest.skip("no logrotate")
    host.path.chmod(0o755)
    daemon = host.daemon("[logs]\nbudget = 0")
    producer = host.producer("steps", n=200, pause="half").paused()
    eventually(lambda: len(daemon.lines()) == 100)
    (host.path / "rotate.conf").write_text(f"{daemon.log} {{\nrotate 1\n{method}\n}}\n")
    host.start(logrotate, "--force", "--state", "state", "rotate.conf").wait()
    producer.resume().wait()
    assert [line["step"] for line in read_lines(host.path / "log.jsonl.1")] == list(range(1, 101))
    assert [line["step"] for line in daemon.lines()] == list(range(101, 201))


def test_lines_go_to_stdout_by_default(host):
    daemon = host.daemon(log=False)
    host.producer("steps").wait()
    assert daemon.stop().out.count('"record":"norm"') == 10


def test_half_a_line_from_a_killed_daemon_is_removed_and_other_text_is_kept(host):
    (host.path / "log.jsonl").write_text('{"whole":1}\n{"time":"2027-01-0')
    assert host.daemon().stop().log.read_text() == '{"whole":1}\n'
    (host.path / "log.jsonl").write_text("notes")
    assert host.daemon().stop().log.read_text() == "notes\n"


def test_on_a_full_disk_jobs_and_metrics_go_on_and_unwritten_lines_are_counted(host):
    daemon = host.daemon()
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    host.producer("steps", n=5000).wait()
    scrape = daemon.settle()
    assert scrape.one("gpulog_records_total") == 5000
    assert daemon.log.read_bytes().endswith(b"\n")
    own_lines = scrape.one("gpulog_records_lost_total", reason="unwritten") + len(daemon.records()) - 5000
    assert 0 <= own_lines <= 2
    assert daemon.err.count("counting its lines as lost") == 1

    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    before = len(daemon.records())
    host.producer("steps").wait()
    assert len(daemon.records()) == before + 10


@pytest.mark.parametrize("closed", [False, True])
def test_a_blocked_or_broken_pipe_stops_neither_jobs_nor_metrics(host, closed):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    if closed:
        daemon.popen.stdout.close()
    host.producer("flood", threads=32768, ring_bytes=256 << 10).wait()
    scrape = daemon.settle()
    assert scrape.total("gpulog_messages_total") == 32768
    assert scrape.one("gpulog_records_lost_total", reason="ring_full") == 0
    assert 32000 < scrape.one("gpulog_records_lost_total", reason="unwritten") <= 32768 + 2
    daemon.stop().popen.stdout.close()


def test_a_slow_reader_of_stdout_holds_the_job_back_and_loses_nothing(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    host.producer("flood", threads=16384, ring_bytes=256 << 10)
    lines = 0
    while lines < 16384:
        lines += os.read(daemon.popen.stdout.fileno(), 65536).count(b"\n")
        time.sleep(0.005)
    assert daemon.settle().total("gpulog_records_lost_total") == 0
    daemon.popen.stdout.close()


def test_a_reader_of_stdout_that_only_trickles_cannot_hold_the_drain_for_ever(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    host.producer("flood", threads=16384)
    trickle = lambda: os.read(daemon.popen.stdout.fileno(), 4096) and time.sleep(0.5)  # noqa: E731
    eventually(lambda: trickle() or daemon.scrape().total("gpulog_records_lost_total", reason="unwritten"), 60)
    daemon.popen.stdout.close()


def test_a_job_whose_stderr_is_closed_gets_no_signal(host):
    reader, writer = os.pipe()
    os.close(reader)
    host.start(*host.producer_command("flood", threads=256), stderr=writer).wait()
    os.close(writer)


def test_a_fields_first_nan_is_kept_with_the_warnings(host):
    daemon = host.daemon()
    host.producer("steps", n=10, nan_at=4).wait()
    daemon.settle()
    (line,) = read_lines(host.path / "log.warnings.jsonl")
    assert (line["event"], line["step"], line["fields"]["field"], line["fields"]["value"]) == (
        "non_finite",
        4,
        "half",
        "NaN",
    )
