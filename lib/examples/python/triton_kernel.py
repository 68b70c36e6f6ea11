"""One record from each program of a Triton kernel.

gpulog run -- python triton_kernel.py
"""

import torch
import triton
import triton.language as tl

import gpulog.triton
from gpulog.triton import record


@triton.jit
def row_minimum(x, out, width: tl.constexpr):  # type: ignore[no-untyped-def]
    row = tl.load(x + tl.program_id(0) * width + tl.arange(0, width))
    record(out, (tl.argmin(row, 0) - width, tl.min(row, 0)))


x = -torch.arange(4 * 128, dtype=torch.float32, device="cuda").reshape(4, 128)
with gpulog.triton.records(
    "the minimum, at {column}, is {least}", (4,), column=torch.int32, least=torch.float32
) as out:
    row_minimum[(4,)](x, out, width=128)
