// Timed launches that choose their own shape. For nvcc only.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <type_traits>

#include "gpulog/host/timing.hpp"

namespace gpulog {

/// The calling thread's index in a one-dimensional grid of any size.
__device__ inline std::size_t item_index() { return blockIdx.x * std::size_t{blockDim.x} + threadIdx.x; }

/// Launches `kernel(arguments...)` with at least `n` threads, in blocks of the size that gives the best occupancy.
/// The kernel must ignore threads whose item_index() is `n` or more. For no items it launches nothing.
template <class... Parameters, class... Arguments>
cudaError_t parallel_for(const char* name, std::size_t n, cudaStream_t stream, void (*kernel)(Parameters...),
                         Arguments&&... arguments) {
  if (n == 0) return cudaSuccess;
  int full_grid = 0;
  int block = 0;
  // Blocks above 256 threads reach the same occupancy, and leave more of the GPU idle at a grid's end.
  if (const cudaError_t error = cudaOccupancyMaxPotentialBlockSize(&full_grid, &block, kernel, 0, 256)) return error;
  const std::size_t blocks = (n - 1) / static_cast<std::size_t>(block) + 1;
  if (blocks > 0x7fffffff) return cudaErrorInvalidConfiguration;
  const cudaLaunchConfig_t launch{
      dim3{static_cast<unsigned>(blocks)}, dim3{static_cast<unsigned>(block)}, 0, stream, nullptr, 0};
  const Timer timer{name, stream};
  return cudaLaunchKernelEx(&launch, kernel, std::forward<Arguments>(arguments)...);
}

namespace detail {

template <class Functor>
__global__ void for_each_item(std::size_t n, Functor functor) {
  if (item_index() < n) functor(item_index());
}

}  // namespace detail

/// Calls `functor(i)` on the GPU for each `i` below `n`.
template <class Functor, class = std::enable_if_t<std::is_class_v<Functor>>>
cudaError_t parallel_for(const char* name, std::size_t n, cudaStream_t stream, const Functor& functor) {
  return parallel_for(name, n, stream, detail::for_each_item<Functor>, n, functor);
}

}  // namespace gpulog
