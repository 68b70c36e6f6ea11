// What writers that have no room ask of the host. The tick and the event ring share this.
#pragma once

#include "gpulog/device/platform.hpp"

namespace gpulog::detail {

/// The first two words of abi::Progress, or a copy of them.
struct ReaderState {
  u64 cursor;
  u64 patience;

  GPULOG_INLINE static ReaderState at(const void* words) {
    const Quarter seen = load(static_cast<const Quarter*>(words));
    return {seen.low, seen.high};
  }

  /// By the library. It holds only for this cursor, so the reader's first move ends it.
  [[nodiscard]] GPULOG_INLINE bool given_up() const {
    return static_cast<u32>(cursor & patience) == static_cast<u32>(patience >> 32);
  }
};

/// Lets the library know that its patience is being tried, and was `ago_ns` ago.
GPULOG_INLINE void mark_waiting(abi::Header* header, u32 ago_ns = 0) {
  u64* marks = reinterpret_cast<u64*>(header) + abi::kPageBytes / 8;
  store(marks + ((short_clock_ns() - ago_ns) >> abi::kWaitMarkShift) % abi::kWaitMarks, 1);
}

/// After so many sleeps, which take a second or so, a host thread stops waiting for another writer. It may be in a
/// signal handler that has interrupted that one.
inline constexpr u32 kMostHostTurns = 80;

/// `turn` counts the sleeps of one wait. A host thread sleeps ever longer, up to 12 ms, since the wake-ups of a few
/// hundred would otherwise take the cores from the reader that they wait for.
GPULOG_INLINE void sleep_for_reader(abi::Header* header, u32 gpu_ns, u32 turn) {
  if constexpr (kOnGpu) return pause(gpu_ns);
  const u32 sleep_ns = 12'000U << smaller(turn < 6 ? turn : 6 + (turn - 6) / 4, 10U);
  pause(sleep_ns);
  for (u32 ago_ns = 0; ago_ns < sleep_ns; ago_ns += 1U << abi::kWaitMarkShift) mark_waiting(header, ago_ns);
}

}  // namespace gpulog::detail
