"""Tells the watchers when a backward pass begins and ends, and by what a loss scaler has multiplied it.

Hooks on parameters would cost more, be lost when those are replaced, and run before DistributedDataParallel or FSDP has
finished. So the function through which every backward pass goes is wrapped, and so is GradScaler.scale.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from gpulog.torch._tensors import backward_id, stay_uncompiled

_IS_SHARED = 4  # As tripwire::Flags.
_MOST_NODES = 16

_natives: list[Any] = []
_scalers: list[tuple[Any, Any]] = []  # Those that the present pass has come through, each with its unscaled loss.
# Each gets the tensors that a pass began from, and their scale or None.
loss_listeners: list[Callable[[Any, Any], None]] = []
_run_backward = torch.autograd._engine_run_backward


@torch.compiler.disable
def _end(losses: Any) -> None:
    scale = _scalers[0][0]._scale if _scalers else None
    scale_on = (
        None if scale is None else lambda device: scale.to("cpu" if device < 0 else device, non_blocking=device >= 0)
    )
    is_shared = (
        torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size() > 1
    )
    for native in list(_natives):
        native.end_backward([loss for _, loss in _scalers] or losses, scale_on, _IS_SHARED if is_shared else 0)
    for listener in loss_listeners:
        listener(losses, scale)


@stay_uncompiled
def _run_and_check(losses: Any, *arguments: Any, **keywords: Any) -> Any:
    if not _natives or not keywords.get("accumulate_grad") or backward_id() >= 0:  # The last is a checkpoint's own.
        return _run_backward(losses, *arguments, **keywords)
    _scalers.clear()
    for native in list(_natives):
        native.begin_backward()
    result = _run_backward(losses, *arguments, **keywords)
    _end(losses)
    return result


@stay_uncompiled
def _note_scaler(scaler: Any, loss: Any, _gradient: Any) -> None:
    _scalers.append((scaler, loss))


def _wrap_scale(scaler_class: Any) -> None:
    scale = vars(scaler_class).get("scale")
    if scale is not None and not hasattr(scale, "is_watched"):

        @functools.wraps(scale)
        def scale_and_tell(self: Any, outputs: Any) -> Any:
            scaled = scale(self, outputs)
            for loss, each in zip(tree_leaves(outputs), tree_leaves(scaled)) if _natives and self.is_enabled() else ():
                if torch.is_tensor(loss) and each.requires_grad:
                    each.register_hook(functools.partial(_note_scaler, self, loss.detach()))
            return scaled

        scaler_class.scale = torch.compiler.disable(scale_and_tell)
        scaler_class.scale.is_watched = True
    for subclass in scaler_class.__subclasses__():
        _wrap_scale(subclass)


def follow(native: Any) -> None:
    torch.autograd._engine_run_backward = _run_and_check
    _wrap_scale(torch.amp.GradScaler)
    _natives.append(native)


def unfollow(native: Any) -> None:
    _natives.remove(native)


class _Passage:
    """The gradients that enter one call of a module, held until the last has left it."""

    def __init__(self, native: Any, place: int, exits: int) -> None:
        self._native, self._place, self._exits = native, place, exits
        self._received, self._left = None, 0

    @stay_uncompiled
    def enter(self, gradients: Any) -> None:
        self._received, self._left = gradients, self._exits

    @stay_uncompiled
    def leave(self, edges: list[int], passed: Any, _received: Any) -> None:
        if self._left and not torch.compiler.is_dynamo_compiling():
            self._native.pass_back(self._place, self._received, [passed[edge] for edge in edges])
            self._left -= 1
            self._received = self._received if self._left else None


@torch.compiler.disable
def check_what_is_passed_back(native: Any, place: int, inputs: Any, output: Any) -> None:
    """Hooks the few nodes of autograd's graph by which gradients enter and leave this call."""
    sources = [each.grad_fn for each in inputs if isinstance(each, torch.Tensor) and each.grad_fn is not None]
    if type(output) is not torch.Tensor or output.grad_fn is None or not sources or output.grad_fn in sources:
        return
    nodes, exits = [output.grad_fn], []
    for node in nodes:
        following = [each for each, _ in node.next_functions]
        if edges := [edge for edge, each in enumerate(following) if each in sources]:
            exits.append((node, edges))
        nodes += [
            each for each in dict.fromkeys(following) if each is not None and each not in sources and each not in nodes
        ]
        if len(nodes) > _MOST_NODES:
            return
    if exits:
        passage = _Passage(native, place, len(exits))
        nodes[0].register_prehook(passage.enter)
        for node, edges in exits:
            node.register_hook(functools.partial(passage.leave, edges))
