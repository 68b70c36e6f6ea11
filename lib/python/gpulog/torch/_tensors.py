"""The compiled part of the watcher, and what it needs of PyTorch."""

from __future__ import annotations

import functools
import importlib.util
from typing import Any

import torch
import torch._dynamo

from gpulog import _arrays, _library, _sessions

Tensor = torch.Tensor
Parameter = torch.nn.Parameter
backward_id = torch._C._current_graph_task_id
tracing_state = torch._C._get_tracing_state
current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
is_capturing = getattr(torch._C, "_cuda_isCurrentStreamCapturing", None)

_FLOATS = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16, torch.float32, torch.float64)
# The code and the size of each type that is watched. Those with None go through `plain` first.
CODES: dict[Any, tuple[bytes, int] | None] = {each: (_arrays.code_of(each).encode(), each.itemsize) for each in _FLOATS}
CODES.update(dict.fromkeys((torch.complex32, torch.complex64, torch.complex128)))


@functools.cache
def native() -> Any:
    path = _library.PREFIX / "lib/gpulog/_watcher.abi3.so"
    spec = importlib.util.spec_from_file_location("_watcher", path)
    if spec is None or not path.exists():
        raise ImportError("gpulog: gpulog.torch was not built; install Python's headers (python3-dev), and build again")
    return importlib.util.module_from_spec(spec)


@torch.compiler.disable
def plain(tensor: Any) -> Any:
    """The real numbers that a special tensor holds on this rank, or None. It never waits for a collective."""
    if tensor.is_sparse:
        return tensor._values()
    tensor = _arrays.inner_tensor(tensor, wait=False)
    return tensor if tensor is None or not tensor.is_complex() else torch.view_as_real(tensor.detach().resolve_conj())


def members(value: Any) -> list[Any]:
    """Of a dataclass."""
    return [getattr(value, name, None) for name in value.__dataclass_fields__]


@torch.compiler.disable
def session_of(device: int) -> int:
    return int((_sessions.host_session() if device < 0 else _sessions.session_of(device)).handle)


def stay_uncompiled(function: Any) -> Any:
    """torch.compile may still trace through `function`, but makes no graph of its own for it."""
    torch._dynamo.eval_frame.skip_code(function.__code__)
    return function
