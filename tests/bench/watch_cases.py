"""What gpulog.torch.watch adds to the training of real models. It needs a GPU, transformers and torchvision.

PYTHONPATH=lib/python GPULOG_PREFIX=build python tests/bench/watch_cases.py [CASE...]

Each way of running a case is a process of its own. They compile side by side, and then take turns at a few steps.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODES = {"eager": None, "compiled": "default", "graphs": "reduce-overhead"}
CASES = [f"{model}-{mode}" for model in ("llama", "resnet") for mode in MODES] + ["generate"]
WARM_UP, TURNS, STEPS_IN_TURN = 5, 10, 10  # So that one step in the hundred takes figures.
SLOW_WAYS = ("anomaly mode", "DebugUnderflowOverflow")  # These get one step in each turn.


class Turns:
    """In a worker: call `step` before each step, with the last loss."""

    def __init__(self, length, warm_up=WARM_UP):
        self.length, self.done, self.began = length, -warm_up, None
        self.total = warm_up + TURNS * length + 1

    def step(self, loss):
        import torch

        if self.done >= 0 and self.done % self.length == 0:
            torch.cuda.synchronize()
            seconds = (time.perf_counter() - (self.began or 0)) / self.length
            print("turn", json.dumps([seconds, torch.cuda.max_memory_allocated(), float(loss)]), flush=True)
            if self.done == 0:
                torch.cuda.reset_peak_memory_stats()
            sys.stdin.readline()
            self.began = time.perf_counter()
        self.done += 1


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 12, "num_attention_heads": 16}
    return LlamaForCausalLM(LlamaConfig(**sizes, use_cache=False, pad_token_id=0)).cuda()


def train_llama(mode, way, turns):
    import torch
    import transformers

    from gpulog.transformers import GpulogCallback

    class Trainer(transformers.Trainer):
        loss = 0

        def training_step(self, *arguments, **keywords):
            self.loss = super().training_step(*arguments, **keywords).clone()
            return self.loss

    class Timing(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            turns.step(trainer.loss)

    model = llama()
    if mode == "graphs":  # Gradients that add up must not lie in the graph's own memory.
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        torch.nn.Module.zero_grad = lambda self: torch._foreach_zero_([each.grad for each in self.parameters()])
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        bf16=True,
        max_steps=turns.total,
        torch_compile_mode=MODES[mode],
        debug="underflow_overflow" if way == "DebugUnderflowOverflow" else "",
        report_to=[],
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
    )
    data = [{"input_ids": x, "labels": x} for x in torch.randint(1, 512, (2048, 512))]
    trainer = Trainer(
        model, arguments, train_dataset=data, callbacks=[Timing()] + [GpulogCallback()] * (way == "gpulog")
    )
    trainer.train()


def train_resnet(mode, way, turns):
    import torch
    import torchvision

    import gpulog.torch

    model = torchvision.models.resnet50().to("cuda", memory_format=torch.channels_last)
    images = torch.randn(64, 3, 224, 224).to("cuda", memory_format=torch.channels_last)
    labels, loss = torch.randint(1000, (64,)).cuda(), 0
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)
    if way == "gpulog":
        gpulog.torch.watch(model)
    if way == "DebugUnderflowOverflow":
        from transformers.debug_utils import DebugUnderflowOverflow

        DebugUnderflowOverflow(model)
    run = model if mode == "eager" else torch.compile(model, mode=MODES[mode])
    for _ in range(turns.total):
        turns.step(loss)
        if way == "gpulog":
            gpulog.step()
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(run(images), labels)
        loss.backward()
        optimizer.step()
        loss = loss.detach()
        if way == "gpulog":
            gpulog.log(loss=loss)


def generate(way):
    import torch

    import gpulog.torch

    model, turns, last = llama().bfloat16().eval(), Turns(1, 1), 0
    prompt = torch.randint(1, 512, (1, 32), device="cuda")
    if way == "gpulog":
        gpulog.torch.watch(model)
    for _ in range(turns.total):
        turns.step(last)
        last = model.generate(prompt, max_new_tokens=32, min_new_tokens=32, do_sample=False, use_cache=True).sum()


def work(case, way):
    import torch

    torch.manual_seed(0)
    torch.autograd.set_detect_anomaly(way == "anomaly mode")
    if case == "generate":
        return generate(way)
    model, mode = case.split("-")
    turns = Turns(1, 1) if way in SLOW_WAYS else Turns(STEPS_IN_TURN)
    {"llama": train_llama, "resnet": train_resnet}[model](mode, way, turns)


def next_turn(worker):
    return json.loads(next(line for line in worker.stdout if line.startswith("turn "))[5:])


def volume(log, step_seconds):
    """MB of lines in an hour, from this run's lines: figures come every 100 steps, and at most 25 a second."""
    lines = [(len(text), json.loads(text)) for text in log.read_bytes().splitlines(keepends=True)]
    figures = [size for size, line in lines if "l2" in line.get("fields", {}) and line.get("step") == 101]
    losses = [size for size, line in lines if "loss" in line.get("fields", {})]
    per_second = min(len(figures) / 100 / step_seconds, 25) * statistics.mean(figures) + losses[-2] / step_seconds
    return per_second * 3600 / 1e6


def measure(case, workers, folder):
    turns = {way: [] for way in workers}
    for turn in range(TURNS):
        for way in list(workers)[:: 1 if turn % 2 else -1]:
            workers[way].stdin.write("\n")
            workers[way].stdin.flush()
            turns[way].append(next_turn(workers[way]))
    for worker in workers.values():
        worker.communicate()
    bare = turns.pop("bare")
    seconds = statistics.mean(each[0] for each in bare)
    print(f"{case}: {seconds * 1e3:.1f} ms, {bare[-1][1] >> 20} MiB, last result {bare[-1][2]:.6g}")
    for way, own in turns.items():
        low, middle, high = statistics.quantiles(a[0] / b[0] - 1 for a, b in zip(own, bare))
        mean = statistics.mean(each[0] for each in own)
        text = f"  {way}: {mean / seconds - 1:+.1%} in all; turns {middle:+.1%} ({low:+.1%} to {high:+.1%})"
        text += f"; memory {own[-1][1] / bare[-1][1] - 1:+.1%}"
        if way == "gpulog":
            text += f"; last result {own[-1][2]:.6g}"
            text += "" if case == "generate" else f"; {volume(folder / f'{case}.jsonl', mean):.0f} MB of lines an hour"
        print(text, flush=True)


def main(cases, folder):
    def start(case, way):
        launcher = [
            Path(os.environ["GPULOG_PREFIX"], "bin/gpulog"),
            "run",
            "--log-file",
            folder / f"{case}.jsonl",
            "--",
        ]
        command = [*launcher * (way == "gpulog"), sys.executable, __file__, "--work", case, way]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    ways = {case: ("bare", "gpulog", *SLOW_WAYS * case.endswith("eager")) for case in cases}
    workers = {case: {way: start(case, way) for way in ways[case]} for case in cases}
    for worker in (worker for of_case in workers.values() for worker in of_case.values()):
        next_turn(worker)
    for case in cases:
        measure(case, workers[case], folder)


if sys.argv[1:2] == ["--work"]:
    work(*sys.argv[2:])
else:
    with tempfile.TemporaryDirectory() as scratch:
        for group in [sys.argv[1:]] if sys.argv[1:] else [CASES[0:3], CASES[3:]]:  # All at once would not fit the GPU.
            main(group, Path(scratch))
