"""Describes other libraries' arrays without importing those libraries."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

LEGACY_STREAM = 1

# The codes of gpulog/abi/field_type.hpp.
_CODES = {"bool": "?", "float16": "e", "bfloat16": "E", "float32": "f", "float64": "d"}
_CODES.update({f"int{8 << i}": code for i, code in enumerate("bhiq")})
_CODES.update({f"uint{8 << i}": code for i, code in enumerate("BHIQ")})


class Array(NamedTuple):
    data: int
    code: str
    shape: Sequence[int]
    strides: Sequence[int] | None  # In elements.
    gpu: int | None  # None for host memory; -1 for the current GPU.
    stream: int | None  # None for the current stream of a library that orders its memory by streams.
    owner: Any  # Keeps the memory alive.


@functools.cache
def code_of(dtype: object) -> str:
    try:
        return _CODES[str(dtype).rpartition(".")[2]]
    except KeyError:
        raise TypeError(f"gpulog: {dtype} is not a float, an integer or a bool of up to 64 bits") from None


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _from_dlpack(array: Any, stream: int | None) -> Array:
    device_type, device = array.__dlpack_device__()
    if device_type not in (1, 2, 3, 13):  # CPU, CUDA, CUDA host and CUDA managed.
        raise TypeError(f"gpulog: the array is on DLPack device type {int(device_type)}, not on a CPU or a CUDA GPU")
    on_gpu = device_type in (2, 13)
    stream = stream or LEGACY_STREAM
    # The capsule is left unconsumed, so it releases the array when it is collected.
    capsule = array.__dlpack__(stream=stream) if on_gpu else array.__dlpack__()
    tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    kind = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}.get(tensor.code, "unknown")
    code = code_of("bool" if tensor.code == 6 else f"{kind}{tensor.bits * tensor.lanes}")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    address = (tensor.data or 0) + tensor.byte_offset
    return Array(address, code, tensor.shape[: tensor.ndim], strides, device if on_gpu else None, stream, capsule)


def _from_interface(array: Any, interface: dict[str, Any], gpu: int | None, stream: int | None) -> Array:
    order, kind, size = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:] or 0)
    name = {"b": "bool", "i": f"int{8 * size}", "u": f"uint{8 * size}", "f": f"float{8 * size}"}.get(kind)
    code = code_of(name or getattr(array, "dtype", interface["typestr"]))
    strides = interface.get("strides")
    if order == ">" or interface.get("mask") is not None or any(stride % size for stride in strides or ()):
        raise TypeError("gpulog: the array is big-endian, masked, or has strides that split its elements")
    strides = strides and [stride // size for stride in strides]
    return Array(interface["data"][0], code, interface["shape"], strides, gpu, stream, array)


def is_array(value: Any) -> bool:
    return any(hasattr(value, name) for name in ("__dlpack__", "__cuda_array_interface__", "__array_interface__"))


def describe(array: Any, stream: int | None = None) -> Array:
    """`stream` is the one that will read it, if the caller has chosen."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if hasattr(array, "to_local"):  # A distributed tensor: this rank's part.
            array = array.to_local()
        if array.layout != torch.strided or not (array.is_cuda or array.is_cpu):
            raise TypeError(f"gpulog: cannot read a {array.layout} tensor on {array.device}")
        if array.is_neg():
            array = array.resolve_neg()
        gpu = array.get_device() if array.is_cuda else None
        return Array(array.data_ptr(), code_of(array.dtype), array.shape, array.stride(), gpu, stream, array)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        strides = [stride // array.itemsize for stride in array.strides]
        stream = cupy.cuda.get_current_stream(array.device.id).ptr if stream is None else stream
        return Array(array.data.ptr, code_of(array.dtype), array.shape, strides, array.device.id, stream, array)
    if hasattr(array, "__array_interface__"):
        interface = array.__array_interface__  # A NumPy scalar's holds the copy that it points to.
        return _from_interface((array, interface), interface, None, None)
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array, stream)
    if hasattr(array, "__cuda_array_interface__"):
        interface = array.__cuda_array_interface__
        return _from_interface(array, interface, -1, stream or interface.get("stream") or LEGACY_STREAM)
    raise TypeError(f"gpulog: a {type(array).__name__} has neither __dlpack__ nor __cuda_array_interface__")
