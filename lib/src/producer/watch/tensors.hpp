// Prepares tensors for a launch, or reads them on the host.
#pragma once

#include <span>

#include "producer/gpu/gpu.hpp"
#include "producer/watch/statistics.hpp"

namespace gpulog {

/// Nothing that is worked out depends on the order of the elements, so any dense layout becomes one run of memory.
/// Throws std::invalid_argument.
detail::Tensor simplified(const gpulog_tensor& given);

/// Shares about `budget` blocks out by the tensors' sizes, from `first` on. Returns where they end.
u32 assign_blocks(std::span<detail::Tensor* const> tensors, u32 first, u32 budget);

/// As many as the GPU runs at once. A third as many again still fit a launch.
inline u32 resident_blocks(const Gpu& gpu) {
  return std::min(4 * gpu.multiprocessors(), detail::kMaxWatchBlocks * 2 / 3);
}

detail::Partial measure_on_host(const detail::Tensor& tensor, float scale);
detail::Extremes extremes_on_host(const detail::Tensor& tensor);

/// For the writers of `gpu`, or with null of the host.
detail::FigureSites figure_sites(abi::SiteKind kind, const char* group, const char* name, const abi::Handle& handle,
                                 Gpu* gpu);

}  // namespace gpulog
