"""Compilers and packaging tools."""

import os
import shutil
import subprocess

import pytest

from support.processes import clean_environment


def run(*command, cwd=None, status=0, **environment):
    """Returns all that it printed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        cwd=cwd,
        env=clean_environment(**environment),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert result.returncode == status, result.stdout[-4000:]
    return result.stdout


def nvcc():
    """NVCC names another toolkit's."""
    return (
        os.environ.get("NVCC")
        or shutil.which("nvcc", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
        or pytest.skip("no nvcc")
    )
