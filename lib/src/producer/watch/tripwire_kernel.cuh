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

__device__ __noinline__ inline void measure_floats(const Tensor& tensor, float scale, WatchSpace& space) {
  measure_share<true>(tensor, scale, space);
}

__device__ __forceinline__ void read_share(const TripwireLaunch& launch) {
  __shared__ Extremes extremes;
  // A lane asks each probe, since a loop would wait for one miss of the constant cache after another.
  const Tensor& asked = launch.probes[min(lane(), kMostProbes - 1)].tensor;
  const u32 owners = ballot(~0U, lane() < launch.count && blockIdx.x - asked.first_block < asked.blocks);
  if (owners == 0) return;
  const u32 own = first_of(owners);
  const Probe& probe = launch.probes[own];
  if (threadIdx.x == 0) extremes = {};
  __syncthreads();
  const auto measures = [&] {
    Schedule schedule = launch.memory->state.schedule;
    launch.open(schedule, load(launch.handle.step));
    return __syncthreads_and(probe.is_measured(schedule) ? 1 : 0) != 0;
  };
  if (probe.slot != kNoSlot && measures()) {
    measure_floats(probe.tensor, launch.scale_of(probe), *launch.space);
  } else {
    if (threadIdx.x == 0) launch.space->partials[blockIdx.x] = {};
    if (probe.is_lazy) return;
  }
  find_extremes(probe.tensor, blockIdx.x - probe.tensor.first_block, probe.tensor.blocks, extremes);
  if (threadIdx.x != 0) return;
  raise_to(&launch.space->extremes[own].positive, extremes.positive);
  raise_to(&launch.space->extremes[own].negative, extremes.negative);
}

/// A function that is not inlined finds a kernel's parameters in global memory, where threads fetch them side by side.
__device__ __noinline__ inline void copy_to_shared(const TripwireLaunch& launch, uint4* copy) {
  static_assert(sizeof launch <= kWatchThreads * sizeof(uint4));
  if (threadIdx.x < sizeof launch / sizeof(uint4))
    copy[threadIdx.x] = reinterpret_cast<const uint4*>(&launch)[threadIdx.x];
}

__device__ __noinline__ inline void judge(const TripwireLaunch& launch, TripwireState& state, const Readings& readings,
                                          u64 step) {
  Judge{launch, state, step}.judge(readings);
}

/// For the first bad value of a pass, one block reads what the others had left out.
__device__ __noinline__ inline void read_the_rest(const TripwireLaunch& launch, Readings& readings) {
  for (u32 each = 0; each < launch.count; ++each) {
    if (!readings.is_read[each]) find_extremes(launch.probes[each].tensor, 0, 1, readings.extremes[each]);
  }
  __syncthreads();
  if (threadIdx.x < launch.count) readings.is_read[threadIdx.x] = true;
  __syncthreads();
}

__device__ __forceinline__ void trip(const TripwireLaunch& given) {
  read_share(given);
  if (!is_last_block(*given.space)) return;

  constexpr u32 kWords = sizeof(TripwireState) / sizeof(u64);
  static_assert(kWords <= kWatchThreads);
  __shared__ alignas(TripwireLaunch) uint4 launch_words[sizeof given / sizeof(uint4)];
  __shared__ u64 state_words[kWords];
  __shared__ alignas(Readings) char memory[sizeof(Readings)];
  const auto& launch = *reinterpret_cast<const TripwireLaunch*>(launch_words);
  auto& state = *reinterpret_cast<TripwireState*>(state_words);
  auto& readings = *reinterpret_cast<Readings*>(memory);
  auto* kept_words = reinterpret_cast<u64*>(&given.memory->state);
  const u32 index = threadIdx.x;
  // Each warp has a part, so that they wait for memory side by side.
  __shared__ u64 step;
  if (index < given.count) {
    readings.extremes[index] = given.space->extremes[index];
    given.space->extremes[index] = {};
  } else if (index == 32) {
    step = load(given.handle.step);
  } else if (index == kWatchThreads - 1) {  // Checks on other streams share the state.
    while (exchange(&given.memory->lock, 1) != 0) pause(100);
    fence();
  }
  if (index * sizeof(uint4) < sizeof given - (kMostProbes - given.count) * sizeof(Probe))
    copy_to_shared(given, launch_words);
  __syncthreads();
  if (index < kWords) state_words[index] = load(kept_words + index);
  if (index < launch.count) {
    readings.is_read[index] = !launch.probes[index].is_lazy;
    readings.is_measured[index] = false;
  }
  __syncthreads();
  Schedule schedule = state.schedule;
  launch.open(schedule, step);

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
  const bool is_tripped =
      index < launch.count && is_tripped_by(launch, state, launch.probes[index], readings.extremes[index]);
  if (__syncthreads_or(is_tripped ? 1 : 0) != 0) read_the_rest(launch, readings);
  if (index == 0) judge(launch, state, readings, step);
  __syncthreads();
  if (index < kWords) kept_words[index] = state_words[index];
  __syncthreads();
  if (index != 0) return;
  fence();
  exchange(&launch.memory->lock, 0);
}

}  // namespace gpulog::detail
