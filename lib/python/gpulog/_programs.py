"""The entry points of the gpulog and gpulogd commands."""

import os
import signal
import sys

from gpulog._library import PREFIX


def _become(name: str) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(PREFIX / "bin" / name, [name, *sys.argv[1:]])


def tool() -> None:
    _become("gpulog")


def daemon() -> None:
    _become("gpulogd")
