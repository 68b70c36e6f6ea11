"""Run by test_processes.py under torchrun. Each rank prints the norms of the gradients that it should have logged."""

import json
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed import fsdp
from torch.distributed.tensor import parallel
from torch.utils.checkpoint import checkpoint

import gpulog
import gpulog.torch

distributed.init_process_group("gloo")
mesh = distributed.device_mesh.init_device_mesh("cpu", (2,))
rank = distributed.get_rank()


class Block(nn.Sequential):
    is_checkpointed = False

    def __init__(self):
        super().__init__(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=True) if self.is_checkpointed else super().forward(x)


def replicate(model):
    model[1].is_checkpointed = True
    return nn.parallel.DistributedDataParallel(model)


def shard(model):
    for module in (*model, model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def split(model):
    for block in model:
        plan = {"0": parallel.ColwiseParallel(use_local_output=False), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh, plan)
    return model


def flatten(model, **options):
    policy = fsdp.wrap.ModuleWrapPolicy([Block])
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=torch.device("cpu"), **options)


WAYS = {
    "ddp": replicate,
    "fsdp2": shard,
    "tp": split,
    "fsdp1": flatten,
    "orig": lambda model: flatten(model, use_orig_params=True),
}
expected = {}
for name, way in WAYS.items():
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block())
    watcher = gpulog.torch.watch(model, name=name)
    run = way(model)
    gpulog.step()
    run(torch.full((4, 8), 1.0 + (name != "tp") * rank)).square().sum().backward()
    gradients = [getattr(each.grad, "_local_tensor", each.grad) for each in run.parameters() if each.grad is not None]
    expected[name] = sorted(each.norm().item() for each in gradients if each.numel())
    gpulog.step()
    run(torch.full((4, 8), float("nan") if rank == 1 else 1.0)).sum().backward()
    watcher.remove()

gpulog.log(total=collectives.all_reduce(torch.tensor(2.0 + rank), "sum", mesh))
Path(f"expected{rank}.json").write_text(json.dumps(expected))
distributed.barrier()
gpulog._sessions._exit_worker(0)  # One of gloo's threads sometimes aborts an interpreter that shuts down.
