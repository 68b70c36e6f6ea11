"""gpulog status and doctor."""

import re

import pytest

from support.processes import eventually
from support.terminals import on_terminal


def test_a_job_on_a_terminal_says_where_its_records_go(host):
    daemon = host.daemon()
    assert f"gpulog: records go to {daemon.log}" in on_terminal(host, *host.producer_command("steps"))


def test_status_lists_producers_rates_and_losses(host):
    daemon = host.daemon()
    assert "no producers" in host.tool("status").wait().out
    host.producer("oddities", env={"GPULOG_APP": "odd\x1b[0m"}).wait()
    running = host.producer("steps", n=10**6, nap_every=1, pause="open", env={"RANK": 2}).paused().resume()
    eventually(lambda: daemon.scrape().samples("gpulog_step", rank="2"))
    table = host.tool("status", "--values").wait().out
    assert re.search(r"odd\\x1b\[0m .* memfd +closed +1 +0 +3 +0 +1 \(bad_id 1, truncated 1\)", table)
    assert re.search(rf"steps +\w+ +{running.pid} +2 +- +memfd +running +\d+ +[1-9]\d* ", table)
    assert "solve/norm half" in table


def test_the_tool_explains_a_missing_daemon(host):
    for command in (["status"], ["tail"], ["level", "info"]):
        assert "no daemon answers" in host.tool(*command).wait(1).err
    assert re.search(r"FAIL  socket: .*\n +fix: start `gpulogd`", host.tool("doctor").wait(1).out)


def test_doctor_sends_a_record_end_to_end(host):
    daemon = host.daemon("[limits]\nmapped_bytes_per_user = 1")
    assert re.search(r"FAIL  end to end: .*mapped_bytes_per_user", host.tool("doctor").wait(1).out)
    daemon.reload("")
    assert "ok    end to end: a record from" in host.tool("doctor").wait().out


def test_status_names_the_first_nan(host):
    daemon = host.daemon()
    job = host.producer("steps", nan_at=4).wait()
    daemon.settle()
    assert f"steps (pid {job.pid}): step 4: first NaN in solve/norm half\n" in host.tool("status").wait().out


def test_status_gives_the_rate_of_slow_steps(host):
    host.daemon()
    host.producer("steps", n=100, nap_every=1, nap_us=1_250_000)
    (job,) = eventually(lambda: [job for job in host.status() if (job["step"] or 0) >= 3])
    assert job["steps_per_second"] == pytest.approx(0.8, abs=0.1)
