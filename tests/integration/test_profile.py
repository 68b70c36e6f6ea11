"""What becomes of the kernels that a profiler has timed, here made up on the host."""

import re

import pytest

from support.processes import BIN, verdict_of
from support.python import run_python, start_python
from support.terminals import on_terminal

PROFILE = """
    import ctypes, time
    from gpulog import _library, _sessions
    record = _library.lib.gpulog_record_kernel
    record.argtypes = [ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_uint64] * 2, *[ctypes.c_uint32] * 2]
    session, zero = _sessions.current_session().handle, time.time_ns()

    def kernel(name, start_ms, end_ms, stream=7):
        record(session, name.encode(), zero + start_ms * 10**6, zero + end_ms * 10**6, 0, stream)

    kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 300, 600, stream=8)
    kernel("nvjet_tst_" + "128x256_" * 20 + "TNT", 0, 400)
    kernel("pytorch_flash::flash_fwd_kernel<...>", 700, 800)
    for i in range(20):
        kernel(f"triton_poi_fused_addmm_{i}", 980 + i, 981 + i)
"""


def test_overlapping_streams_count_once_and_collectives_are_not_work(host):
    daemon = host.daemon()
    run_python(host, PROFILE)
    scrape = daemon.settle()
    seconds = [scrape.one(f"gpulog_gpu_{name}_seconds_total") for name in ("timed", "busy", "work")]
    assert seconds == pytest.approx([1, 0.72, 0.52], abs=1e-4)

    table = host.tool("status", "--kernels").wait().out.partition("  name\n")[2].splitlines()
    assert table[0].endswith("128x256_TNT") and [re.sub(" +", " ", line).strip() for line in table[15:]] == [
        "8 8.000 ms 1.0% 8 more",
        "23 820.000 ms 100.0% total, of which",
        "1 400.000 ms 48.8% matrix products and convolutions",
        "1 100.000 ms 12.2% attention",
        "1 300.000 ms 36.6% collectives",
        "20 20.000 ms 2.4% other kernels",
        "no kernel ran for 28.0% of the 1 s from the first to the last",
    ]
    narrow = on_terminal(host, BIN / "gpulog", "status", "--kernels", columns=80).partition("kernel times")[2]
    assert max(map(len, narrow.splitlines())) == 80 and "nvjet_tst_128x256_" in narrow


def test_details_has_every_kernel(host):
    run = start_python(host, PROFILE, under=[BIN / "gpulog", "run", "--details", "--"]).wait()
    assert len(re.findall(r"%.* triton_poi", run.err)) == 20 and "time of nvjet" in " ".join(verdict_of(run))
