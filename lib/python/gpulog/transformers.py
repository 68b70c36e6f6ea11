"""For Hugging Face's Trainer: Trainer(..., callbacks=[GpulogCallback()])."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback

from gpulog._training import Run, log_numbers
from gpulog.torch import Watcher, _backward


class GpulogCallback(TrainerCallback):  # type: ignore[misc]
    """Takes the options of gpulog.torch.watch."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._run: Run | None = None
        self.watcher: Watcher | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_run": None, "watcher": None}

    def _add_loss(self, losses: Any, scale: Any) -> None:
        """The Trainer shows callbacks a loss only when it waits for one, so it is taken from the backward pass."""
        if self._run is not None and losses[0].numel() == 1:
            self._run.add_loss(losses[0] if scale is None else losses[0].detach() / scale)

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self.on_train_end(args, state, control)  # It is not called after an exception.
        self._run = Run(model, state.global_step, self._options)
        self.watcher = self._run.watcher
        _backward.loss_listeners.append(self._add_loss)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run is not None:
            self._run.begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run is not None:
            self._run.end_step()
            if control.should_evaluate or control.should_save or control.should_training_stop:
                self._run.pause()

    on_epoch_end = on_step_end

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        # An evaluation's metrics have the prefix of its run time, which the caller may choose.
        timed = [name.removesuffix("runtime") for name in logs if name.endswith("_runtime") and name != "train_runtime"]
        prefixes = ("eval_", *timed)
        evaluated = {name.removeprefix("eval_"): value for name, value in logs.items() if name.startswith(prefixes)}
        log_numbers("eval" if evaluated else "trainer", evaluated or logs)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._run is not None:
            _backward.loss_listeners.remove(self._add_loss)
            self._run.end()
            self._run = None
