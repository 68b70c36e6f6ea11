import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from support.processes import BUILD, ROOT, Rig

sys.path.insert(0, str(ROOT / "lib/python"))
os.environ["GPULOG_PREFIX"] = str(BUILD)
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@pytest.fixture(scope="session")
def own_daemon():
    """The daemon of this process's own sessions."""
    rig = Rig(Path(tempfile.mkdtemp(prefix="gpulog-", dir="/tmp")), "host")
    os.environ["GPULOG_SOCKET"] = str(rig.socket)
    yield rig.daemon()
    sys.modules["gpulog"]._library.lib.gpulog_close_all(0)
    rig.close()
    shutil.rmtree(rig.path)


class Log:
    """What this process has logged since its test began, with steps counted from then."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._skipped = len(self._all())
        self.steps_before = sys.modules["gpulog"]._sessions.state.steps

    def _all(self):
        torch = sys.modules["torch"]
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        assert sys.modules["gpulog"].flush()
        return self._daemon.lines()

    def lines(self, **members):
        new = [line | {"step": line.get("step", 0) - self.steps_before} for line in self._all()[self._skipped :]]
        return [line for line in new if members.items() <= line.items()]

    def faults(self):
        """The step, module, direction and value of each error line."""
        errors = [line["fields"] | line for line in self.lines(level="error")]
        return [(each["step"], each["module"], each["direction"], each["value"]) for each in errors]

    def figures(self, group):
        return {line["record"]: line["fields"] for line in self.lines(kernel=group)}

    def scrape(self):
        self._all()
        return self._daemon.scrape()


@pytest.fixture
def log(own_daemon):
    import torch

    import gpulog.torch

    torch.manual_seed(0)
    torch.zeros(1, device="cuda" if torch.cuda.is_available() else "cpu")
    yield Log(own_daemon)
    for watcher in list(gpulog.torch._watchers):
        watcher.remove()
    torch._dynamo.reset()
