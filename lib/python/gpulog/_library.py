"""libgpulog, as gpulog.h declares it."""

from __future__ import annotations

import ctypes
import os
import struct
from ctypes import POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

# GPULOG_PREFIX points a checkout's package at a build tree or an installation.
PREFIX = Path(os.environ.get("GPULOG_PREFIX") or Path(__file__).parent / "_native")


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("host_only", c_int),
        ("collect", c_int),
        ("on_full", c_int),
        ("ring_bytes", c_size_t),
        ("gpu", c_int),
        ("separate", c_int),
    )


class StepLayout(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("slots", "records_per_step", "types_per_kernel", "magic")),
        ("first_step", c_uint64),
        ("line_every", c_uint32),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("type", c_char),
        ("dimensions", c_size_t),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class SiteDescription(ctypes.Structure):
    _fields_ = (
        ("is_measurement", c_int),
        ("level", c_int),
        ("file", c_char_p),
        ("line", c_uint32),
        *((name, c_char_p) for name in ("function", "name", "format", "signature")),
    )


class Rows(ctypes.Structure):
    _fields_ = (("grid", c_uint32 * 3), ("wanted", c_void_p))


def encode(text: str) -> bytes:
    return text.replace("\0", "\ufffd").encode(errors="replace")


def pack_sources(words: list[int]) -> bytes:
    """An array of gpulog_source, from the column and the constant of each."""
    return struct.pack(f"{len(words)}Q", *words)


def _load() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(PREFIX / "lib/libgpulog.so.0"))

    def raise_if_refused(result: Any, *_: Any) -> Any:
        if not result:
            raise ValueError(f"gpulog: {loaded.gpulog_last_error().decode(errors='replace')}")
        return result

    handle = c_void_p
    prototypes: dict[str, tuple[bool, Any, list[Any]]] = {  # Whether zero is an error, the result, the parameters.
        "version": (False, c_char_p, []),
        "last_error": (False, c_char_p, []),
        "current_gpu": (False, c_int, []),
        "session_open": (True, handle, [c_char_p, POINTER(SessionOptions)]),
        "session_close": (False, None, [handle]),
        "session_flush": (False, c_int, [handle]),
        "session_set_level": (False, None, [handle, c_int]),
        "session_set_paused": (False, None, [handle, c_int]),
        "expect_dismissal": (False, None, [c_int]),
        "close_all": (False, None, [c_int]),
        "await_last_work": (False, c_int, [handle, c_uint64]),
        "timer_start": (False, handle, [c_char_p, handle]),
        "trace_start": (False, handle, [c_char_p]),
        "trace_finish": (False, c_char_p, [handle]),
        "timer_stop": (False, None, [handle]),
        "session_on_gpu": (False, c_int, [handle]),
        "session_bind": (True, c_int, [handle, handle, handle]),
        "stream_is_idle": (False, c_int, [handle, handle]),
        "stream_await": (False, None, [handle, handle, handle]),
        "step_ring_open": (True, handle, [handle, handle, c_size_t, POINTER(StepLayout)]),
        "step_ring_close": (False, None, [handle]),
        "step_ring_tick": (False, None, [handle, handle]),
        "watch": (True, c_int, [handle, c_char_p, POINTER(Tensor), c_size_t, c_int, handle]),
        "site_create": (True, handle, [POINTER(SiteDescription)]),
        "site_write": (True, c_int, [handle, handle, c_char_p, c_size_t]),
        "site_launch": (True, c_int, [handle, handle, c_char_p, c_size_t, POINTER(Rows), handle]),
    }
    for name, (can_refuse, result, parameters) in prototypes.items():
        function = getattr(loaded, f"gpulog_{name}")
        function.restype, function.argtypes = result, parameters
        if can_refuse:
            function.errcheck = raise_if_refused
    return loaded


lib = _load()
