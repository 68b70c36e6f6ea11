"""A model's modules and parameters, numbered as the tripwire wants them."""

from __future__ import annotations

import collections
import enum
import fnmatch
import re
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from gpulog._library import encode

_NO_PLACE = 2**32 - 1
_MOST_NAME_BYTES = 200
_MOST_FIGURES = 512  # Names in each group.
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)
_WRAPPERS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


class Role(enum.IntEnum):  # As in native/watch.hpp.
    LEAF = 0
    PARENT = 1
    BLOCK = 2
    ROOT = 3
    INNER_PARENT = 4  # These two are within a block.
    INNER_LEAF = 5


class Place(NamedTuple):
    name: bytes
    parent: int
    end: int
    summed_in: int


class Watched(NamedTuple):
    module: Any
    place: int
    role: Role


class Parameters(NamedTuple):
    place: int  # Their module's.
    module: Callable[[], Any]
    places: dict[str, int | None]


class Settings(NamedTuple):
    places: list[Place]
    loss_place: int
    parameters: list[Parameters]
    every: int
    limits_lines: bool
    gradients: bool
    weights: bool
    step: int
    session_of: Callable[[int], int]


class _Patterns:
    def __init__(self, option: str, patterns: str | Iterable[str]) -> None:
        listed = [patterns] if isinstance(patterns, str) else patterns
        self._option = option
        self._matchers = {pattern: re.compile(fnmatch.translate(pattern)).match for pattern in listed}
        self._unmatched = set(self._matchers)

    def match(self, name: str) -> bool:
        matched = [pattern for pattern, matcher in self._matchers.items() if matcher(name)]
        self._unmatched.difference_update(matched)
        return bool(matched)

    def check(self) -> None:
        if self._unmatched:
            raise ValueError(f"gpulog: {self._option} has {min(self._unmatched)!r}, which matches no name in the model")


def _shortened(name: str) -> bytes:
    whole = encode(name.replace("\n", " "))
    return (
        whole
        if len(whole) <= _MOST_NAME_BYTES
        else encode("..." + whole[3 - _MOST_NAME_BYTES :].decode(errors="ignore"))
    )


def _children(module: Any) -> list[tuple[str, Any]]:
    return [(name, child) for name, child in module._modules.items() if child is not None]


def _is_called(module: Any) -> bool:
    return type(module) not in (torch.nn.ModuleList, torch.nn.ModuleDict)


def _reference_to(module: Any) -> Callable[[], Any]:
    if isinstance(module._parameters, dict):
        return weakref.ref(module)
    scripted = types.SimpleNamespace(_parameters=dict(module._parameters.items()))
    return lambda: scripted


def _is_block(module: Any, parent: Any) -> bool:
    """One of a list of modules, with layers in it."""
    children = _children(module)
    is_a_list_too = isinstance(module, _CONTAINERS) and any(_children(child) for _, child in children)
    return isinstance(parent, _CONTAINERS) and bool(children) and _is_called(module) and not is_a_list_too


class Tree:
    def __init__(
        self, model: Any, name: str | None, include: str | Iterable[str], exclude: str | Iterable[str]
    ) -> None:
        self.modules: list[Watched] = []
        self.parameters: list[Parameters] = []
        self._prefix = f"{name}." if name else ""
        self._include, self._exclude = _Patterns("include", include), _Patterns("exclude", exclude)
        self._rows: list[list[Any]] = [[name or type(model).__name__, 0, 0, 0]]  # Name, parent, end and depth.
        self._seen = {id(model): 0}
        self._lists: set[int] = set()  # They run no code, and so are never to blame.
        self.loss_place = self._add("loss", 0)
        self._walk(model, "", 0, Role.ROOT, False, False, False)
        self._include.check()
        self._exclude.check()
        summed_in = self._choose_figures()
        self.places = [
            Place(_shortened(name), self._called_around(parent), end, summed_in.get(place, _NO_PLACE))
            for place, (name, parent, end, _) in enumerate(self._rows)
        ]

    def _called_around(self, place: int) -> int:
        return self._called_around(self._rows[place][1]) if place and place in self._lists else place

    def _share(self, shared: int, owner: int) -> None:
        """A module with several owners lies in the one around them all."""
        while owner >= shared and owner:
            owner = self._rows[owner][1]
        self._rows[shared][1] = min(owner, self._rows[shared][1])

    def _add(self, path: str, parent: int) -> int:
        self._rows.append([self._prefix + path, parent, len(self._rows) + 1, self._rows[parent][3] + 1])
        return len(self._rows) - 1

    def _walk(
        self, module: Any, path: str, place: int, role: Role, in_block: bool, included: bool, excluded: bool
    ) -> None:
        included, excluded = self._include.match(path) or included, self._exclude.match(path) or excluded
        is_watched = included and not excluded
        is_wrapped = bool(self.modules) and self.modules[-1].place == place  # Its wrapper's output is its own.
        passes_on = type(module) is torch.nn.Sequential and role == Role.PARENT  # Its last child's output.
        if (
            is_watched
            and not is_wrapped
            and not passes_on
            and _is_called(module)
            and not isinstance(module, torch.jit.ScriptModule)
        ):
            self.modules.append(Watched(module, place, role))
        if not _is_called(module):
            self._lists.add(place)
        dot = f"{path}." if path else ""

        places: dict[str, int | None] = {}
        for name, parameter in module._parameters.items():
            is_in, is_out = self._include.match(dot + name) or included, self._exclude.match(dot + name) or excluded
            places[name] = self._add(dot + name, place) if is_in and not is_out and parameter is not None else None
        if is_watched or any(places.values()):
            self.parameters.append(Parameters(place, _reference_to(module), places))

        in_block = in_block or (role == Role.BLOCK and bool(self.modules) and self.modules[-1].place == place)
        parent, leaf = (Role.INNER_PARENT, Role.INNER_LEAF) if in_block else (Role.PARENT, Role.LEAF)
        for name, child in _children(module):
            if id(child) in self._seen:
                self._share(self._seen[id(child)], place)
            else:
                is_block = not in_block and _is_block(child, module)
                its_role = Role.BLOCK if is_block else parent if _children(child) else leaf
                its_path = path if name in _WRAPPERS else dot + name
                its_place = place if name in _WRAPPERS else self._add(its_path, place)
                self._seen[id(child)] = its_place
                self._walk(child, its_path, its_place, its_role, in_block, included, excluded)
        self._rows[place][2] = len(self._rows)

    def _choose_figures(self) -> dict[int, int]:
        """In a large model only the outer modules get figures, and parameters are summed in the modules around them."""
        by_depth = collections.Counter(self._rows[each.place][3] for each in self.modules)
        depth = 0
        while (
            by_depth
            and depth < max(by_depth)
            and sum(n for at, n in by_depth.items() if at <= depth + 1) <= _MOST_FIGURES
        ):
            depth += 1
        chosen = {each.place: each.place for each in self.modules if self._rows[each.place][3] <= depth}

        sums = {place: place for *_, places in self.parameters for place in places.values() if place is not None}
        while len(set(sums.values())) > _MOST_FIGURES:
            deepest = max(self._rows[name][3] for name in sums.values())
            sums = {
                place: self._rows[name][1] if self._rows[name][3] == deepest else name for place, name in sums.items()
            }
        return {**chosen, **sums}
