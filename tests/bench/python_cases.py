"""What the calls cost in a PyTorch training step, beside the ways of doing it by hand. It needs a GPU.

PYTHONPATH=lib/python GPULOG_PREFIX=build build/bin/gpulog run --log-file /tmp/lines -- python THIS_FILE
"""

import statistics
import sys
import time

import torch

import gpulog


def report(what, values, unit):
    low, middle, high = statistics.quantiles(values)
    print(f"  {what:<60} {middle:>8.1f} {unit} (quartiles {low:.1f} and {high:.1f})", flush=True)


def microseconds(work, times):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(times):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / times * 1e6


def repeated(work, times):
    return [microseconds(work, times) for _ in range(9)]


model = torch.nn.Sequential(
    *(layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.GELU()))
).cuda()
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
batch = torch.randn(2048, 1024, device="cuda")
pinned = torch.zeros(16, pin_memory=True)


def train(watch=lambda loss: None):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    watch(loss)


def gradients():
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def by_hand(_):
    figures = [torch.stack([g.min(), g.max(), g.mean(), g.norm(), g.isnan().sum()]) for g in gradients().values()]
    return torch.stack(figures).tolist()


report("a training step", repeated(train, 30), "us")
if "--bare" in sys.argv:  # For `gpulog run --kernels`.
    sys.exit()
ways = {
    "loss.item()": lambda loss: loss.item(),
    "gpulog.log(loss=loss)": lambda loss: gpulog.log(loss=loss),
    "gpulog.step() and gpulog.log(loss=loss)": lambda loss: (gpulog.step(), gpulog.log(loss=loss)),
    "five figures of 16 gradients by hand": by_hand,
    "their norms alone, fused, with an asynchronous copy": lambda _: pinned.copy_(
        torch.stack(torch._foreach_norm(list(gradients().values()))), True
    ),
    "gpulog.watch of 16 gradients": lambda _: gpulog.watch(gradients()),
}
# The step's own time drifts by more than some of these add, so the ways take turns, each next to a bare run.
added = {name: [] for name in ways}
for turn in range(15):
    for name, way in ways.items():
        pair = [lambda way=way: train(way), train][:: 1 if turn % 2 else -1]
        first, second = (microseconds(work, 10) for work in pair)
        added[name].append(first - second if turn % 2 else second - first)
for name, differences in added.items():
    report(f"{name} adds", differences, "us")

scalar = torch.ones((), device="cuda")
report("the host's time for gpulog.log", repeated(lambda: gpulog.log(loss=scalar, lr=0.1), 500), "us")
report("the host's time for a message", repeated(lambda: gpulog.debug("epoch {epoch}", epoch=3), 500), "us")

large = torch.randn(2**30, device="cuda")
copy = torch.empty_like(large)
report(
    "a copy, counting both ways", [2e-3 * large.nbytes / us for us in repeated(lambda: copy.copy_(large), 5)], "GB/s"
)
types = (torch.float32, torch.bfloat16, torch.float64, torch.float8_e4m3fn, torch.int32)
views = {str(dtype): large.to(dtype) for dtype in types} | {
    "torch.int8": large.view(torch.int8),
    "rows of a wider matrix": large.view(-1, 4096)[:, :4000],
    "such rows, not aligned": large[: 4097 * 250_000].view(-1, 4097)[:, :4000],
}
for name, view in views.items():
    times = repeated(lambda view=view: gpulog.watch("x", view), 5)
    report(f"gpulog.watch reads {name} at", [1e-3 * view.nbytes / us for us in times], "GB/s")
assert gpulog.flush()
