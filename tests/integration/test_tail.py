"""gpulog tail."""

import gzip
import json
import os
import signal
import subprocess
import time

import pytest

from support.lines import step_line, write_lines
from support.processes import BIN, eventually, read_lines, read_set, rotated_set
from support.terminals import on_terminal


def start_tail(host, *arguments, **options):
    """Returns once the daemon has the subscription."""
    tail = host.tool("tail", *arguments, **options)
    eventually(
        lambda: any(
            "socket" in os.path.realpath(f"/proc/{tail.pid}/fd/{fd}") for fd in os.listdir(f"/proc/{tail.pid}/fd")
        )
    )
    host.status()
    return tail


def test_tail_shows_live_lines_and_returns_after_a_restart(host):
    daemon = host.daemon()
    everything, errors = start_tail(host, "--json"), start_tail(host, "--level", "error", "--app", "mess*")
    host.producer("steps").wait()
    host.producer("checks", threads=4).wait()
    eventually(lambda: everything.out == daemon.log.read_text())
    eventually(lambda: errors.out.count(" ERROR messages step 41 messages.cu:") == errors.out.count("\n") == 3)
    daemon.stop()
    host.daemon()
    eventually(lambda: host.producer("steps", n=1).wait() and everything.out.count("\n") > 13)


def test_a_slow_tail_slows_no_job_and_is_told_what_it_skipped(host):
    daemon = host.daemon(arguments=["--log-file", "none"], log=False)
    tail = start_tail(host, "--json", stdout=subprocess.PIPE)
    host.producer("flood", threads=200_000).wait()
    assert daemon.settle().total("gpulog_records_lost_total") == 0
    shown = skipped = 0
    while shown + skipped < 200_000:
        line = json.loads(tail.popen.stdout.readline())
        shown, skipped = (shown, skipped + line["fields"]["count"]) if "event" in line else (shown + 1, skipped)
    assert shown + skipped == 200_000 and shown and skipped
    tail.popen.stdout.close()


SAVED = [
    {"time": "2027-01-02T05:47:46.123456789Z", "level": "info", "app": "a", "session": "1", "step": 41,
     "kernel": "adam", "record": "update", "fields": {"loss": 0.1, "n": "NaN"}},
    {"time": "2027-01-02T05:47:47.000000000Z", "level": "warn", "app": "b", "rank": 3, "session": "2", "at": "k.cu:5",
     "function": "update", "block": [3, 1], "thread": [17, 2], "message": "hot \x1b[2J"},
    {"time": "2027-01-02T05:47:48.000000000Z", "level": "error", "app": "b", "session": "2", "event": "lost",
     "message": "gone"},
]  # fmt: skip
AS_TEXT = [
    "05:47:46.123456 INFO  a step 41 adam/update loss=0.1 n=NaN",
    r"05:47:47.000000 WARN  b[3] k.cu:5 (b3/1 t17/2) hot \x1b[2J",
    "05:47:48.000000 ERROR b [lost] gone",
]


@pytest.mark.parametrize("time", ["2027-01-02T05:47:46.5Z", "2027-01-02 07:17:46.500+01:30"])
def test_tail_reads_lines_that_a_shipper_has_rewritten(host, time):
    (host.path / "saved").write_text(json.dumps({**SAVED[0], "time": time, "step": "41"}))
    shown = host.start(BIN / "gpulog", "tail", "saved", env={"TZ": "UTC"}).wait().out
    assert shown == AS_TEXT[0].replace(".123456", ".500000") + "\n"


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [([], [0, 1, 2]), (["--app", "b"], [1, 2]), (["--rank", 3], [1]), (["--level", "WARN"], [1, 2]),
     (["--kernel", "ad*"], [0]), (["--function", "update"], [1]), (["--block", "3/1"], [1]), (["--block", 3], []),
     (["--text", "NaN"], [0]), (["--text", "loss=0.1 n"], [0]), (["--step", "41"], [0]), (["--step", "-40"], []),
     (["--since", "2027-01-02 05:47:47"], [1, 2]), (["--until", "2027-01-02T06:47:47+01:00"], [0, 1]),
     (["-n", 2], [1, 2]), (["-n", 1, "--app", "a"], [0]), (["-n", 0], []), (["--run", "*"], []),
     (["--record", "upd*"], [0]), (["--event", "lost"], [2])],
)  # fmt: skip
def test_tail_filters_a_saved_file_as_windows_would_save_it(host, arguments, shown):
    (host.path / "saved").write_bytes(("\ufeff" + "\r\n\r\n".join(map(json.dumps, SAVED))).encode())
    assert host.tool("tail", "saved", *arguments, env={"TZ": "UTC"}).wait().out.splitlines() == [
        AS_TEXT[i] for i in shown
    ]


def test_tail_colours_a_terminal_and_names_a_bad_line(host):
    (host.path / "saved").write_text(json.dumps(SAVED[1]) + "\n")
    coloured = on_terminal(host, BIN / "gpulog", "tail", "saved")
    assert "\x1b[0;1;33m WARN" in coloured and "\x1b[2J" not in coloured
    (host.path / "saved").write_text("oops\n" + json.dumps(SAVED[1]) + "\n")
    tail = host.tool("tail", "saved").wait(1)
    assert "saved:1: skipping" in tail.err and tail.out.count("\n") == 1


def test_tail_of_a_log_prints_what_the_library_would(host):
    daemon = host.daemon()
    host.producer("types").wait()
    daemon.stop()
    direct = [line[15:] for line in host.producer("types").wait().err.splitlines() if " step 41 " in line]
    assert [line[15:] for line in host.tool("tail", daemon.log).wait().out.splitlines()] == [
        line.replace(r"\xff\xc0\xaf", "\ufffd" * 3) for line in direct
    ]


def test_tail_follows_several_rotations_between_two_looks(host):
    daemon = host.daemon('[logs]\nbudget = "1MB"')
    producer = host.producer("steps", n=3000, pause="half").paused()
    eventually(lambda: daemon.scrape().total("gpulog_records_total") == 1500)
    time.sleep(0.1)
    tail = host.tool("tail", "--json", "-f", daemon.log)
    eventually(lambda: '"step":1500,' in tail.out)
    tail.signal(signal.SIGSTOP)
    producer.resume().wait()
    daemon.stop()
    assert rotated_set(daemon.log)[-3].name == "log.2.jsonl.zst"
    tail.signal(signal.SIGCONT)
    eventually(lambda: '"step":3000,' in tail.out)
    steps = [json.loads(line)["step"] for line in tail.out.splitlines()]
    assert steps == list(range(steps[0], 3001))


def steps_in(tail):
    return [json.loads(line)["step"] for line in tail.out.splitlines()]


@pytest.mark.parametrize(
    "arguments",
    [["--level", "error"], ["--app", "nomatch"], ["--app", "*"], ["--pid", 1], ["--rank", 0], ["--step", "0-"],
     ["--since", "2000-01-01"], ["--until", "2100-01-01"], ["--kernel", "*"], ["--block", 0], ["--text", "bye"]],
)  # fmt: skip
def test_a_line_that_lacks_a_key_passes_no_filter_of_it(host, arguments):
    write_lines(host.path / "stripped", [{"level": "info", "message": "hello"}])
    assert host.tool("tail", "stripped", *arguments).wait().out == ""
    assert host.tool("tail", "stripped").wait().out == "--:--:--.------ INFO  gpulog  hello\n"


def test_filters_by_run_pid_step_and_local_time(host):
    daemon = host.daemon()
    jobs = [host.producer("steps", env={"SLURM_JOB_ID": run}).wait() for run in (41, 52)]
    daemon.stop()
    assert steps_in(host.tool("tail", "--json", "--run", "5*", "--step", "3-5", daemon.log).wait()) == [3, 4, 5]
    assert steps_in(host.tool("tail", "--json", "--pid", jobs[0].pid, "--step", "9-", daemon.log).wait()) == [9, 10]
    assert len(steps_in(host.tool("tail", "--json", "--since", "10m", daemon.log).wait())) == 20
    assert host.tool("tail", "--until", "1h", daemon.log).wait().out == ""

    write_lines(host.path / "saved", [step_line(step, {"x": 1}) for step in range(1, 100)])
    for zone, since in [("UTC", "2027-01-02T10:31:37+05:30"), ("XXX+3", "2027-01-02 02:01:37")]:
        assert steps_in(host.tool("tail", "--json", "--since", since, "saved", env={"TZ": zone}).wait()) == [97, 98, 99]


@pytest.mark.parametrize(
    ("option", "value"),
    [("--since", "yesterday"), ("--since", "2027-02-30"), ("--until", "2027-01-02 05:00 CET"), ("--since", "2027"),
     ("--step", "9-3"), ("--step", "1e3"), ("--block", "1/2/3/4"), ("-n", "many")],
)  # fmt: skip
def test_a_filter_that_makes_no_sense_is_refused(host, option, value):
    assert f'"{value}" is not a' in host.tool("tail", option, value, "saved").wait(105).err


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.zst", "log.4711.jsonl"])
def test_a_rotated_set_is_read_in_order_and_once_however_it_is_named(host, name):
    command = host.producer_command("steps", n=30_000, nan_at=2)
    host.tool("run", "--log-file", name, "--log-budget", "300kB", "--", *command).wait()
    kept = read_set(host.path / name)
    assert len(rotated_set(host.path / name)) > 2 and kept[0]["step"] > 2

    def shown(*arguments):
        return list(map(json.loads, host.tool("tail", "--json", *arguments).wait().out.splitlines()))

    everything = sorted(path.name for path in host.path.glob("log.*"))
    assert shown(name) == shown(name, f"./{name}") == kept
    first_nan, *rest = shown(*everything)
    assert (first_nan["event"], first_nan["step"], rest) == ("non_finite", 2, kept)
    assert shown("-n", len(kept) - 1, name) == kept[1:] and shown("-n", 3, *everything) == kept[-3:]


def test_warnings_that_the_log_still_has_are_not_repeated(host):
    daemon = host.daemon()
    host.producer("checks", threads=4).wait()
    daemon.stop()
    everything = sorted(host.path.glob("log.*"))
    assert len(everything) == 3 and host.tool("tail", "--json", *everything).wait().out == daemon.log.read_text()


def test_logrotates_copies_are_read_in_order_and_a_damaged_one_is_named(host):
    for step, name in enumerate(["log.jsonl.10.gz", "log.jsonl.2.gz", "log.jsonl.1", "log.jsonl"], 1):
        path = write_lines(host.path / name, [step_line(step, {"x": 1})])
        if name.endswith(".gz"):
            path.write_bytes(gzip.compress(path.read_bytes()[:9]) + gzip.compress(path.read_bytes()[9:]))
    assert steps_in(host.tool("tail", "--json", *sorted(host.path.glob("log.*"))).wait()) == [1, 2, 3, 4]
    (host.path / "cut.gz").write_bytes((host.path / "log.jsonl.2.gz").read_bytes()[:-9])
    assert "cut.gz: the compressed data is cut short" in host.tool("tail", "cut.gz").wait(1).err


def test_the_last_lines_are_found_however_far_back_they_are_and_then_followed(host):
    lines = [step_line(step, {"x": step}, app="rare" if step in (2, 3) else "job") for step in range(1, 20_001)]
    log = write_lines(host.path / "log.jsonl", lines)
    assert steps_in(host.tool("tail", "--json", "-n", 1, "--app", "rare", log).wait()) == [3]
    assert steps_in(host.tool("tail", "--json", log).wait()) == list(range(1, 20_001))
    half = write_lines(host.path / "more", [step_line(20_001, {"x": 1})]).read_text()
    with open(log, "a", buffering=1) as file:
        print(half[:50], end="", file=file, flush=True)
        tail = host.tool("tail", "--json", "-F", "-n", 2, log)
        eventually(lambda: steps_in(tail) == [19_999, 20_000])
        file.write(half[50:])
    eventually(lambda: steps_in(tail) == [19_999, 20_000, 20_001])
    assert tail.err == ""


def test_following_waits_for_a_file_to_appear(host):
    assert 'cannot open "later/log.jsonl"' in host.tool("tail", "later/log.jsonl").wait(1).err
    tail = host.tool("tail", "--json", "-F", "later/log.jsonl")
    eventually(lambda: "waiting for later/log.jsonl" in tail.err)
    host.tool("run", "--log-file", "later/log.jsonl", "--", *host.producer_command("steps")).wait()
    eventually(lambda: steps_in(tail) == list(range(1, 11)))


def test_past_lines_with_no_file_come_from_the_daemons_log(host):
    daemon = host.daemon('[logs]\nfile = "{user}.jsonl"', log=False)
    host.producer("steps").wait()
    daemon.settle()
    tail = host.tool("tail", "--json", "-n", 2)
    eventually(lambda: steps_in(tail) == [9, 10])
    host.producer("steps", n=1).wait()
    eventually(lambda: steps_in(tail) == [9, 10, 1])
    daemon.reload('[logs]\nfile = "none"')
    assert "this daemon writes none" in host.tool("tail", "--since", "1h").wait(1).err


def test_a_reader_that_leaves_ends_the_tail_quietly(host):
    write_lines(host.path / "saved", [step_line(step, {"x": 1}) for step in range(1, 60_000)])
    shell = host.start("sh", "-c", f"{BIN / 'gpulog'} tail saved | head -n 20000 | wc -l").wait()
    assert (shell.out, shell.err) == ("20000\n", "")


def test_logs_that_are_numbered_by_rank_keep_their_order(host):
    names = [write_lines(host.path / f"job.{rank}.jsonl", [step_line(rank, {"x": 1})]) for rank in (1, 2, 3)]
    assert steps_in(host.tool("tail", "--json", *names).wait()) == [1, 2, 3]


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.zst"])
@pytest.mark.parametrize("is_there", [True, False])
def test_following_a_set_that_has_copies_repeats_none(host, name, is_there):
    def log_steps(first):
        command = host.producer_command("steps", n=4000, first_step=first)
        host.tool(
            "run", "--log-file", name, "--log-budget", "200kB" if name.endswith("zst") else "1MB", "--", *command
        ).wait()

    log_steps(1)
    assert len(rotated_set(host.path / name)) > 1
    if not is_there:
        (host.path / name).unlink()
    before = [line["step"] for path in rotated_set(host.path / name) if path.exists() for line in read_lines(path)]
    tail = host.tool("tail", "--json", "-F", name)
    eventually(lambda: tail.out.count("\n") >= len(before))
    log_steps(5001)
    eventually(lambda: tail.out.endswith("\n") and '"step":9000,' in tail.out)
    assert steps_in(tail) == before + list(range(5001, 9001))


@pytest.mark.parametrize(("packer", "at_least"), [("gzip", 3000), ("zstd", 2000)])
def test_damage_at_the_end_of_a_compressed_file_costs_at_most_its_last_block(host, packer, at_least):
    whole = write_lines(host.path / "whole", [step_line(step, {"x": step}) for step in range(1, 3001)])
    packed = bytearray(subprocess.check_output([packer, "-c", whole]))
    packed[-2 if packer == "zstd" else -6] ^= 0xFF
    (host.path / "spoilt").write_bytes(packed)
    tail = host.tool("tail", "--json", "spoilt").wait(1)
    steps = steps_in(tail)
    assert "skipping the rest" in tail.err and len(steps) >= at_least and steps == list(range(1, len(steps) + 1))
