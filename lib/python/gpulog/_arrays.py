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
_CODES.update({"float8_e4m3fn": "m", "float8_e5m2": "M"})  # For gpulog_watch alone.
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
    is_stream_ordered: bool = False  # Whether its library uses the memory again only behind its stream's work.
    producer: int | None = None  # The stream that may still be writing it.


@functools.cache
def code_of(dtype: object) -> str:
    try:
        return _CODES[str(dtype).rpartition(".")[2]]
    except KeyError:
        raise TypeError(
            f"gpulog: {dtype} is not a float, an integer or a bool of 8 to 64 bits that is known here"
        ) from None


def _array(data: int, dtype: object, shape: Sequence[int], strides: Sequence[int] | None, *rest: Any) -> Array:
    """A complex array becomes one of its real and imaginary parts."""
    part = _part_of(dtype)
    if part is None:
        return Array(data, code_of(dtype), shape, strides, *rest)
    return Array(data, part, (*shape, 2), None if strides is None else (*(2 * each for each in strides), 1), *rest)


@functools.cache
def _part_of(dtype: object) -> str | None:
    return {"complex32": "e", "complex64": "f", "complex128": "d"}.get(str(dtype).rpartition(".")[2])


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
    dtype = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}.get(tensor.code, f"{kind}{tensor.bits * tensor.lanes}")
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    address = (tensor.data or 0) + tensor.byte_offset
    return _array(address, dtype, tensor.shape[: tensor.ndim], strides, device if on_gpu else None, stream, capsule)


def _from_interface(array: Any, interface: dict[str, Any], gpu: int | None, stream: int | None) -> Array:
    order, kind, size = interface["typestr"][0], interface["typestr"][1], int(interface["typestr"][2:] or 0)
    name = {"i": "int", "u": "uint", "f": "float", "c": "complex"}.get(kind)
    dtype = "bool" if kind == "b" else f"{name}{8 * size}" if name else getattr(array, "dtype", interface["typestr"])
    strides = interface.get("strides")
    if order == ">" or interface.get("mask") is not None or any(stride % size for stride in strides or ()):
        raise TypeError("gpulog: the array is big-endian, masked, or has strides that split its elements")
    strides = strides and [stride // size for stride in strides]
    producer = interface.get("stream")
    return _array(
        interface["data"][0], dtype, interface["shape"], strides, gpu, stream, (array, interface), False, producer
    )


def is_array(value: Any) -> bool:
    return (
        hasattr(value, "__dlpack__")
        or hasattr(value, "__cuda_array_interface__")
        or hasattr(value, "__array_interface__")
    )


def inner_tensor(tensor: Any, wait: bool) -> Any:
    """The PyTorch tensor that holds a subclass's numbers on this rank, or None if there is no such one."""
    torch = sys.modules["torch"]
    while type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        if hasattr(tensor, "to_local"):  # A distributed tensor.
            tensor = tensor._local_tensor
        elif hasattr(tensor, "trigger_wait") and (wait or tensor.completed):  # The result of a functional collective.
            tensor = tensor.trigger_wait()
        else:
            return None
    return None if torch._C._functorch.is_functorch_wrapped_tensor(tensor) or tensor.is_nested else tensor


def _from_torch(torch: Any, given: Any, stream: int | None) -> Array:
    tensor = inner_tensor(given, wait=True)
    if tensor is None:
        raise TypeError(
            f"gpulog: this {type(given).__name__} has no memory of its own to read, as in vmap or a quantised tensor; "
            "pass a plain one"
        )
    on_gpu = tensor.is_cuda
    if tensor.layout is not torch.strided or not (on_gpu or tensor.is_cpu):
        raise TypeError(f"gpulog: cannot read a {tensor.layout} tensor on {tensor.device}")
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_neg().resolve_conj()
    data = tensor.data_ptr()
    if data == tensor.storage_offset() * tensor.itemsize and tensor.numel():
        raise TypeError("gpulog: the tensor's memory has been freed")
    gpu = tensor.get_device() if on_gpu else None
    return _array(data, tensor.dtype, tensor.shape, tensor.stride(), gpu, stream, tensor, True)


def describe(array: Any, stream: int | None = None) -> Array:
    """`stream` is the one that will read it, if the caller has chosen."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _from_torch(torch, array, stream)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        strides = [stride // array.itemsize for stride in array.strides]
        stream = cupy.cuda.get_current_stream(array.device.id).ptr if stream is None else stream
        return _array(array.data.ptr, array.dtype, array.shape, strides, array.device.id, stream, array, True)
    if hasattr(array, "__array_interface__"):
        return _from_interface(array, array.__array_interface__, None, None)  # A scalar's holds what it points to.
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array, stream)
    if hasattr(array, "__cuda_array_interface__"):
        interface = array.__cuda_array_interface__
        return _from_interface(array, interface, -1, stream or interface.get("stream") or LEGACY_STREAM)
    raise TypeError(f"gpulog: a {type(array).__name__} has neither __dlpack__ nor __cuda_array_interface__")
