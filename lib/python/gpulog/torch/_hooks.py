"""The forward hooks of a watched model."""

from __future__ import annotations

import functools
import weakref
from collections import OrderedDict
from typing import Any

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from gpulog.torch import _backward, _compiled
from gpulog.torch._places import Role, Watched
from gpulog.torch._tensors import stay_uncompiled

_ENDS_PASS, _IS_EVAL = 1, 2  # As tripwire::Flags.

_PARENTS, _LEAVES = 1, 2  # As Depth in native/watch.hpp.

_keys: set[int] = set()
_untraced_blocks: dict[int, list[Probe]] = {}  # By key.


@torch.compiler.assume_constant_result
def _hook_for_graph(key: int, depth: int) -> None:
    """Runs while a graph is traced. Hooks that would add nothing to it would still be guarded at each call."""
    for block in _untraced_blocks.pop(key, ()):
        block.hook_to(depth)


@stay_uncompiled
def _flags(module: Any, without_gradient: int) -> int:
    return 0 if is_grad_enabled() else without_gradient | (0 if module.training else _IS_EVAL)


class Probe:
    """The hooks of one module."""

    def __init__(self, native: Any, watched: Watched, key: int, layers: bool) -> None:
        module = watched.module
        self.native, self.place, self.role, self.key = native, watched.place, int(watched.role), key
        self.without_gradient = _ENDS_PASS if watched.role == Role.ROOT else 0
        # Parameters' gradients cannot tell of a fault in a module that has none. PyTorch's own hardly ever have one.
        is_bare = watched.role in (Role.LEAF, Role.INNER_LEAF) and not module._parameters
        self.follows_backward = is_bare and not type(module).__module__.startswith("torch.")
        self.layers = layers
        self.compiled = _compiled.Check(native, watched, key, layers)
        # For a block: the hooks within it that come and go, each with its table and the depth from which it is there.
        self.inner: list[tuple[weakref.ref[Any], Any, int]] = []
        self.depth = _LEAVES

    @stay_uncompiled
    def hook_to(self, depth: int) -> None:
        self.depth = depth
        for reference, hook, least in self.inner:
            if (table := reference()) is not None:
                table.update({self.key: hook}) if depth >= least else table.pop(self.key, None)

    def hooks(self) -> tuple[Any, Any]:
        """For before and after a call. What a compiler sees of them is closures over numbers and a dict of tensors.

        Its guards can then pass over a whole model by the versions of its dicts. One other object, such as a method's
        `self`, makes them visit every module at each call.
        """
        native, place, role, key = self.native, self.place, self.role, self.key
        without_gradient, layers, follows_backward = self.without_gradient, self.layers, self.follows_backward
        plan, tags = self.compiled.plan, self.compiled.tags

        @stay_uncompiled
        def enter(module: Any, arguments: Any) -> None:
            if is_dynamo_compiling():
                if arguments and isinstance(arguments[0], torch.Tensor):
                    _hook_for_graph(key, _LEAVES if _compiled.is_small(arguments[0]) else _PARENTS)
                return
            depth = native.enter_block(place, _flags(module, 0))
            if depth is not None and depth != self.depth and not tags:  # A change would make a graph again.
                self.hook_to(depth)

        @stay_uncompiled
        def leave(module: Any, arguments: Any, keywords: Any, output: Any) -> None:
            flags = _flags(module, without_gradient)
            if is_dynamo_compiling():
                _compiled.trace(key, plan, tags, flags, (arguments, keywords), output)
                return
            if layers and torch.is_inference_mode_enabled():  # There, nothing tells of a write in place.
                flags |= _compiled.AT_ONCE
            native.leave(place, role, flags, (arguments, keywords), output)
            if follows_backward and is_grad_enabled():
                _backward.check_what_is_passed_back(native, place, arguments, output)

        return enter, leave


def _others(table: weakref.ref[Any]) -> list[tuple[int, Any]]:
    return [item for item in (table() or {}).items() if item[0] not in _keys]


def _reduce(table: weakref.ref[Any], _protocol: int) -> Any:
    return OrderedDict, (), None, None, iter(_others(table))


def _values(table: weakref.ref[Any]) -> list[Any]:
    return [value for _, value in _others(table)]


class Hooks:
    def __init__(self, native: Any, modules: list[Watched], layers: bool) -> None:
        # One key for all, or torch.compile would take equal blocks for different ones.
        self._key = torch.utils.hooks.RemovableHandle(OrderedDict()).id
        self._tables: list[weakref.ref[Any]] = []
        self._probes: list[Probe] = []
        _keys.add(self._key)
        blocks = _untraced_blocks[self._key] = []
        for watched in modules:
            module, probe = watched.module, Probe(native, watched, self._key, layers)
            self._probes.append(probe)
            enter, leave = probe.hooks()
            self._add(module._forward_hooks, leave)
            self._add(module._forward_hooks_with_kwargs, True)
            if watched.role >= Role.INNER_PARENT and not layers:
                least = _LEAVES if watched.role == Role.INNER_LEAF else _PARENTS
                blocks[-1].inner.append((weakref.ref(module._forward_hooks), leave, least))
            if watched.role == Role.BLOCK:
                blocks.append(probe)
                self._add(module._forward_pre_hooks, enter)
                self._add(module._forward_hooks_always_called, True)  # An exception must not leave tensors held.

    def _add(self, table: Any, value: Any) -> None:
        """A call takes the table's items. Copying and pickling reduce it, and TorchScript takes its values."""
        reference = weakref.ref(table)
        table[self._key] = value
        table.__reduce_ex__ = functools.partial(_reduce, reference)
        vars(table).setdefault("watched_by", set()).add(self._key)  # Its hook may come and go.
        table.values = functools.partial(_values, reference)
        self._tables.append(reference)

    def remove(self) -> None:
        for reference in self._tables:
            if (table := reference()) is None:
                continue
            table.pop(self._key, None)
            table.watched_by.discard(self._key)
            if not table.watched_by:
                vars(table).clear()
        self._probes.clear()
        _keys.discard(self._key)
        _untraced_blocks.pop(self._key, None)
