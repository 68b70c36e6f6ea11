"""Watches a PyTorch model's activations and gradients."""

from __future__ import annotations

import functools
from typing import Any

import torch

import gpulog


class Watcher:
    """The hooks of one call to `watch`."""

    def __init__(self, model: Any, activations: bool, gradients: bool) -> None:
        self._ready: dict[str, Any] = {}
        self._backward = -1
        self._hooks = []
        for name, module in model.named_modules():
            if activations and next(module.children(), None) is None:
                label = name or type(module).__name__
                self._hooks.append(module.register_forward_hook(functools.partial(_watch_output, label)))
        for name, parameter in model.named_parameters():
            if gradients and parameter.requires_grad:
                self._hooks.append(parameter.register_post_accumulate_grad_hook(functools.partial(self._note, name)))

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _note(self, name: str, parameter: Any) -> None:
        """Gradients are read together once the backward pass ends, in the order in which it made them."""
        backward = torch._C._current_graph_task_id()
        if backward != self._backward:
            self._backward = backward
            # Queued twice, so as to run after DistributedDataParallel has averaged them.
            queue = torch.autograd.Variable._execution_engine.queue_callback
            queue(lambda: queue(self._watch_gradients))
        self._ready[name] = parameter

    def _watch_gradients(self) -> None:
        ready, self._ready, self._backward = self._ready, {}, -1
        present = {name: parameter.grad for name, parameter in ready.items() if parameter.grad is not None}
        gpulog.watch(
            {name: grad._values() if grad.is_sparse else grad for name, grad in present.items()}, group="gradient"
        )


def _watch_output(name: str, _module: Any, _inputs: Any, output: Any) -> None:
    outputs = (
        {f"{name}[{i}]": each for i, each in enumerate(output)} if isinstance(output, (tuple, list)) else {name: output}
    )
    dense = {label: each for label, each in outputs.items() if _is_watchable(each)}
    if dense:
        gpulog.watch(dense, group="activation")


def _is_watchable(value: Any) -> bool:
    floats = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
    return (
        isinstance(value, torch.Tensor)
        and value.dtype in floats
        and value.layout == torch.strided
        and not value.is_nested
        and not value.is_meta
    )


def watch(model: Any, *, activations: bool = True, gradients: bool = True) -> Watcher:
    """Records the figures of each layer's output and each parameter's gradient.

    The first NaN gets an error line with its layer and step. Call this before torch.compile.
    """
    return Watcher(model, activations, gradients)
