"""What watching a PyTorch training step costs, beside the ways of doing it by hand. It needs a GPU.

PYTHONPATH=lib/python GPULOG_PREFIX=build build/bin/gpulog run --log-file /tmp/lines -- python THIS_FILE
"""

import statistics
import sys
import time

import torch

import gpulog
import gpulog.torch


def report(what, value, unit):
    print(f"  {what:<66} {value:>10.1f} {unit}", flush=True)


def microseconds(work, times):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(times):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / times * 1e6


def median(work, times=50):
    return statistics.median(microseconds(work, times) for _ in range(7))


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


def added(watch):
    """Each run sits next to a bare one, since the step's own time drifts by more than some of these add."""
    return statistics.median(microseconds(lambda: train(watch), 30) - microseconds(train, 30) for _ in range(9))


report("a training step", median(train), "us")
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
for name, way in ways.items():
    report(f"{name} adds", added(way), "us")
bare = median(train)
gpulog.torch.watch(model)
report("gpulog.torch.watch, of 16 activations and 16 gradients, adds", median(train) - bare, "us")

scalar = torch.ones((), device="cuda")
report("the host's time for gpulog.log", median(lambda: gpulog.log(loss=scalar, lr=0.1), 500), "us")
report("the host's time for a message", median(lambda: gpulog.debug("epoch {epoch}", epoch=3), 500), "us")

large = torch.randn(2**30, device="cuda")
copy = torch.empty_like(large)
report(
    "a device-to-device copy, counting both ways", 2 * large.nbytes / median(lambda: copy.copy_(large), 5) / 1e3, "GB/s"
)
views = {
    str(dtype): large.to(dtype) for dtype in (torch.float32, torch.bfloat16, torch.float64, torch.int32, torch.int8)
}
for name, view in (views | {"rows of a wider matrix": large.view(-1, 4096)[:, :4000]}).items():
    report(
        f"gpulog.watch reads {name} at",
        view.nbytes / median(lambda view=view: gpulog.watch("x", view), 5) / 1e3,
        "GB/s",
    )
assert gpulog.flush()
