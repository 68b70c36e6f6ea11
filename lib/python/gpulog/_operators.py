"""The public calls as PyTorch operators, which torch.compile keeps in its graph, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from gpulog import _eager, _sessions, _versions

_versions.require("torch")

from torch._higher_order_ops.effects import _EffectType, _register_effectful_op  # noqa: E402

_library = torch.library.Library("gpulog", "FRAGMENT")


def _define(schema: str, run: Callable[..., None]) -> None:
    name = _library.define(schema)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gpulog::{name}", lambda *_: None, lib=_library)
    _register_effectful_op(getattr(torch.ops.gpulog, name).default, _EffectType.ORDERED)


def _by_name(names: str, tensors: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split("\n"), tensors))


def _write_message(level: int, text: str, bare: int, names: str, tensors: Sequence[Any]) -> None:
    named = _by_name(names, tensors[bare:])
    _eager.message(level, ("torch.compile", 0, "compiled"), text, tuple(tensors[:bare]), named)


_define("step() -> ()", lambda: _sessions.step(None))
_define(
    "log(str record, str names, Tensor[] values) -> ()", lambda record, *rest: _eager.log(record, _by_name(*rest), None)
)
_define(
    "watch(str group, str names, Tensor[] values) -> ()",
    lambda group, *rest: _eager.watch(group, _by_name(*rest), None),
)
_define("message(int level, str text, int bare, str names, Tensor[] values) -> ()", _write_message)


def _as_tensor(value: Any, device: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach()
    if isinstance(value, bool):
        return torch.full((), value, device=device)
    # A product, so that a number that changes from call to call does not compile the function again.
    return torch.ones((), dtype=torch.int64 if isinstance(value, int) else torch.float64, device=device) * value


def step() -> None:
    torch.ops.gpulog.step()


def log(record: str, values: Mapping[str, Any]) -> None:
    devices = [value.device for value in values.values() if isinstance(value, torch.Tensor) and value.is_cuda]
    tensors = [_as_tensor(value, devices[0] if devices else "cpu") for value in values.values()]
    torch.ops.gpulog.log(record, "\n".join(values), tensors)


def watch(group: str, tensors: Mapping[str, Any]) -> None:
    present = {name: tensor.detach() for name, tensor in _eager.flattened(tensors).items()}
    torch.ops.gpulog.watch(group, "\n".join(present), list(present.values()))


def message(level: int, text: str, bare: tuple[Any, ...], named: dict[str, Any]) -> None:
    values = [_as_tensor(value, "cpu") for value in (*bare, *named.values())]
    torch.ops.gpulog.message(level, text, len(bare), "\n".join(named), values)
