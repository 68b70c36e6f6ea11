"""One record from each program of a Triton kernel.

The kernel stores its values in device memory, and gpulog's own kernel turns them into records right after it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from gpulog import _eager, _sessions, _sites, _versions
from gpulog._arrays import describe
from gpulog._library import Rows, lib, pack_sources

_versions.require("triton")


@triton.jit
def record(out, values):  # type: ignore[no-untyped-def]
    """Call at most once in each program, with a tuple of scalars of the types that `records` was given."""
    tl.static_assert(len(values) + 2 == len(out), "gpulog: give one value for each field")
    row = tl.program_id(2).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
    row = row * tl.num_programs(0) + tl.program_id(0)
    has_row = row < out[0]  # Not so if the launch has a larger grid than `records` was given.
    tl.store(out[1] + row, 1, has_row)
    for i in tl.static_range(len(values)):
        tl.static_assert(values[i].dtype == out[i + 2].dtype.element_ty, "gpulog: a value is not of its field's type")
        tl.store(out[i + 2] + row, values[i], has_row)


@contextlib.contextmanager
def records(text: str, grid: Sequence[int], /, **fields: Any) -> Iterator[tuple[Any, ...]]:
    """Gives the `out` argument for one launch with this grid. Each field is a name in `text` and a torch dtype.

    The records are written when the block ends, in stream order, with the program's id as their block.
    """
    if _sites.placeholders(text) != tuple(fields) or not 1 <= len(grid) <= 3:
        raise ValueError(f"gpulog: expected a grid of 1 to 3 numbers, and the fields of {text!r} in its order")
    wanted = torch.zeros(math.prod(grid), dtype=torch.uint8, device="cuda")
    columns = [torch.empty_like(wanted, dtype=dtype) for dtype in fields.values()]
    arrays = [describe(column) for column in columns]
    site = _sites.message_site(2, *_eager.caller(2), text, "".join(array.code for array in arrays))
    yield (len(wanted), wanted, *columns)
    session, stream = _sessions.place_of([describe(wanted)])
    sources = pack_sources([word for array in arrays for word in (array.data, 0)])
    rows = Rows((*grid, 1, 1)[:3], wanted.data_ptr())
    lib.gpulog_site_launch(session.handle, site, sources, len(arrays), rows, stream)
