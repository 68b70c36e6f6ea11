"""Sites, and Python values as their bytes."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import string
import struct
from collections.abc import Iterable
from typing import Any

from gpulog._arrays import Array, describe, is_array
from gpulog._library import SiteDescription, encode, lib

_MAX_RECORD_BYTES = 1024
_STRING_CUT = 0x8000


@functools.cache
def measurement_site(record: str, names: tuple[str, ...], signature: str) -> int:
    for name in (record, *names):
        if not isinstance(name, str) or not name or "\n" in name:
            raise ValueError(f"gpulog: a name is {name!r}, expected one line of text")
    description = SiteDescription(1, 2, b"", 0, b"python", encode(record), encode("\n".join(names)), encode(signature))
    return int(lib.gpulog_site_create(description))


@functools.cache
def message_site(level: int, path: str, line: int, function: str, template: str, signature: str) -> int:
    file = encode(os.path.basename(path))[:255]
    description = SiteDescription(0, level, file, line, encode(function), b"", encode(template), encode(signature))
    return int(lib.gpulog_site_create(description))


@functools.lru_cache(maxsize=1024)
def placeholders(template: str) -> tuple[str, ...]:
    """Their names in order, the empty string for a bare one. Text whose braces are not placeholders has none."""
    try:
        names = tuple(name for _, name, _, _ in string.Formatter().parse(template) if name is not None)
    except ValueError:
        return ()
    return names if all(not name or name.isidentifier() for name in names) else ()


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) or (is_array(value) and getattr(value, "ndim", None) == 0)


def size_of(code: str) -> int:
    return struct.calcsize("<" + code.replace("E", "e"))


def scalar(name: str, value: Any, stream: int | None = None) -> tuple[str, bytes | Array]:
    """A number's type code, and its bytes or the GPU array that holds them."""
    if isinstance(value, bool):
        return "?", bytes([value])
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return "q" if value < 2**63 else "Q", (value % 2**64).to_bytes(8, "little")
    if isinstance(value, (int, float)):
        return "d", struct.pack("<d", value)
    if not is_array(value):
        raise TypeError(f"gpulog: {name} is a {type(value).__name__}, expected a number or a one-element array")
    if getattr(value, "itemsize", 0) == 1 and hasattr(value, "float") and value.is_floating_point():
        value = value.float()  # Records have no fp8.
    array = describe(value, stream)
    if math.prod(array.shape) != 1:
        raise ValueError(f"gpulog: {name} has the shape {tuple(array.shape)}, not one element; use gpulog.watch")
    if array.code in "mM":
        raise TypeError(f"gpulog: {name} is an fp8 number; convert it to a wider float, or use gpulog.watch")
    if array.gpu is not None:
        return array.code, array
    return array.code, ctypes.string_at(array.data, size_of(array.code))


def pack(values: Iterable[Any]) -> tuple[str, bytes]:
    """The signature and the bytes of a message's values. What is not a number goes as its text."""
    signature = ""
    parts: list[bytes] = []
    for value in values:
        code, data = "s", b""
        if is_number(value):
            code, held = scalar("a value", value)
            if isinstance(held, Array):
                raise TypeError("gpulog: a message cannot read a GPU value without waiting for it; use gpulog.log")
            data = held
        signature += code
        parts.append(str(value).encode(errors="replace") if code == "s" else data)
    room = max(_MAX_RECORD_BYTES - sum(2 if code == "s" else len(part) for code, part in zip(signature, parts)), 0)
    fixed, texts = b"", b""
    for code, part in zip(signature, parts):
        if code == "s":
            kept = part[: room - len(texts)]
            texts += kept
            part = struct.pack("<H", len(kept) | (_STRING_CUT if len(kept) < len(part) else 0))
        fixed += part
    return signature, fixed + texts
