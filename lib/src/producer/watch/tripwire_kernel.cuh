// One check of a tripwire on the GPU. All blocks read the tensors, and the last to finish judges them.
#pragma once

#include "judge.hpp"
#include "scan.cuh"

namespace gpulog::detail {

/// Raises `extremes`, in shared memory, to those of a block's share. All its threads call it.
__device__ inline void find_extremes(const Tensor& tensor, u32 block, u32 blocks, Extremes& extremes) {
  Extremes own{};
  visit_float(tensor.type, [&](auto zero) {
    using T = decltype(zero);
    auto finder = finder_for(value_of(zero));
    const auto add = [&finder](T item) { finder.add(value_of(item)); };
    const auto add_tile = [&add](const Vector<T>(&vectors)[kLoadsInFlight]) {
#pragma unroll
      for (const Vector<T>& vector : vectors) {
#pragma unroll
        for (const T item : vector.items) add(item);
      }
      return true;
    };
    scan<T>(tensor, block, blocks, add_tile, add);
    own = finder.result();
  });
  for (u32 distance = 16; distance != 0; distance /= 2) {
    own = {larger(own.positive, from_lane(~0U, own.positive, lane() ^ distance)),
           larger(own.negative, from_lane(~0U, own.negative, lane() ^ distance))};
  }
  if (lane() == 0) {
    atomicMax(&extremes.positive, own.positive);
    atomicMax(&extremes.negative, own.negative);
  }
  __syncthreads();
}

__device__ __forceinline__ void read_share(const TripwireLaunch& launch) {
  __shared__ Extremes extremes;
  // A lane asks each probe, since a loop would wait for one miss of the constant cache after another.
  const Tensor& asked = launch.probes[min(lane(), kMaxProbes - 1)].tensor;
  const u32 owners = ballot(~0U, lane() < launch.count && blockIdx.x - asked.first_block < asked.blocks);
  if (owners == 0) return;
  const u32 own = first_of(owners);
  const Probe& probe = launch.probes[own];
  if (threadIdx.x == 0) extremes = {};
  Schedule schedule = launch.memory->state.schedule;
  launch.open(schedule);
  const bool measures = __syncthreads_and(probe.is_measured(schedule)) != 0;
  if (measures) {
    measure_share<true>(probe.tensor, launch.scale_of(probe), *launch.space);
  } else if (threadIdx.x == 0) {
    launch.space->partials[blockIdx.x] = {};
  }
  if (!measures && probe.is_lazy) return;
  find_extremes(probe.tensor, blockIdx.x - probe.tensor.first_block, probe.tensor.blocks, extremes);
  if (threadIdx.x != 0) return;
  raise_to(&launch.space->extremes[own].positive, extremes.positive);
  raise_to(&launch.space->extremes[own].negative, extremes.negative);
}

/// Apart, so that its registers and its stack are not those of the loops that read.
__device__ __noinline__ inline void judge(const TripwireLaunch& launch, TripwireState& state,
                                          const Readings& readings) {
  Judge{launch, state}.judge(readings);
}

__device__ __forceinline__ void trip(const TripwireLaunch& launch) {
  read_share(launch);
  if (!is_last_block(*launch.space)) return;

  constexpr u32 kWords = sizeof(TripwireState) / sizeof(u64);
  static_assert(kWords <= kWatchThreads);
  __shared__ u64 state_words[kWords];
  __shared__ alignas(Readings) char memory[sizeof(Readings)];
  auto& state = *reinterpret_cast<TripwireState*>(state_words);
  auto& readings = *reinterpret_cast<Readings*>(memory);
  auto* kept_words = reinterpret_cast<u64*>(&launch.memory->state);
  const u32 index = threadIdx.x;
  if (index < launch.count) {
    readings.extremes[index] = launch.space->extremes[index];
    launch.space->extremes[index] = {};
    readings.is_read[index] = !launch.probes[index].is_lazy;
    readings.is_measured[index] = false;
  }
  if (index == kWatchThreads - 1) {  // Checks on other streams share the state.
    while (exchange(&launch.memory->lock, 1) != 0) pause(100);
    fence();
  }
  __syncthreads();
  if (index < kWords) state_words[index] = load(kept_words + index);
  Schedule schedule = launch.memory->state.schedule;
  launch.open(schedule);

  const bool measures = schedule.measures_outputs || schedule.measures_gradients;
  for (u32 each = threadIdx.x / 32; measures && each < launch.count; each += kWatchThreads / 32) {
    const Probe& probe = launch.probes[each];
    if (!probe.is_measured(schedule)) continue;
    const Partial whole = gather_shares(probe.tensor, *launch.space);
    // Another stream may have moved the schedule on while some blocks had yet to start.
    if (lane() != 0 || whole.count() != probe.tensor.count) continue;
    readings.figures[each] = whole;
    readings.is_read[each] = readings.is_measured[each] = true;
  }
  __syncthreads();
  if (__syncthreads_or(index < launch.count &&
                       is_tripped_by(launch.probes[index], readings.extremes[index], state.pass)) != 0) {
    for (u32 each = 0; each < launch.count; ++each) {
      if (!readings.is_read[each]) find_extremes(launch.probes[each].tensor, 0, 1, readings.extremes[each]);
    }
    __syncthreads();
    if (index < launch.count) readings.is_read[index] = true;
    __syncthreads();
  }
  if (index == 0) judge(launch, state, readings);
  __syncthreads();
  if (index < kWords) kept_words[index] = state_words[index];
  __syncthreads();
  if (index != 0) return;
  fence();
  exchange(&launch.memory->lock, 0);
}

}  // namespace gpulog::detail
