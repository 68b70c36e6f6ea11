"""The oldest releases of other packages that work."""

from __future__ import annotations

import re
import sys

_OLDEST = {"torch": (2, 7), "triton": (3, 3)}


def require(package: str) -> None:
    """For one that has been imported."""
    found, oldest = sys.modules[package].__version__, _OLDEST[package]
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < oldest:
        raise ImportError(f"gpulog: this needs {package} {oldest[0]}.{oldest[1]} or later, and found {found}")
