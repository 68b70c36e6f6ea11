"""What the public calls do outside torch.compile, and what its compiled graphs call."""

from __future__ import annotations

import atexit
import sys
import traceback
from collections.abc import Mapping
from ctypes import c_int64
from typing import Any

from gpulog import _sessions, _sites
from gpulog._arrays import Array, describe
from gpulog._library import Tensor, encode, lib, pack_sources

_VALUES_PER_RECORD = 64


def log(record: str, values: Mapping[str, Any], stream: int | None) -> None:
    if len(values) <= _VALUES_PER_RECORD:
        return _log_record(record, values, stream) if values else None
    items = list(values.items())
    for first in range(0, len(items), _VALUES_PER_RECORD):
        _log_record(record, dict(items[first : first + _VALUES_PER_RECORD]), stream)


def _log_record(record: str, values: Mapping[str, Any], stream: int | None) -> None:
    signature, arrays = "", []
    words: list[int] = []
    for name, value in values.items():
        code, held = _sites.scalar(name, value, stream)
        signature += code
        if isinstance(held, Array):
            arrays.append(held)
            words += (held.data, 0)
        else:
            words += (0, int.from_bytes(held, "little"))
    site = _sites.measurement_site(record, tuple(values), signature)
    if arrays:
        session, stream = _sessions.place_of(arrays)
    else:
        session = _sessions.current_session()
        if not lib.gpulog_session_on_gpu(session.handle):
            data = b"".join(word.to_bytes(_sites.size_of(code), "little") for code, word in zip(signature, words[1::2]))
            lib.gpulog_site_write(session.handle, site, data, len(data))
            return
        # Plain numbers go through the stream too, so that they get the step that the GPU is in.
        stream = session.current_stream() if stream is None else stream
    lib.gpulog_site_launch(session.handle, site, pack_sources(words), len(signature), None, stream)


def _tensor(name: str, array: Array) -> Tensor:
    lengths = c_int64 * len(array.shape)
    strides = None if array.strides is None else lengths(*array.strides)
    return Tensor(encode(name), array.data, array.code.encode(), len(array.shape), lengths(*array.shape), strides)


def flattened(tensors: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Without None, which is the gradient of a parameter that was not used."""
    flat = {}
    for name, tensor in tensors.items():
        if isinstance(tensor, Mapping):
            flat.update(flattened(tensor, f"{prefix}{name}."))
        elif tensor is not None:
            flat[f"{prefix}{name}"] = tensor
    return flat


def watch(group: str, tensors: Mapping[str, Any], stream: int | None) -> None:
    by_gpu: dict[int | None, dict[str, Array]] = {}
    for name, tensor in flattened(tensors).items():
        array = describe(tensor, stream)
        by_gpu.setdefault(array.gpu, {})[name] = array
    for gpu, arrays in by_gpu.items():
        session, chosen = (_sessions.host_session(), 0) if gpu is None else _sessions.place_of(arrays.values())
        described = (Tensor * len(arrays))(*(_tensor(name, array) for name, array in arrays.items()))
        lib.gpulog_watch(session.handle, encode(group), described, len(arrays), gpu is None, chosen)


def caller(depth: int) -> tuple[str, int, str]:
    frame = sys._getframe(depth + 1)
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


def message(level: int, place: tuple[str, int, str], text: str, bare: tuple[Any, ...], named: dict[str, Any]) -> None:
    names = _sites.placeholders(text) if bare or named else ()
    if not names:  # Text that may differ each time, as an f-string does, is a value and not a new site.
        text, names, bare = "{}" + " {}" * len(bare), ("",) * (1 + len(bare)), (text, *bare)
    missing = [name for name in names if name and name not in named]
    if missing or names.count("") != len(bare):
        raise ValueError(f"gpulog: the values do not match the placeholders of {text!r}")
    others = [name for name in named if name not in names]
    template = text + "".join(f" {name}={{{name}}}" for name in others)
    positional = iter(bare)
    signature, data = _sites.pack(named[name] if name else next(positional) for name in (*names, *others))
    try:
        site = _sites.message_site(level, *place, template, signature)
    except ValueError:
        if text == "{}":
            raise
        # Python knows more formats, as in {n:,} and {x!r}, and takes an int where a float is meant.
        return message(level, place, "{}", (text.format(*bare, **named),), named)
    lib.gpulog_site_write(_sessions.host_session().handle, site, data, len(data))


@atexit.register
def _log_uncaught_exception() -> None:
    """So that the log says why the job has failed."""
    error = getattr(sys, "last_value", None)
    if not isinstance(error, Exception) or hasattr(sys, "ps1") or not _sessions.all_sessions():
        return
    frames = list(traceback.walk_tb(error.__traceback__))
    # A test runner sets last_value too, for what it has caught.
    if frames and frames[0][0].f_globals.get("__name__") in ("__main__", "runpy"):
        frame, line = frames[-1]
        text = "".join(traceback.format_exception_only(type(error), error)).strip()
        message(4, (frame.f_code.co_filename, line, frame.f_code.co_name), text, (), {})
