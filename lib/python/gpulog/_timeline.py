"""A trace of this process."""

from __future__ import annotations

import os

from gpulog._library import lib


def _failure() -> OSError:
    return OSError(f"gpulog: {lib.gpulog_last_error().decode(errors='replace')}")


class Timeline:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fsencode(path)
        if b"\0" in self._path:
            raise ValueError("gpulog: a path has no NUL")
        self._trace: int | None = None
        self.table = ""
        """Once the block has ended: the sums of its regions, and what the file holds."""

    def __enter__(self) -> Timeline:
        self._trace = lib.gpulog_trace_start(self._path)
        if self._trace is None:
            raise _failure()
        return self

    def __exit__(self, *exception: object) -> None:
        trace, self._trace = self._trace, None
        table = lib.gpulog_trace_finish(trace)
        if table is None:
            raise _failure()
        self.table = table.decode(errors="replace")
