"""The step ring, from a writer to a scrape and a line."""

import datetime
import os
import signal
import time

import pytest

from support.processes import eventually, sanitizer

OWN_LAYOUT = {"slots": 16384, "records_per_step": 6, "types_per_kernel": 3, "magic": 0xFEEDBEEF}


def assert_steps(lines, steps):
    assert [line["step"] for line in lines] == list(steps)
    assert all(line["fields"] == {"low": line["step"] % 2**20, "half": line["step"] % 2**20 / 2} for line in lines)


def test_a_record_becomes_a_line_and_metrics(rig):
    daemon = rig.daemon()
    producer = rig.producer("steps", n=4, env={"RANK": 3, "SLURM_JOB_ID": 77, "GPULOG_LABELS": "team=vision"}).wait()

    lines, lost = daemon.account(4)
    assert_steps(lines, range(1, 5))
    assert not lost
    assert producer.err == ""
    line = lines[-1]
    assert list(line)[:6] == ["time", "level", "host", "user", "app", "pid"]
    assert {"app": "steps", "pid": producer.pid, "rank": 3, "run": "77", "kernel": "solve"}.items() <= line.items()
    assert line["labels"] == {"team": "vision"}
    assert ("gpu" in line) == rig.gpu
    written = datetime.datetime.fromisoformat(line["time"][:26] + "+00:00")
    assert abs(written.timestamp() - time.time()) < 30

    scrape = daemon.scrape()
    field = {"kernel": "solve", "record": "norm", "field": "half", "rank": "3", "team": "vision"}
    names = ["value", "value_min", "value_max", "values_sum", "values_count", "nonfinite_total"]
    assert [scrape.one(f"gpulog_{name}", **field) for name in names] == [2, 0.5, 2, 5, 4, 0]
    assert scrape.one("gpulog_step") == 4
    assert scrape.one("gpulog_step_duration_seconds_count") == 3
    assert scrape.samples("gpulog_producer_info", pid=str(producer.pid), transport=rig.side.replace("host", "memfd"))
    assert scrape.one("gpulog_producer_exits_total", outcome="closed") == 1


def test_declared_counters_exist_at_zero(host):
    daemon = host.daemon()
    host.producer("steps", pause="open").paused()
    scrape = eventually(lambda: (scrape := daemon.scrape()).samples("gpulog_records_total") and scrape)
    assert scrape.one("gpulog_records_total", kernel="solve", record="norm") == 0
    assert scrape.one("gpulog_nonfinite_total", field="low") == 0
    assert scrape.one("gpulog_records_lost_total", reason="ring_full") == 0
    assert scrape.one("gpulog_checks_failed_total") == 0
    assert not scrape.samples("gpulog_value")


def test_a_nan_is_counted_and_poisons_nothing(either):
    daemon = either.daemon()
    either.producer("steps", n=4, nan_at=4).wait()
    lines, _ = daemon.account(4)
    assert lines[3]["fields"] == {"low": 4, "half": "NaN"}
    names = ["value", "value_max", "values_sum", "values_count", "nonfinite_total", "first_nonfinite_step"]
    assert [daemon.scrape().one(f"gpulog_{name}", field="half") for name in names] == [1.5, 1.5, 3, 3, 1, 4]


@pytest.mark.parametrize("slots", [2, 8, 1024])
def test_a_small_ring_makes_the_tick_wait_and_loses_nothing(either, slots):
    daemon = either.daemon()
    either.producer("steps", n=5000, slots=slots).wait()
    lines, _ = daemon.account(5000)
    assert_steps(lines, range(1, 5001))
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)


@pytest.mark.parametrize("own_tick", [False, True])
@pytest.mark.parametrize("first", [2**31 - 20, 2**32 - 20, 2**40])
def test_steps_go_on_past_32_bits(either, first, own_tick):
    daemon = either.daemon()
    either.producer("steps", n=50, first_step=first, own_tick=own_tick, **OWN_LAYOUT).wait()
    assert_steps(daemon.account(50)[0], range(first, first + 50))


@pytest.mark.parametrize("own_tick", [False, True])
@pytest.mark.parametrize("own_writer", [False, True])
def test_a_program_may_keep_its_own_writer_and_tick_over_many_laps(rig, own_writer, own_tick):
    daemon = rig.daemon()
    options = {"own_writer": own_writer, "own_tick": own_tick, "nap_every": 100, "nap_us": 5000}
    rig.producer("steps", n=20000, **options, **OWN_LAYOUT).wait()
    lines, _ = daemon.account(20000)
    assert_steps(lines, range(1, 20001))
    assert daemon.scrape().one("gpulog_step") == 20000


@pytest.mark.parametrize(("own_tick", "every", "stride"), [(False, 7, 1), (True, 700, 1), (True, 1, 100_003)])
def test_sparse_steps_are_not_losses(either, own_tick, every, stride):
    daemon = either.daemon()
    count = 20 * every
    options = {"own_tick": own_tick, "every": every, "stride": stride, "nap_every": every, "nap_us": 20000}
    either.producer("steps", n=count, **options, **OWN_LAYOUT).wait()
    assert_steps(daemon.account(20)[0], range(every * stride, count * stride + 1, every * stride))


@pytest.mark.parametrize("own_tick", [False, True])
@pytest.mark.parametrize("jump", [1_000_000, 3_000_000_000])
def test_a_count_resumed_through_the_counter_is_no_overrun(either, own_tick, jump):
    daemon = either.daemon()
    either.producer("steps", n=30, jump=jump, own_tick=own_tick, **OWN_LAYOUT).wait()
    assert_steps(daemon.account(30)[0], range(jump + 1, jump + 31))


@pytest.mark.parametrize("own_tick", [False, True])
def test_a_count_that_goes_back_is_followed(either, own_tick):
    daemon = either.daemon()
    options = {"rewind_at": 40, "rewind_by": 30, "nap_every": 40, "nap_us": 100_000}
    either.producer("steps", n=60, own_tick=own_tick, **options, **OWN_LAYOUT).wait()
    assert_steps(daemon.account(60)[0], [*range(1, 41), *range(11, 31)])


@pytest.mark.parametrize("writes", [2, 300])
def test_a_record_written_again_in_a_step_is_counted_with_one_warning(either, writes):
    daemon = either.daemon()
    either.producer("steps", n=100, writes=writes).wait()
    _, lost = daemon.account(100 * writes)
    assert list(lost) == ["replaced"]
    (warning,) = daemon.lines(event="lost", level="warn")
    assert "its own record type" in warning["message"]


def test_undeclared_ids_appear_under_their_numbers_and_long_records_are_cut(either):
    daemon = either.daemon()
    either.producer("oddities").wait()
    lines, lost = daemon.account(4 + either.gpu)
    assert lost == {"bad_id": 1} | ({"wrong_side": 1} if either.gpu else {})
    assert {(line["kernel"], line["record"]): line["fields"] for line in lines} == {
        ("0", "0"): {},
        ("solve", "norm"): {"low": 0, "half": 1} | {str(i): i for i in range(2, 12)},
        ("solve", "1"): {"0": 7},
    }
    assert daemon.scrape().one("gpulog_records_truncated_total") == 1
    assert daemon.scrape().one("gpulog_value", kernel="solve", record="1", field="0") == 7


def test_a_second_session_joins_the_first_and_its_ring_gets_a_label(either):
    daemon = either.daemon()
    either.producer("two_rings").wait()
    lines, _ = daemon.account(10)
    assert len({(line["session"], line["app"]) for line in lines}) == 1
    steps = daemon.scrape().samples("gpulog_step")
    assert {labels.get("ring"): value for labels, value in steps} == {None: 5, "3": 1005}


@pytest.mark.parametrize("own_tick", [False, True])
def test_with_the_daemon_stopped_an_overrun_is_counted_in_steps(either, own_tick):
    daemon = either.daemon()
    layout = OWN_LAYOUT | {"slots": 256}
    producer = either.producer("steps", n=1000, own_tick=own_tick, pause="open,end", **layout).paused()
    daemon.signal(signal.SIGSTOP)
    producer.resume().paused(2)
    daemon.signal(signal.SIGCONT)
    producer.resume().wait()
    lines, lost = daemon.account(1000)
    lap = 256 // 6
    # A reader that was stopped in the middle of a batch finds it outrun, and takes half a lap's lead.
    assert len(lines) in (lap, lap // 2) and set(lost) == {"overrun_steps"}
    assert_steps(lines, range(1001 - len(lines), 1001))


@pytest.mark.parametrize("ending", ["trap", "bad_address"])
def test_records_written_before_a_crash_arrive(rig, ending):
    daemon = rig.daemon()
    rig.producer("steps", n=100, ending=ending).wait(0 if rig.gpu else None)
    assert_steps(daemon.account(100)[0], range(1, 101))
    assert len(daemon.lines(event="gpu_fault" if rig.gpu else "producer_died")) == 1
    assert daemon.scrape().one("gpulog_producer_exits_total", outcome="gpu_fault" if rig.gpu else "died") == 1


@pytest.mark.parametrize("own", [False, True])
def test_records_of_a_hung_step_arrive_while_it_hangs_and_survive_sigkill(rig, own):
    daemon = rig.daemon()
    producer = rig.producer("steps", n=100, ending="hang", own_writer=own, own_tick=own, **OWN_LAYOUT)
    eventually(lambda: len(daemon.records()) == 100)
    assert producer.popen.poll() is None
    producer.kill()
    assert_steps(daemon.account(100)[0], range(1, 101))
    assert daemon.lines(event="producer_died")[0]["step"] == 100


def test_what_a_stopped_daemon_has_not_read_outlives_the_job(rig):
    daemon = rig.daemon()
    producer = rig.producer("steps", n=100, pause="open,end").paused()
    daemon.signal(signal.SIGSTOP)
    producer.resume().paused(2).kill()
    daemon.signal(signal.SIGCONT)
    assert_steps(daemon.account(100)[0], range(1, 101))


def test_exit_closes_the_session(either):
    daemon = either.daemon()
    either.producer("steps", exit=True).wait()
    assert daemon.account(10)[1] == {}
    assert daemon.scrape().one("gpulog_producer_exits_total", outcome="closed") == 1


def test_flush_returns_once_the_lines_are_in_the_file(either):
    daemon = either.daemon()
    producer = either.producer("steps", n=3000, flush=True, pause="end").paused()
    assert (producer.reported("flushed"), len(daemon.records())) == (["1"], 3000)


def test_replaying_after_close_is_harmless(rig):
    daemon = rig.daemon()
    rig.producer("replay_after_close").wait()
    assert_steps(daemon.account(5)[0], range(1, 6))


@pytest.mark.parametrize("child", ["exits", "logs", "stays"])
def test_a_forked_child_leaves_its_parents_rings_alone(rig, child):
    daemon = rig.daemon()
    if sanitizer() == "tsan":
        pytest.skip("ThreadSanitizer cannot follow a forked child that starts threads")
    tolerant = {"ASAN_OPTIONS": "detect_leaks=0"}  # A child abandons its parent's state on purpose.
    producer = rig.producer("fork", env=tolerant, child=child).wait(-signal.SIGKILL if child == "stays" else 0)
    lines, _ = daemon.account(11 if child == "logs" else 10)  # Which waits until the parent is seen to have gone.
    assert_steps([line for line in lines if line["app"] == "parent"], range(1, 11))
    if child == "stays":
        os.kill(int(producer.reported("child")[0]), signal.SIGKILL)


def test_a_producer_can_thin_its_lines_but_not_its_metrics_or_a_new_nan(host):
    daemon = host.daemon()
    host.producer("steps", n=100, line_every=25, nan_at=33).wait()
    assert daemon.settle().one("gpulog_records_total") == 100
    assert [line["step"] for line in daemon.records()] == [25, 33, 50, 75, 100]
