"""Finds where a PyTorch model's numbers first go wrong. See docs/pytorch.md."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from gpulog import _sessions, _versions

_versions.require("torch")

from gpulog.torch import _backward, _compiled, _hooks, _places, _tensors  # noqa: E402

__all__ = ["FirstBad", "Watcher", "watch"]

# By tripwire::Part, with the direction.
_PARTS = {
    0: ("output", "forward"),
    1: ("input", "forward"),
    2: ("value", "forward"),
    3: ("gradient", "backward"),
    4: ("input gradient", "backward"),
    6: ("value", "update"),
}


@dataclasses.dataclass(frozen=True)
class FirstBad:
    """What the first error line said. It is false while no value has been bad."""

    last_step: int | None = None
    is_bad_now: bool = False
    step: int | None = None
    module: str | None = None
    direction: str | None = None
    value: str | None = None
    part: str | None = None
    tensor: str | None = None
    before: tuple[tuple[str, float], ...] = ()

    def __bool__(self) -> bool:
        return self.module is not None


class Watcher:
    """What `watch` returns. The model stays watched whether or not this is kept."""

    def __init__(
        self, model: Any, tree: _places.Tree, settings: _places.Settings, activations: bool, layers: bool
    ) -> None:
        self._names = [place.name.decode() for place in settings.places]
        self._native = _tensors.native().Watch(_tensors, settings)
        self._last: FirstBad | None = None
        if activations:
            _compiled.make_graphs_see_hooks(model)
        self._hooks = _hooks.Hooks(self._native, tree.modules if activations else [], layers)
        self._removal = weakref.finalize(model, self._remove)
        self._removal.atexit = False
        _sessions.state.step_listeners.append(self._native.turn_to)
        _backward.follow(self._native)
        _watchers.add(self)

    def first_bad(self, *, wait: bool = False) -> FirstBad:
        """The first bad value in what the GPU has done. `wait` checks the parameters too, and waits for all."""
        if self._last is not None:
            return self._last
        if wait:
            self.end_pass()
            self._native.check_parameters()
            self._wait()
        verdicts = self._native.read()
        steps = [last_step for _, last_step, _, _ in verdicts if last_step is not None]
        state = FirstBad(max(steps, default=None), any(is_bad for _, _, is_bad, _ in verdicts))
        findings = [finding for *_, finding in verdicts if finding is not None]
        if not findings:
            return state
        step, _, module, tensor, part, is_nan, before = min(findings, key=lambda each: (each[0] or 0, each[1]))
        return dataclasses.replace(
            state,
            step=step,
            module=self._names[module],
            direction=_PARTS[part][1],
            value="NaN" if is_nan else "Inf",
            part=_PARTS[part][0],
            tensor=self._names[tensor],
            before=tuple((self._names[place], magnitude) for place, magnitude in before),
        )

    def end_pass(self) -> None:
        """For evaluation that calls only parts of the model: what has run so far was one batch."""
        self._native.turn_to(_sessions.state.steps)

    def remove(self) -> None:
        """Waits for the checks that are queued, and stops. `first_bad` keeps its answer."""
        if self._removal.alive:
            self.end_pass()
            self._wait()
            self._last = self.first_bad()
            self._removal()

    def _wait(self) -> None:
        for device, *_ in self._native.read():
            if device >= 0:
                torch.cuda.synchronize(device)

    def _remove(self) -> None:
        self._hooks.remove()
        _sessions.state.step_listeners.remove(self._native.turn_to)
        _backward.unfollow(self._native)
        _watchers.discard(self)
        if self._last is not None:  # Otherwise the model has gone, and its last checks may still have to write.
            self._native.close()


_watchers: set[Watcher] = set()


@atexit.register
def _end_passes() -> None:
    """A job that a NaN has ended in the middle of one may still be owed its line."""
    for watcher in list(_watchers):
        with contextlib.suppress(RuntimeError):  # CUDA has failed, or this is a forked child.
            watcher.end_pass()


def watch(
    model: Any,
    *,
    every: int | None = None,
    include: str | Iterable[str] = "*",
    exclude: str | Iterable[str] = (),
    activations: bool = True,
    gradients: bool = True,
    weights: bool = False,
    layers: bool = False,
    name: str | None = None,
) -> Watcher:
    """Checks each step for NaN and Inf, and writes one error line that says where the first arose.

    Figures of each output and gradient are taken every 100 steps, or `every` so many; zero means never. `include` and
    `exclude` are patterns for the names of modules. `layers` checks each layer within blocks too, even where that
    costs time.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"gpulog: watch takes a torch.nn.Module, not a {type(model).__name__}")
    if every is not None and not (isinstance(every, int) and 0 <= every < 2**31):
        raise ValueError(f"gpulog: every is {every!r}, expected a number of steps, or 0 for no figures")
    model = getattr(model, "_orig_mod", model)
    if name is None and _watchers:  # Or its series would be those of the first.
        taken = {watcher._names[0] for watcher in _watchers}
        name = next(each for n in range(2, len(taken) + 3) if (each := f"{type(model).__name__}{n}") not in taken)
    tree = _places.Tree(model, name, include, exclude)
    settings = _places.Settings(
        places=tree.places,
        loss_place=tree.loss_place,
        parameters=tree.parameters,
        every=100 if every is None else every,
        limits_lines=every is None,
        gradients=bool(gradients),
        weights=bool(weights),
        step=_sessions.state.steps,
        session_of=_tensors.session_of,
    )
    return Watcher(model, tree, settings, activations, bool(layers))
