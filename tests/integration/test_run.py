"""gpulog run."""

import os
import re
import signal
import socket
import subprocess

import pytest

from support.processes import eventually, read_lines, read_set, records_in, rotated_set, verdict_of


def test_run_shows_text_and_a_verdict_and_passes_the_status(either):
    script = f"{' '.join(map(str, either.producer_command('steps', n=3)))}; exit 7"
    run = either.tool("run", "--", "sh", "-c", script).wait(7)
    assert re.findall(r"INFO  steps step (\d) solve/norm low=\d half=[\d.]+\n", run.err) == ["1", "2", "3"]
    ending, job, *values = verdict_of(run)
    assert run.reported("written") == ["3"] and ending == "gpulog: the command exited with status 7"
    assert re.fullmatch(r"steps: reached step 3, [\d.]+ \w?s a step, no NaN or Inf in a step record, and no .*", job)
    assert values == [
        "solve/norm low   last 3, first 1, least 1, greatest 3",
        "solve/norm half  last 1.5, first 0.5, least 0.5, greatest 1.5",
    ]


def test_run_says_when_nothing_was_logged_or_the_command_is_missing(host):
    assert "opened no session" in host.tool("run", "true").wait().err
    assert 'cannot run "no-such-program"' in host.tool("run", "--", "no-such-program").wait(127).err
    assert "expected {host}" in host.tool("run", "--log-file", "{node}.jsonl", "true").wait(1).err
    assert "cannot open" in host.tool("run", "--log-file", "/proc/none/x", "touch", "ran").wait(125).err
    assert not (host.path / "ran").exists()


def test_eight_runs_side_by_side_as_under_slurm(host):
    def run(rank):
        environment = {"SLURM_PROCID": rank, "SLURM_JOB_ID": 42, "XDG_RUNTIME_DIR": "/none", "TMPDIR": host.path}
        command = host.producer_command("steps", n=100 + rank, pause="end")
        return host.tool("run", "--log-file", "logs/{host}-{job}-{rank}.jsonl", "--", *command, env=environment)

    runs = [run(rank) for rank in range(8)]
    for rank, each in enumerate([each.paused() for each in runs]):
        each.resume().wait()
        lines = read_lines(host.path / f"logs/{socket.gethostname()}-42-{rank}.jsonl")
        assert [(line["rank"], line["step"]) for line in lines] == [(rank, step) for step in range(1, 101 + rank)]
    assert not list(host.path.glob("gpulog-run-*"))


def test_run_opens_a_port_only_when_asked(host):
    assert "metrics at" not in host.tool("run", "true").wait().err
    run = host.tool(
        "run", "--listen", "127.0.0.1:0", "--", *host.producer_command("steps", flush=True, pause="end")
    ).paused()
    page = subprocess.check_output(["curl", "-s", "--noproxy", "*", re.search(r"metrics at (\S+)", run.err)[1]])
    assert re.search(rb"^gpulog_step\{.*\} 10$", page, re.MULTILINE)


@pytest.mark.parametrize("everyone", [False, True])
def test_run_passes_a_signal_on_and_outlives_the_command(host, everyone):
    last_words = " ".join(map(str, host.producer_command("steps", n=5)))
    script = f"trap 'trap \"\" TERM; sleep 0.2; {last_words}; exit 3' TERM; echo paused=1; while :; do sleep 0.05; done"
    run = host.tool("run", "--log-file", "log.jsonl", "--", "sh", "-c", script).paused()
    with open(f"/proc/{run.pid}/task/{run.pid}/children") as children:
        for pid in [run.pid, *(map(int, children.read().split()) if everyone else [])]:
            os.kill(pid, signal.SIGTERM)
    run.wait(3)
    assert len(read_lines(host.path / "log.jsonl")) == 5


def test_run_reports_a_killed_command(host):
    run = host.tool("run", "--", *host.producer_command("steps", ending="bad_address")).wait(128 + signal.SIGKILL)
    assert "step 10 [producer_died]" in run.err
    ending, _, death, *_ = verdict_of(run)
    assert (ending, death) == (
        "gpulog: the command was ended by signal 9 (Killed)",
        "step 10: it died, without closing its session",
    )


def test_the_private_daemon_sees_the_job_out_if_run_is_killed(host):
    command = host.producer_command("steps", pause="half")
    run = host.tool("run", "--log-file", "log.jsonl", "--", *command, env={"TMPDIR": host.path}).paused()
    run.kill()
    run.resume()
    eventually(lambda: not list(host.path.glob("gpulog-run-*")))
    assert len(read_lines(host.path / "log.jsonl")) == 10


@pytest.mark.parametrize("delay", [0, 1])
def test_run_waits_for_children_that_outlive_the_command(host, delay):
    child = " ".join(map(str, host.producer_command("steps", n=300, nap_every=1, nap_us=4000)))
    run = host.tool("run", "--log-file", "log.jsonl", "--", "sh", "-c", f"(sleep {delay}; {child}) & sleep 0.3; exit 5")
    assert verdict_of(run.wait(5))[1].startswith("steps: reached step 300,")
    assert [line["step"] for line in read_lines(host.path / "log.jsonl")] == list(range(1, 301))


def test_a_signal_ends_the_wait_for_a_child_which_then_keeps_its_own_records(host):
    child = " ".join(map(str, host.producer_command("steps", pause="half")))
    run = host.tool("run", "--log-file", "log.jsonl", "--", "sh", "-c", f"exec 3<&0; {child} <&3 &").paused()
    eventually(lambda: "waiting for 1 session that it left open" in run.err)
    run.signal(signal.SIGINT)
    assert run.popen.wait(20) == 0
    run.resume()
    eventually(
        lambda: [line["step"] for line in read_lines(host.path / "log.jsonl") + host.rescued()] == [*range(1, 11)]
    )


def test_run_leaves_a_child_that_never_logs(host):
    assert "opened no session" in host.tool("run", "--", "sh", "-c", "sleep 600 &").wait(timeout=60).err


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.zst"])
def test_run_compresses_by_the_name_and_rotates_with_a_budget(host, name):
    log, command = host.path / name, host.producer_command("steps", n=10000, nan_at=2)
    host.tool("run", "--log-file", name, "--", *command).wait()
    assert rotated_set(log) == [log] and len(records_in(read_lines(log))) == 10000
    assert host.tool("tail", name).wait().out.count("\n") == len(read_lines(log))
    log.unlink()

    host.tool("run", "--log-file", name, "--log-budget", "100kB", "--", *command).wait()
    steps = [line["step"] for line in records_in(read_set(log))]
    assert steps[0] > 2 and steps == list(range(steps[0], 10001))
    assert sum(file.stat().st_size for file in rotated_set(log)) <= 100_000
    assert [line["step"] for line in read_lines(host.path / "log.incidents.jsonl")] == [2]
    assert 'at least "100kB"' in host.tool("run", "--log-file", name, "--log-budget", "1", "true").wait(125).err
