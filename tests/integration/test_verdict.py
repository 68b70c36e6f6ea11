"""What `gpulog run` shows while its command runs, and says at the end."""

import re
import signal
import subprocess

from support.processes import BIN, eventually, read_lines, records_in, verdict_of
from support.python import start_python


def run_script(host, script, *options, status=0):
    return start_python(host, script, under=[BIN / "gpulog", "run", *options, "--"]).wait(status)


def ranks_of(command, ranks):
    return ["sh", "-c", " ".join(f"RANK={rank} {' '.join(map(str, command(rank)))} &" for rank in ranks) + " wait"]


def test_the_first_nan_and_the_loss_are_not_lost_among_many_fields(host):
    script = """
        for step in range(1, 201):
            gpulog.step()
            gpulog.log({f"extra{i}": i for i in range(50)})
            bad = float("nan") if step >= 120 else 1 / step
            gpulog.log(zeta=bad, record="early")
            gpulog.log(alpha=bad, loss=bad, record="also")
        raise SystemExit(3)
    """
    run = run_script(host, script, status=3)
    ending, job, failure, first_nan, loss, *_, hint = verdict = verdict_of(run)
    assert len(verdict) == 20 and len(run.err.splitlines()) < 70
    assert (ending, failure) == ("gpulog: the command exited with status 3", "step 200: it ended with exit status 3")
    assert job.startswith("script: reached step 200, ") and "no NaN" not in job
    assert first_nan == "step 120: first NaN in python/early zeta; 2 more fields followed"
    assert re.fullmatch(r"python/also loss +last NaN, first 1, least 0.00840336, greatest 1", loss)
    assert hint == "(--details shows 38 more values; step records were thinned; --log-file keeps them all)"
    assert "step 120 python/also alpha=NaN loss=NaN" in run.err
    assert "python/log extra49" in run_script(host, script, "--details", status=3).err


def test_failed_checks_have_their_step_place_values_and_exact_count(either):
    run = either.tool("run", "--", *either.producer_command("checks", threads=100)).wait()
    place = r"step 41: messages.cu:\d+( \(b\d+ t\d+\))?: check failed: "
    unlucky, not_finite = sorted(verdict_of(run)[2:], key=lambda line: "isfinite" in line)
    assert re.fullmatch(place + r"isfinite\(mass\): nan \(50 times in all\)", not_finite)
    assert re.fullmatch(place + r"id != 3 \|\| i != 0: thread 3 is unlucky", unlucky)


def test_losses_and_a_stall_that_ended_are_told(host):
    assert "step 1: 1 step records had ids outside the ring's layout (bad_id)" in verdict_of(
        host.tool("run", "--", *host.producer_command("oddities")).wait()
    )
    (host.path / "quick.toml").write_text('stall_after = "500ms"')
    run = host.tool("run", "--config", "quick.toml", "--", *host.producer_command("wait", pause="waiting")).paused()
    eventually(lambda: "[stalled]" in run.err)
    stall = verdict_of(run.resume().wait())[-1]
    assert re.fullmatch(r"step 41: stalled: 2 host threads at timing.cu:\d+ for .*; recovered: the waits .*", stall)


def test_ranks_share_one_verdict_which_names_the_first_to_go_wrong(host):
    command = ranks_of(lambda rank: host.producer_command("steps", n=50, nan_at=20 if rank == 10 else 30), range(12))
    run = host.tool("run", "--", *command).wait()
    _, job, first_nan, low, *_ = verdict_of(run)
    assert job.startswith("steps: 12 sessions, reached step 50, ") and low.startswith("steps[0] solve/norm low ")
    assert first_nan == "steps[10] step 20: first NaN in solve/norm half; also in 11 other sessions"


def test_names_stay_text_and_on_their_lines(host):
    script = r"""
        gpulog.init("a\x1b[2J\nb")
        gpulog.log({"x\x1b[31m": float("inf")}, record="r\r")
        gpulog.error("one\ntwo " + "é" * 300)
    """
    run = run_script(host, script)
    _, job, first_inf, error, value = verdict_of(run)
    assert "\x1b" not in run.err and job == r"a\x1b[2J\nb"
    assert (first_inf, value) == (r"first Inf in python/r\r x\x1b[31m", r"python/r\r x\x1b[31m  Inf")
    assert re.fullmatch(r"first error at script.py:\d: one\\ntwo é+\.\.\.", error)


def test_step_records_are_thinned_on_the_terminal_alone(host):
    script = """
        for step in range(1, 5001):
            gpulog.step()
            gpulog.log(x=step)
            gpulog.info("hello")
    """
    run = run_script(host, script, "--log-file", "log.jsonl")
    shown = [int(step) for step in re.findall(r"python/log x=(\d+)", run.err)]
    assert shown[:10] == list(range(1, 11)) and len(shown) < 100
    assert run.err.count("hello") == 5000 and len(records_in(read_lines(host.path / "log.jsonl"))) == 10_000
    assert "thinned" not in run.err and run_script(host, script, "--all-records").err.count("python/log x=") == 5000


def test_a_closed_or_blocked_stderr_leaves_the_status_as_it_is(host):
    job = " ".join(map(str, host.producer_command("steps")))
    run = host.tool("run", "--", "sh", "-c", f"read line; {job}; exit 4", stderr=subprocess.PIPE)
    run.popen.stderr.close()
    run.wait(4)

    fill = "dd if=/dev/zero bs=4096 count=16 status=none >&2; echo paused=1; exec sleep 60"
    run = host.tool("run", "--", "sh", "-c", fill, stderr=subprocess.PIPE).paused()
    run.signal(signal.SIGTERM)
    run.wait(128 + signal.SIGTERM, timeout=30)
    run.popen.stderr.close()


def test_an_exception_is_named_and_an_interruption_is_told_from_it(host):
    script = "gpulog.step()\ndef load():\n    raise ValueError('bad {shard} 17')\nload()"
    assert verdict_of(run_script(host, script, status=1))[2:] == [
        "step 1: it ended with exit status 1",
        "step 1: first error at script.py:4: ValueError: bad {shard} 17",
    ]
    interrupted = run_script(host, "gpulog.step()\nraise KeyboardInterrupt", status=130)
    assert verdict_of(interrupted)[2:] == ["step 1: it was interrupted (exit status 130)"]
