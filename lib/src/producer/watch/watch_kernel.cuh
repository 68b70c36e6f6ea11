// gpulog_watch on the GPU: one pass over all tensors, after which the last block to finish writes the records.
#pragma once

#include "scan.cuh"
#include "watch_launch.hpp"

namespace gpulog::detail {

__device__ __forceinline__ void watch(const WatchLaunch& launch) {
  __shared__ alignas(Partial) char memory[sizeof(Partial) * kTensorsPerLaunch];
  auto* wholes = reinterpret_cast<Partial*>(memory);

  u32 own = 0;
  while (blockIdx.x >= u32{launch.tensors[own].first_block} + launch.tensors[own].blocks) ++own;
  measure_share<false>(launch.tensors[own], 1, *launch.space);
  if (!is_last_block(*launch.space)) return;

  for (u32 index = threadIdx.x / 32; index < launch.count; index += kWatchThreads / 32) {
    const Partial whole = gather_shares(launch.tensors[index], *launch.space);
    if (lane() == 0) wholes[index] = whole;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  const bool has_tensor = lane() < launch.count;
  if (has_tensor) write_figures(launch.handle, launch.sites[lane()], wholes[lane()]);
  const u32 with_nans = ballot(~0U, has_tensor && wholes[lane()].nans != 0);
  if (with_nans != 0 && lane() == first_of(with_nans)) report_nans(launch, lane(), wholes[lane()].nans);
}

}  // namespace gpulog::detail
