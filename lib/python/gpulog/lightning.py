"""For Lightning: Trainer(callbacks=[GpulogCallback()])."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from gpulog._training import Run, log_numbers
from gpulog.torch import Watcher

# It is published under two names, and a Trainer takes callbacks of its own alone.
_is_standalone = "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules
_Callback: Any = importlib.import_module("pytorch_lightning" if _is_standalone else "lightning.pytorch").Callback


class GpulogCallback(_Callback):  # type: ignore[misc]
    """Takes the options of gpulog.torch.watch."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._run: Run | None = None
        self._steps_done: int | None = None  # When the present step began.
        self.watcher: Watcher | None = None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        # As its loggers count. With two optimizers, global_step grows by two in each.
        self._run, self._steps_done = (
            Run(module, trainer.fit_loop.epoch_loop._batches_that_stepped, self._options),
            None,
        )
        self.watcher = self._run.watcher

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        if self._run is not None and self._steps_done != trainer.global_step:
            self._steps_done = trainer.global_step
            self._run.begin_step()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        if self._run is not None:
            loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
            if loss is not None:
                self._run.add_loss(loss)
            if self._steps_done != trainer.global_step:
                self._run.end_step()

    def on_validation_start(self, *_: Any) -> None:
        if self._run is not None:
            self._run.pause()

    on_save_checkpoint = on_validation_start

    def on_validation_batch_end(self, *_: Any) -> None:
        if self.watcher is not None:
            self.watcher.end_pass()

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            log_numbers("eval", trainer._results.metrics(on_step=False)["callback"])

    on_test_end = on_validation_end

    def on_train_end(self, *_: Any) -> None:
        if self._run is not None:
            self._run.end()
            self._run = None

    on_exception = on_train_end

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_run": None, "watcher": None}
