"""The kernel API in a CuPy RawKernel.

gpulog run -- python cupy_kernel.py
"""

import cupy

import gpulog

SOURCE = r"""
#include <gpulog/gpulog.hpp>

extern "C" __global__ void roots(float* x, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  GPULOG_GRID(info, "taking {n} roots", n);
  if (i >= n) return;
  GPULOG_CHECK(x[i] >= 0, "x[{i}] is {x}", i, x[i]);
  GPULOG_COUNT("large", x[i] > 500);
  x[i] = sqrtf(x[i]);
}
"""

roots = gpulog.bind(cupy.RawKernel(SOURCE, "roots", options=("-std=c++17", f"-I{gpulog.include_dir()}")))
x = cupy.arange(-2, 1022, dtype=cupy.float32)
roots((4,), (256,), (x, cupy.int32(x.size)))
gpulog.watch("roots", x)
