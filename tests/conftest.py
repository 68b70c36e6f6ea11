import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.processes import Rig  # noqa: E402

GPU_SIDES = [pytest.param(side, marks=pytest.mark.gpu) for side in ("cuda_ipc", "memfd")]


@functools.cache
def has_gpu():
    probe = "import ctypes; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no GPU")


def make_rig(side):
    # Short, because a socket's path is; and open, because some tests act as other users.
    path = Path(tempfile.mkdtemp(prefix="gpulog-", dir="/tmp"))
    path.chmod(0o777)
    rig = Rig(path, side)
    yield rig
    try:
        rig.close()
    finally:
        shutil.rmtree(path)


@pytest.fixture(params=["host", *GPU_SIDES])
def rig(request):
    """Runs a test with host threads, and with kernels over each transport."""
    yield from make_rig(request.param)


@pytest.fixture(params=GPU_SIDES)
def both_transports(request):
    yield from make_rig(request.param)


@pytest.fixture(params=["host", GPU_SIDES[0]])
def either(request):
    """For what does not depend on the transport."""
    yield from make_rig(request.param)


@pytest.fixture
def host():
    yield from make_rig("host")


@pytest.fixture(params=GPU_SIDES[:1])
def gpu(request):
    yield from make_rig(request.param)
