"""What only a GPU can show."""

import json
import os
import re
import shutil
import sys

import pytest

from support.floods import assert_in_thread_order
from support.processes import BUILD, eventually


def test_a_million_graph_replays_each_arrive_once(both_transports):
    daemon = both_transports.daemon("[logs]\nbudget = 0")
    both_transports.producer("steps", n=1_000_000).wait()
    assert daemon.settle().total("gpulog_records_lost_total") == 0
    with daemon.log.open() as log:
        for step, line in enumerate(map(json.loads, log), 1):
            assert (line["step"], line["fields"]) == (step, {"low": step, "half": step / 2})
    assert step == 1_000_000


@pytest.mark.parametrize(("dimensions", "example"), [(1, "(b0 t17)"), (2, "(b1/1 t17/1)"), (3, "(b1/0/1 t17/1/0)")])
def test_launches_of_any_shape(gpu, dimensions, example):
    assert example in gpu.producer("place", dimensions=dimensions).wait().err
    daemon = gpu.daemon()
    gpu.producer("steps", dimensions=dimensions).wait()
    assert daemon.account(10)[1] == {}
    gpu.producer("place", dimensions=dimensions).wait()
    lines = daemon.account(10 + 64 * [1, 4, 8][dimensions - 1])[0][10:]
    assert {(len(line["block"]), len(line["thread"])) for line in lines} == {(dimensions, dimensions)}
    assert len({str((line["block"], line["thread"])) for line in lines}) == len(lines)


def test_a_program_on_the_driver_api_with_its_own_context(both_transports):
    daemon = both_transports.daemon()
    both_transports.producer("driver_api", n=50_000).wait()
    lines, _ = daemon.account(50_000)
    assert [line["fields"]["low"] for line in lines] == list(range(1, 50_001))


def test_sessions_open_and_close_beside_a_capture(both_transports):
    daemon = both_transports.daemon()
    both_transports.producer("capture").wait()
    assert [line["message"] for line in daemon.account(3)[0]] == ["said 1", "said 2", "said 3"]


def test_a_failure_of_ours_leaves_no_cuda_error(gpu):
    daemon = gpu.daemon()
    producer = gpu.producer("out_of_memory").wait()
    assert daemon.account(1)[0][0]["message"] == "said 1"
    assert producer.err == "" or "a step ring will record nothing" in producer.err


def test_a_device_reset_loses_nothing(both_transports):
    daemon = both_transports.daemon()
    producer = both_transports.producer("reset").wait()
    assert producer.err.count("cudaDeviceReset has ended the session's context") == 2
    assert [line["message"] for line in daemon.account(2)[0]] == ["said 1", "said 2"]
    assert daemon.scrape().one("gpulog_producer_exits_total", outcome="closed") == 2


def test_a_session_that_is_opened_after_a_reset_works_beside_the_old_one(gpu):
    daemon = gpu.daemon()
    gpu.producer("reopen_after_reset").wait()
    assert {line["message"]: line["app"] for line in daemon.account(2)[0]} == {
        "said 1": "first",
        "said 2": "second",
    }


@pytest.mark.parametrize("default_stream", [True, False])
def test_a_session_that_closes_on_a_running_kernel_says_so(gpu, default_stream):
    gpu.daemon()
    assert gpu.producer("no_sync", default_stream=default_stream).wait().err.count("still at work") == 1


def test_capturing_a_watch_again_and_again_leaks_nothing(gpu):
    daemon = gpu.daemon()
    freed, kept = (int(gpu.producer("recapture", keep=keep).wait().reported("allocations")[0]) for keep in (0, 1))
    assert freed < 50 and kept > 150  # The probe goes round one block of 2 MiB in any case.
    daemon.settle()
    assert len(daemon.records()) == 400


@pytest.mark.parametrize("plugin", ["plugin", "separable-plugin"])
def test_sites_work_across_files_separable_builds_and_late_libraries(gpu, plugin):
    daemon = gpu.daemon()
    assert "logged nothing" not in gpu.producer("modules", plugin=BUILD / f"lib/libtest-{plugin}.so").wait().err
    messages = [line["message"] for line in daemon.account(5)[0]]
    assert messages == ["said 0", "caller 1", "callee 2", "plugin 0", "plugin 1"]


def test_logging_with_24_registers(gpu):
    daemon = gpu.daemon()
    gpu.producer("specialised", ring_bytes=256 << 10).wait()
    lines, _ = daemon.account(1024 * 128)
    assert sorted(line["message"] for line in lines) == sorted(f"{i} 0.5 1 1.5" for i in range(1024 * 128))
    assert daemon.scrape().one("gpulog_counted_total") == 1024 * 256


def test_a_warp_is_whole_after_every_form_from_its_first_visit_on(gpu):
    daemon = gpu.daemon()
    assert gpu.producer("whole_warps").wait().reported("split") == ["0"] * 12
    assert daemon.settle().total("gpulog_records_lost_total") == 0


def test_a_warp_is_whole_lap_after_lap_while_the_ring_has_room(gpu):
    daemon = gpu.daemon("[[rule]]\nmute = true")
    producer = gpu.producer("whole_in_laps", ring_bytes=1 << 20).wait()
    assert producer.reported("split") == ["0"]
    assert daemon.settle().total("gpulog_messages_total") == int(producer.reported("written")[0])


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("blocks", [1, 100, 3000])
def test_a_span_runs_from_the_first_entry_to_the_last_exit_of_its_launch(gpu, blocks, graph):
    """Each kernel also reads the clock just inside and just outside its spans."""
    daemon = gpu.daemon()
    producer = gpu.producer("span_shapes", blocks=blocks, graph=graph, n=20).wait()
    scrape = daemon.settle()
    assert scrape.total("gpulog_records_lost_total") == 0
    for name in ["first", "second", "producer", "consumer", "loop", "phase_a", "phase_b", "late"]:
        inner, outer = (int(nanoseconds) / 1e9 for nanoseconds in producer.reported(name)[0].split())
        assert scrape.one("gpulog_kernel_duration_seconds_count", kernel=name) == 20, name
        assert 0 < inner * 0.999999 <= scrape.one("gpulog_kernel_duration_seconds_sum", kernel=name) <= outer, name


def test_launches_that_overlap_keep_their_own_spans(gpu):
    daemon = gpu.daemon()
    gpu.producer("span_streams").wait()
    scrape = daemon.settle()
    assert scrape.one("gpulog_kernel_duration_seconds_count") == 4
    assert scrape.one("gpulog_kernel_duration_seconds_sum") == pytest.approx(1.5 + 3 * 0.01, rel=0.01)


def test_the_lines_of_a_check_go_to_different_warps_and_launches(gpu):
    daemon = gpu.daemon()
    gpu.producer("failing_launches").wait()
    assert daemon.settle().one("gpulog_checks_failed_total") == 3 * 1024 * 256
    lines = daemon.records()
    assert [line["fields"]["launch"] for line in lines] == [0] * 5 + [1, 2]
    assert len({(line["block"][0], line["thread"][0] // 32) for line in lines[:5]}) == 5


def test_a_two_warp_deadlock_is_named_while_it_hangs(gpu):
    daemon = gpu.daemon('stall_after = "1s"')
    gpu.producer("deadlock", pause="waiting")
    (stall,) = eventually(lambda: daemon.lines(event="stalled"))
    assert re.search(
        r"2 warps in block 0 at gpu_only.cu:\d+ .*\(barrier (1 \| barrier 2|2 \| barrier 1)\)", stall["message"]
    )


def test_waits_are_named_when_they_fill_the_gpu(gpu):
    daemon = gpu.daemon('stall_after = "1s"')
    producer = gpu.producer("wait", threads=2**24, pause="waiting")
    eventually(lambda: daemon.scrape().total("gpulog_stalled_warps") > 1000)
    producer.resume().wait()


@pytest.mark.parametrize("n", [0, 1, 1000, 2**32 + 5])
def test_parallel_for_reaches_every_item_and_is_timed(gpu, n):
    daemon = gpu.daemon()
    marked = set(range(0, n, 2**20)) | ({n - 1} if n else set())
    assert gpu.producer("parallel_for", n=n).wait().reported("sum") == [str(2 * sum(marked))]
    assert daemon.settle().total("gpulog_kernel_duration_seconds_count") == (2 if n else 0)


def test_a_gate_holds_a_stream_and_explains_a_timeout(gpu):
    producer = gpu.producer("gate").wait()
    assert [producer.reported(name) for name in ("ran_while_held", "ran_after", "held")] == [["0"], ["1"], ["0"]]
    assert producer.err.count("timed out") == 1 and "synchronising call" in producer.err


def test_a_daemon_that_sees_no_gpu_gets_a_memfd(gpu):
    daemon = gpu.daemon(env={"CUDA_VISIBLE_DEVICES": ""})
    gpu.producer("steps").wait()
    daemon.account(10)
    assert daemon.scrape().samples("gpulog_producer_info", transport="memfd")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_daemon_under_another_uid_imports_cuda_ipc(gpu):
    daemon = gpu.daemon(user=65534)
    gpu.producer("steps").wait()
    daemon.account(10)
    assert daemon.scrape().samples("gpulog_producer_info", transport="cuda_ipc", user="root")


def test_the_daemon_lets_go_of_the_gpu_and_keeps_its_other_producers(gpu):
    def open_devices():
        links = [os.path.realpath(f"/proc/{daemon.pid}/fd/{fd}") for fd in os.listdir(f"/proc/{daemon.pid}/fd")]
        return [link for link in links if link.startswith("/dev/nvidia")]

    daemon = gpu.daemon('keep_finished = "1s"')
    bystander = gpu.start(*gpu.producer_command("flood", gpu=0, threads=64, rounds=2, pause="round")).paused()
    job = gpu.producer("steps", pause="end").paused()
    assert open_devices()
    job.resume().wait()
    eventually(lambda: daemon.err.count("takes producers") == 2)
    assert not open_devices()
    assert bystander.resume().wait().err == ""
    gpu.producer("steps").wait()
    assert daemon.settle().samples("gpulog_producer_info", transport="cuda_ipc")
    assert len(daemon.records()) == 2 * 64 + 2 * 10
    daemon.stop()
    assert not gpu.socket.exists()


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_clean_under_compute_sanitizer(gpu, tool):
    sanitizer = shutil.which("compute-sanitizer") or pytest.skip("no compute-sanitizer")
    daemon = gpu.daemon()
    flood = {"threads": 2048, "each": 3, "text": True, "divergent": True, "ring_bytes": 256 << 10}
    scenarios = {
        "flood": flood,
        "types": {},
        "steps": {},
        "checks": {},
        "totals": {},
        "spans": {"threads": 512, "n": 2},
    }
    leaks = ["--leak-check", "full"] if tool == "memcheck" else []
    commands = [gpu.producer_command(name, **options) for name, options in scenarios.items()]
    for process in [
        gpu.start(sanitizer, "--tool", tool, *leaks, "--error-exitcode", 9, *command) for command in commands
    ]:
        assert process.wait(None).popen.returncode == 0, process.out[:3000]
    daemon.settle()
    assert_in_thread_order(daemon.lines(app="flood"), each=3)


def test_under_nsight_compute_the_launches_are_the_programs_own_and_count_once(gpu):
    ncu = shutil.which("ncu") or pytest.skip("no ncu")
    daemon = gpu.daemon()
    profiled = gpu.start(ncu, "--set", "full", *gpu.producer_command("profiled")).wait()
    assert re.findall(r'Profiling "(\w+)', profiled.out) == ["run_body"] * 2
    assert profiled.reported("flushed") == ["1"]
    assert daemon.settle().one("gpulog_counted_total") == 128
    daemon.account(128)


SCRIPTS = {
    "torch": "import torch; x = torch.ones(512, 512, device='cuda')\n"
    "for _ in range(20): y = (x @ x).relu()\nprint(y[0, 0].item())",
    "jax": "import jax; f = jax.jit(lambda x: jax.nn.relu(x @ x)); x = jax.numpy.ones((512, 512))\n"
    "for _ in range(20): y = f(x)\nprint(y[0, 0])",
}


@pytest.mark.parametrize("framework", SCRIPTS)
def test_run_times_the_kernels_of_an_unmodified_script(gpu, framework):
    if gpu.start(sys.executable, "-c", f"import importlib.util as u; assert u.find_spec('{framework}')").wait(None).err:
        pytest.skip(f"no {framework}")
    script = SCRIPTS[framework]
    run = gpu.tool(
        "run", "--kernels", "--", sys.executable, "-c", script, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    ).wait()
    assert run.out == "512.0\n"
    assert re.search(r"^ +([2-9]\d|\d{3,}) .*%.* \S+", run.err, re.MULTILINE), run.err
    assert "_ZN" not in run.err


def test_run_times_the_kernels_inside_graphs(gpu):
    run = gpu.tool("run", "--kernels", "--log-file", "log", "--", *gpu.producer_command("steps", n=500)).wait()
    assert re.search(r"^ +500 .* run_body<WriteStep>$", run.err, re.MULTILINE), run.err


def test_run_gives_way_to_another_profiler(gpu):
    profiler = shutil.which("ncu") or pytest.skip("no ncu")
    command = ["--clock-control", "none", "--metrics", "gpu__time_duration.sum", "-c", 1, BUILD / "bin/gpulog"]
    run = gpu.start(profiler, *command, "run", "--kernels", "--", *gpu.producer_command("steps", n=3)).wait()
    assert run.reported("succeeded") == ["1"]
    assert "another profiler" in run.err


def test_doctor_sends_a_record_from_a_kernel(gpu):
    gpu.daemon()
    assert "from a kernel arrived through cuda_ipc" in gpu.tool("doctor").wait().out
