"""For tests that call the package in their own process, since PyTorch takes seconds to import."""

import importlib.util

import pytest

for needed in ("torch", "transformers"):
    if importlib.util.find_spec(needed) is None:
        pytest.skip(f"no {needed}", allow_module_level=True)

import torch  # noqa: E402
from torch import nn  # noqa: E402

import gpulog  # noqa: E402
import gpulog.torch  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"
NAN, INF = float("nan"), float("inf")


def llama(layers=4, **more):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 128, "num_attention_heads": 2} | more
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, use_cache=False, **sizes)).to(DEVICE).train()


def tokens(rows=2, length=16):
    return torch.randint(1, 128, (rows, length), device=DEVICE)


class Poison(nn.Module):
    """Multiplies by `forwards`, and its gradient by `backwards`."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x, factor):
            context.save_for_backward(factor)
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return gradient * context.saved_tensors[0], None

    def __init__(self):
        super().__init__()
        self.register_buffer("forwards", torch.ones((), device=DEVICE))
        self.register_buffer("backwards", torch.ones((), device=DEVICE))

    def forward(self, x):
        return self.Function.apply(x * self.forwards, self.backwards)


class Block(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.a, self.poison, self.b = nn.Linear(width, width), Poison(), nn.Linear(width, width)

    def forward(self, x):
        return x + self.b(self.poison(self.a(x)))


def blocks(count=3, width=8):
    torch.manual_seed(0)
    return nn.Sequential(*(Block(width) for _ in range(count))).to(DEVICE)


def rows(count=4, width=8):
    return torch.randn(count, width, device=DEVICE)


def train(model, x=None):
    """One step, with no update."""
    gpulog.step()
    model.zero_grad()
    model(rows() if x is None else x).square().mean().backward()


def figures_of(x):
    x = x.detach().double().flatten()
    small = x.abs()[x != 0]
    shares = {"zeros": (x == 0).sum(), "under_fp16": (small <= 2**-25).sum(), "under_fp8": (small <= 2**-10).sum()}
    whole = {"min": x.min(), "max": x.max(), "mean": x.mean(), "l2": x.norm()}
    figures = {name: value.item() for name, value in whole.items()}
    figures |= {name: count.item() / len(x) for name, count in shares.items()}
    return pytest.approx({"nan": 0, "inf": 0} | figures, rel=1e-5, abs=1e-7 * x.abs().max().item())
