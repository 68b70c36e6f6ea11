"""Hugging Face's Trainer and Lightning."""

import pytest

from support.in_process import DEVICE, blocks, gpulog, llama, tokens, torch


def steps_and_losses(log):
    return {line["step"] + log.steps_before: line["fields"]["loss"] for line in log.lines(record="train")}


def test_a_trainer_gets_its_steps_its_loss_and_its_evaluation_and_resumes(log, tmp_path):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    from gpulog.transformers import GpulogCallback

    paused = {}

    class Spy(TrainerCallback):
        def on_save(self, *_, **__):
            paused["saving"] = bool(gpulog._sessions.state.pauses)

        def on_optimizer_step(self, *_, **__):
            paused["training"] = bool(gpulog._sessions.state.pauses)

    def fit(steps, **options):
        data = [{"input_ids": x, "labels": x} for x in tokens(32).cpu()]
        arguments = TrainingArguments(
            tmp_path,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            max_steps=steps,
            eval_strategy="steps",
            eval_steps=3,
            save_steps=4,
            logging_steps=1,
            report_to=[],
            disable_tqdm=True,
            use_cpu=DEVICE == "cpu",
        )
        trainer = Trainer(
            llama(1), arguments, train_dataset=data, eval_dataset=data[:4], callbacks=[GpulogCallback(), Spy()]
        )
        trainer.train(**options)
        return trainer.state.log_history

    fit(4)
    history = fit(6, resume_from_checkpoint=True)
    assert steps_and_losses(log) == pytest.approx(
        {each["step"]: each["loss"] for each in history if "loss" in each}, rel=1e-4
    )
    evaluated = {line["step"] + log.steps_before: line["fields"]["loss"] for line in log.lines(record="eval")}
    assert evaluated == {each["step"]: each["eval_loss"] for each in history if "eval_loss" in each}
    assert paused == {"saving": True, "training": False} and not gpulog._sessions.state.pauses
    assert "lm_head" in log.figures("eval") and "lm_head" in log.figures("activation")
    assert {line["level"] for line in log.lines()} == {"info"}


def test_lightning_gets_its_steps_its_loss_and_its_validation_and_resumes(log, tmp_path):
    lightning = pytest.importorskip("lightning")
    from gpulog.lightning import GpulogCallback

    losses = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = blocks(1)

        def training_step(self, batch):
            losses.append(self.net(batch).square().mean())
            self.log("not evaluated", 1.0)
            return losses[-1]

        def validation_step(self, batch):
            self.log("score", 0.5)
            self.net(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(epochs, **options):
        data = torch.utils.data.DataLoader(torch.randn(12, 8), 2)
        trainer = lightning.Trainer(
            default_root_dir=tmp_path,
            max_epochs=epochs,
            accumulate_grad_batches=2,
            logger=False,
            enable_progress_bar=False,
            callbacks=[GpulogCallback()],
        )
        trainer.fit(Module(), data, data, **options)
        return trainer.checkpoint_callback.best_model_path

    fit(2, ckpt_path=fit(1))
    means = torch.stack(losses).view(6, 2).mean(1).tolist()
    assert steps_and_losses(log) == pytest.approx(dict(enumerate(means, 1)))
    assert [(line["step"] + log.steps_before, line["fields"]) for line in log.lines(record="eval")] == [
        (3, {"score": 0.5}),
        (6, {"score": 0.5}),
    ]
    assert "net.0.a" in log.figures("eval") and not gpulog._sessions.state.pauses
