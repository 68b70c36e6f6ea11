"""Log from GPU jobs without stalling them. See docs/python.md."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gpulog import _eager, _library, _sessions, _timeline
from gpulog._library import lib as _lib
from gpulog._tables import read

__all__ = [
    "bind",
    "debug",
    "error",
    "flush",
    "include_dir",
    "info",
    "init",
    "log",
    "pause",
    "read",
    "set_level",
    "step",
    "timeline",
    "timer",
    "trace",
    "warn",
    "warning",
    "watch",
]
__version__: str = _lib.gpulog_version().decode()

_LEVELS = ("trace", "debug", "info", "warn", "error", "off")


def _compiled() -> Any:
    """The operators, while PyTorch is tracing this thread; otherwise None. Raises while JAX is."""
    if "torch" in sys.modules:
        import torch

        compiler = getattr(torch, "compiler", None)  # Another thread may still be importing it.
        # The second is true in every thread while any one compiles.
        if hasattr(compiler, "is_dynamo_compiling") and (
            torch.compiler.is_dynamo_compiling()
            or (torch.compiler.is_compiling() and torch._guards.TracingContext.try_get() is not None)
        ):
            import gpulog._operators as operators

            return operators
    _refuse_jax_jit()
    return None


def _refuse_jax_jit() -> None:
    core = sys.modules.get("jax._src.core")
    if core and not core.trace_state_clean() and isinstance(sys.modules["jax"].numpy.add(0, 0), core.Tracer):
        raise RuntimeError(
            "gpulog: inside jax.jit this call would run once, while the function is traced. Return the values and log "
            "them outside, or use jax.debug.callback(lambda x: gpulog.log(loss=x), loss)"
        )


def _stream_handle(stream: Any) -> int | None:
    return None if stream is None else int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))


def init(app: str, *, first_step: int = 1) -> None:
    """Names the job, numbers its first step, and opens its session. The defaults are the script's name and 1."""
    if _sessions.state.sessions:
        raise RuntimeError("gpulog: call init before anything is logged")
    if not 1 <= first_step <= 2**47:
        raise ValueError(f"gpulog: first_step is {first_step}, expected 1 to 2^47")
    _sessions.state.app, _sessions.state.steps = app, first_step - 1
    _sessions.state.provisional = None
    _sessions.open_first()


def step(*, stream: Any = None) -> None:
    """Starts the next step, in stream order. Call it first in each step, or first in a captured graph."""
    if (operators := _compiled()) is not None:
        operators.step()
    else:
        _sessions.step(_stream_handle(stream))


def pause() -> _sessions.Pause:
    """For a `with` block in which steps stop on purpose, so that this is no stall."""
    return _sessions.Pause()


def timer(name: str, *, stream: Any = None) -> _sessions.Timer:
    """Times what a `with` block launches, or without a GPU the block itself. It never waits for the GPU."""
    _refuse_jax_jit()
    return _sessions.Timer(name, _stream_handle(stream))


def timeline(path: str | os.PathLike[str]) -> _timeline.Timeline:
    """Traces a `with` block for Perfetto. Synchronise at its end, to include the work that is still queued."""
    return _timeline.Timeline(path)


def log(values: Mapping[str, Any] | None = None, /, *, record: str = "log", stream: Any = None, **named: Any) -> None:
    """Writes GPU scalars and Python numbers as one line, and as gpulog_value{record=..., field=...}."""
    merged = {**(values or {}), **named}
    if (operators := _compiled()) is not None:
        operators.log(record, merged)
    else:
        _eager.log(record, merged, _stream_handle(stream))


def watch(name: str | Mapping[str, Any], tensor: Any = None, *, group: str = "watch", stream: Any = None) -> None:
    """Writes the counts of NaN and Inf, and the figures of the finite values.

    Takes a name and an array, or a dict of many, which may be nested. They are all read in one pass.
    """
    tensors = {name: tensor} if isinstance(name, str) else name
    if not hasattr(tensors, "items"):
        raise TypeError("gpulog: watch takes a name and an array, or a dict of arrays")
    if (operators := _compiled()) is not None:
        operators.watch(group, tensors)
    else:
        _eager.watch(group, tensors, _stream_handle(stream))


def _message(level: int, text: str, bare: tuple[Any, ...], named: dict[str, Any]) -> None:
    if (operators := _compiled()) is not None:
        operators.message(level, text, bare, named)
    else:
        _eager.message(level, _eager.caller(2), str(text), bare, named)


def trace(text: str, /, *bare: Any, **named: Any) -> None:
    _message(0, text, bare, named)


def debug(text: str, /, *bare: Any, **named: Any) -> None:
    _message(1, text, bare, named)


def info(text: str, /, *bare: Any, **named: Any) -> None:
    """Logs from the calling thread, as in info("epoch {epoch} done", epoch=3). Named values become fields."""
    _message(2, text, bare, named)


def warn(text: str, /, *bare: Any, **named: Any) -> None:
    _message(3, text, bare, named)


def error(text: str, /, *bare: Any, **named: Any) -> None:
    _message(4, text, bare, named)


warning = warn


def set_level(level: str) -> None:
    """One of trace, debug, info, warn, error and off. It applies to messages, those of bound kernels too."""
    name = level.lower().replace("warning", "warn")
    if name not in _LEVELS:
        raise ValueError(f"gpulog: the level is {level!r}, expected one of {', '.join(_LEVELS)}")
    _sessions.state.level = _LEVELS.index(name)
    for session in _sessions.all_sessions():
        _lib.gpulog_session_set_level(session.handle, _sessions.state.level)


def flush() -> bool:
    """Waits until all that has been written is delivered. Synchronise first to include work that is still queued."""
    delivered = [_lib.gpulog_session_flush(session.handle) for session in _sessions.all_sessions()]
    return all(delivered)


def include_dir() -> str:
    """Where NVRTC and nvcc find <gpulog/gpulog.hpp>."""
    installed = _library.PREFIX / "include"
    return str(installed if installed.is_dir() else Path(__file__).parents[2] / "include")


def bind(code: Any) -> Any:
    """Makes the macros work in a CuPy RawKernel or RawModule, or in a CUmodule given as an integer. Returns `code`."""
    if isinstance(code, int):
        module, function = code, None
    elif hasattr(code, "get_function"):
        module, function = code.module.ptr, None
    else:
        module, function = None, code.kernel.ptr
    _lib.gpulog_session_bind(_sessions.current_session().handle, module, function)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # It must stay loaded until the session closes, at exit().
    return code
