"""Runs Python scripts against the checkout's package."""

import importlib.util
import sys
import textwrap
from pathlib import Path

import pytest

from support.processes import BUILD, ROOT, sanitizer

ENVIRONMENT = {"PYTHONPATH": ROOT / "lib/python", "GPULOG_PREFIX": BUILD, "PYTHONDONTWRITEBYTECODE": 1}


def needs(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"no {module}")


def start_python(rig, script, launcher=(), under=(), env=None):
    """`script` is a path, or text that may use `gpulog` and `DEVICE`. `under` is a command that runs Python."""
    if sanitizer():
        pytest.skip("Python cannot load a library that was built with a sanitizer")
    if not isinstance(script, Path):
        preamble = f"import gpulog; DEVICE = {'cuda' if rig.gpu else 'cpu'!r}\n"
        (rig.path / "draft.py").write_text(preamble + textwrap.dedent(script))
        script = (rig.path / "draft.py").replace(rig.path / "script.py")  # An earlier job may be reading it.
    hidden = {} if rig.gpu else {"CUDA_VISIBLE_DEVICES": ""}
    environment = ENVIRONMENT | hidden | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return rig.start(*under, sys.executable, *launcher, script, env=environment | (env or {}))


def run_python(rig, script, status=0, timeout=120, launcher=()):
    return start_python(rig, script, launcher).wait(status, timeout)
