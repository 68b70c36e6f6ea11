"""What the callbacks for training frameworks share."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Mapping
from typing import Any

import gpulog
import gpulog.torch
from gpulog import _sessions, _sites

_watchers: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()  # With their options.


class Run:
    """The steps, the loss and the pauses of one call that trains."""

    def __init__(self, model: Any, steps_done: int, options: Mapping[str, Any]) -> None:
        _sessions.continue_from(steps_done)
        # It stays for evaluation after training. A model that has been compiled with it could not take a new one.
        earlier, earlier_options = _watchers.get(model, (None, None))
        if earlier is not None and earlier_options != options:
            earlier.remove()
        is_watched = earlier in gpulog.torch._watchers
        self.watcher: gpulog.torch.Watcher = earlier if is_watched else gpulog.torch.watch(model, **options)
        _watchers[model] = self.watcher, options
        self._loss: Any = None
        self._pauses = contextlib.ExitStack()

    def begin_step(self) -> None:
        self._pauses.close()
        gpulog.step()

    def add_loss(self, loss: Any) -> None:
        """A micro-batch's share."""
        self._loss = loss.detach() if self._loss is None else self._loss + loss.detach()

    def end_step(self) -> None:
        loss, self._loss = self._loss, None
        if loss is not None:
            gpulog.log(loss=loss, record="train")

    def pause(self) -> None:
        """Until the next step."""
        self._pauses.enter_context(gpulog.pause())

    def end(self) -> None:
        self._pauses.close()


def log_numbers(record: str, values: Mapping[str, Any]) -> None:
    gpulog.log({name: value for name, value in values.items() if _sites.is_number(value)}, record=record)
