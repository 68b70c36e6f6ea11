"""Log files, stdout, and what happens when they fail."""

import json
import os
import pty
import re
import resource
import select
import shutil
import signal
import socket
import subprocess
import termios
import time

import pytest

from support.processes import counted_in, eventually, read_lines, records_in

UNWRITTEN = {"reason": "unwritten"}


def read_until(fd, is_enough):
    data = bytearray()
    while not is_enough(data):
        assert select.select([fd], [], [], 30)[0], data[-500:]
        data += os.read(fd, 1 << 16)
    return bytes(data)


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
    unwritten = scrape.one("gpulog_records_lost_total", **UNWRITTEN)
    assert 0 < len(daemon.records()) == 5000 - unwritten
    assert re.search(r"FAIL  log: cannot write to .*log.jsonl.*: File too large", host.tool("doctor").wait(1).out)

    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    eventually(lambda: counted_in(daemon.lines(app="steps"), **UNWRITTEN) == unwritten)
    host.tool("doctor").wait()
    assert daemon.err.count("counting its lines as lost") == daemon.err.count("log.jsonl again") == 1


def test_a_daemon_that_ends_before_its_log_works_again_says_what_that_lacks(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    daemon.popen.stdout.close()
    host.producer("steps", n=5000).wait()
    daemon.settle()
    said = daemon.stop().err
    assert "was never told that it lacks 5000 lines" in said and '"reason":"unwritten"' in said


def test_a_removed_log_directory_is_made_again(host):
    daemon = host.daemon('[logs]\nfile = "logs/{user}.jsonl"', log=False)
    producer = host.producer("steps", pause="half").paused()
    eventually(lambda: [len(read_lines(log)) for log in host.path.glob("logs/*")] == [5])
    shutil.rmtree(host.path / "logs")
    time.sleep(0.01)
    producer.resume().wait()
    assert daemon.settle().total("gpulog_records_lost_total") == 0
    assert [line["step"] for log in host.path.glob("logs/*") for line in read_lines(log)] == [6, 7, 8, 9, 10]


def test_a_broken_pipe_stops_neither_jobs_nor_metrics(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    daemon.popen.stdout.close()
    host.producer("flood", threads=32768, ring_bytes=256 << 10).wait()
    scrape = daemon.settle()
    assert scrape.total("gpulog_messages_total") == scrape.total("gpulog_records_lost_total") == 32768
    assert scrape.one("gpulog_records_lost_total", **UNWRITTEN) == 32768


def test_a_blocked_pipe_is_counted_to_the_line_and_gets_the_count_when_it_clears(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    host.producer("flood", threads=32768, ring_bytes=256 << 10).wait()
    scrape = daemon.settle()
    unwritten = scrape.one("gpulog_records_lost_total", **UNWRITTEN)
    assert scrape.total("gpulog_messages_total") == 32768 and scrape.total("gpulog_records_lost_total") == unwritten
    assert "FAIL  log: the daemon cannot write its lines" in host.tool("doctor").wait(1).out
    with daemon.popen.stdout as pipe:
        data = read_until(pipe.fileno(), lambda data: b'"app":"gpulog-doctor"' in data)
        daemon.stop()
        lines = [line for line in map(json.loads, (data + pipe.read()).splitlines()) if line["app"] == "flood"]
    assert 0 < len(records_in(lines)) == 32768 - unwritten and counted_in(lines) == unwritten


def test_a_pause_of_the_daemon_is_not_taken_for_a_stuck_pipe(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    host.producer("flood", threads=2000)
    with daemon.popen.stdout as pipe:
        assert select.select([pipe], [], [], 20)[0]
        daemon.signal(signal.SIGSTOP)
        time.sleep(2.5)
        daemon.signal(signal.SIGCONT)
        time.sleep(0.1)
        read_until(pipe.fileno(), lambda data: data.count(b'"at":') == 2000)
        assert daemon.settle().total("gpulog_records_lost_total") == 0


def test_a_muted_job_does_not_wait_for_another_jobs_slow_pipe(host):
    daemon = host.daemon('threads = 1\n[[rule]]\napp = "quiet"\nmute = true', log=False, stdout=subprocess.PIPE)
    flood = host.producer("flood", threads=4, each=4 * 10**9, pause="open").paused().resume()
    quiet = host.producer("flood", threads=4, each=250_000, flush=True, env={"GPULOG_APP": "quiet"})
    with daemon.popen.stdout as pipe:
        while quiet.popen.poll() is None:
            os.read(pipe.fileno(), 1 << 16)
            time.sleep(0.05)
        scrape = daemon.scrape()
    assert quiet.wait().reported("flushed") == ["1"] and flood.popen.poll() is None
    assert scrape.total("gpulog_messages_total", app="quiet") == 10**6
    assert scrape.total("gpulog_records_lost_total") == 0


def test_a_crowd_behind_a_slow_pipe_waits_longer_than_the_writers_patience_and_loses_nothing(host):
    daemon = host.daemon(log=False, stdout=subprocess.PIPE)
    jobs = [
        host.producer("flood", threads=1, each=5000, ring_bytes=256 << 10, pause="open").paused() for _ in range(20)
    ]
    for job in jobs:
        job.resume()
    lines, slow_until = 0, time.monotonic() + 4
    with daemon.popen.stdout as pipe:
        while lines < 20 * 5000:
            lines += read_until(pipe.fileno(), len).count(b"\n")
            time.sleep(0.1 if time.monotonic() < slow_until else 0)
        scrape = daemon.settle()
    assert scrape.total("gpulog_records_lost_total") == 0 and scrape.total("gpulog_messages_total") == lines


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


@pytest.mark.parametrize("wrapper", [(), ("run", "--")])
@pytest.mark.parametrize("count", [5000, 400_000])
def test_a_pager_gets_every_line_or_the_number_that_it_missed(host, wrapper, count):
    reader, writer = os.pipe()
    command = host.producer_command("flood", threads=count, pause="end")
    job = (host.tool if wrapper else host.start)(*wrapper, *command, stderr=writer).paused().resume()
    os.close(writer)
    time.sleep(3) if wrapper else job.wait()
    with open(reader) as pipe:
        text = pipe.read()
    rest = "".join(file.read_text() for file in host.path.glob("gpulog-*.txt"))
    assert (f"blocked, so {rest.count(chr(10))} more lines are in {host.path}/gpulog-" in text) == bool(rest)
    told = sum(map(int, re.findall(r"\[lost\] (\d+) ", text + rest)))
    assert (text + rest).count(" INFO ") + told == count and (count != 5000 or told == len(rest) == 0)
    job.wait()


@pytest.mark.parametrize("kind", ["socket", "terminal"])
def test_a_job_ends_though_nobody_reads_its_text_which_is_kept_in_a_file(host, kind):
    reader, writer = pty.openpty() if kind == "terminal" else (end.detach() for end in socket.socketpair())
    host.start(*host.producer_command("flood", threads=20000), stderr=writer).wait(timeout=60)
    text = b""
    while select.select([reader], [], [], 0.2)[0]:
        text += os.read(reader, 1 << 16)
    (file,) = host.path.glob("gpulog-*.txt")
    numbers = re.findall(rb" INFO .*?messages.cu:\d+ (?:\x1b\[0m)?(\d+) 0 \d+ 0\r?\n", text + b"\n" + file.read_bytes())
    # A terminal can stop in the middle of a write, whose lines the file then has too.
    assert set(map(int, numbers)) == set(range(20000)) and (kind == "terminal" or len(numbers) == 20000)
    assert kind == "terminal" or text.endswith(f"more lines are in {file}\n".encode())
    os.close(reader)
    os.close(writer)


def test_one_sigterm_ends_gpulog_run_though_its_text_is_blocked(host):
    command = host.producer_command("flood", threads=20000, pause="end")
    run = host.tool("run", "--", *command, stderr=subprocess.PIPE).paused()
    run.signal(signal.SIGTERM)
    assert run.popen.wait(30) == 128 + signal.SIGTERM
    run.popen.stderr.close()


def test_a_daemon_that_is_slow_to_stop_for_one_job_goes_on_reading_the_others(host):
    daemon = host.daemon('[[rule]]\napp = "steps"\nmute = true', log=False, stdout=subprocess.PIPE)
    steps = host.producer("steps", n=20000, slots=1024, pause="open,end").paused()
    host.producer("flood", threads=20000, pause="end").paused()
    assert select.select([daemon.popen.stdout], [], [], 30)[0], "the daemon has not begun to write the flood"
    daemon.signal(signal.SIGTERM)
    with daemon.popen.stdout as pipe:
        for turn in range(400):
            if len(steps.reported("paused")) == 2:
                break
            if turn == 10:
                steps.resume()
            os.read(pipe.fileno(), 1 << 14)
            time.sleep(0.05)
        assert daemon.popen.poll() is None and daemon.scrape().total("gpulog_records_lost_total") == 0
        eventually(lambda: pipe.read1(1 << 14) and daemon.scrape().total("gpulog_records_total") == 20000)
        pipe.read()
    daemon.wait()


def test_ctrl_s_delays_a_jobs_text_but_not_the_job(host):
    master, slave = pty.openpty()
    termios.tcflow(slave, termios.TCOOFF)
    job = host.start(*host.producer_command("flood", threads=100_000, pause="end"), stderr=slave).paused().resume()
    termios.tcflow(slave, termios.TCOON)
    with open(master, "rb", closefd=False) as terminal:
        lines = [terminal.readline() for _ in range(100_001)]
    assert sum(b" INFO " in line for line in lines) == 100_000
    job.wait()
    os.close(master)
    os.close(slave)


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
