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

_keys: set[int] = set()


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
        self.compiled = _compiled.Check(native, watched, layers)
        self.leaves: list[tuple[weakref.ref[Any], Any]] = []  # A block's, with their hooks, if those come and go.
        self.has_hooked_leaves = True

    @stay_uncompiled
    def enter(self, module: Any, _arguments: Any) -> None:
        if is_dynamo_compiling():
            return
        wanted = self.native.enter_block(self.place, _flags(module, 0))
        # A compiled graph would be made again if the hooks changed.
        if wanted is not None and wanted != self.has_hooked_leaves and not self.compiled.tags:
            self.has_hooked_leaves = wanted
            for reference, hook in self.leaves:
                if (table := reference()) is not None:
                    table.update({self.key: hook}) if wanted else table.pop(self.key, None)

    @stay_uncompiled
    def leave(self, module: Any, arguments: Any, keywords: Any, output: Any) -> None:
        flags = _flags(module, self.without_gradient)
        if is_dynamo_compiling():
            self.compiled.trace(flags, (arguments, keywords), output)
            return
        self.native.leave(self.place, self.role, flags, (arguments, keywords), output)
        if self.follows_backward and is_grad_enabled():
            _backward.check_what_is_passed_back(self.native, self.place, arguments, output)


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
        _keys.add(self._key)
        leaves: list[tuple[weakref.ref[Any], Any]] = []
        for watched in modules:
            module, probe = watched.module, Probe(native, watched, self._key, layers)
            self._add(module._forward_hooks, probe.leave)
            self._add(module._forward_hooks_with_kwargs, True)
            if watched.role == Role.INNER_LEAF and not layers:
                leaves.append((weakref.ref(module._forward_hooks), probe.leave))
            if watched.role == Role.BLOCK:
                leaves = probe.leaves
                self._add(module._forward_pre_hooks, probe.enter)
                self._add(module._forward_hooks_always_called, True)  # An exception must not leave tensors held.

    def _add(self, table: Any, value: Any) -> None:
        """A call takes the table's items. Copying and pickling reduce it, and TorchScript takes its values."""
        reference = weakref.ref(table)
        table[self._key] = value
        table.__reduce_ex__ = functools.partial(_reduce, reference)
        table.values = functools.partial(_values, reference)
        self._tables.append(reference)

    def remove(self) -> None:
        for reference in self._tables:
            if (table := reference()) is None:
                continue
            table.pop(self._key, None)
            if not _keys.intersection(table):
                vars(table).clear()
        _keys.discard(self._key)
