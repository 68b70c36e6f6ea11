// What a reader learns of GPULOG_WAIT and GPULOG_SPAN scopes, which the writers keep in tables in their own memory.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

/// 64 warps for each of 192 multiprocessors, so every resident warp has a place. Host threads go by their id.
inline constexpr u32 kWarpPlaces = 192 * 64;
inline constexpr u32 kMaxWaitBytes = 32;

/// A warp or a host thread that has stayed in a wait. The library lists these in the segment, four times a second.
struct alignas(16) Wait {
  u64 lanes;  ///< How many are inside.
  u64 site;
  u64 since_ns;  ///< On the writers' clock, when the library first saw it.
  u32 block_x;   ///< With the next, as in Origin.
  u32 block_yz;
  u32 values[kMaxWaitBytes / 4];
};
static_assert(sizeof(Wait) == 64);

/// No thread can know that it is the last of its launch to leave a span. So blocks take turns at kSpanStripes counts
/// of the threads inside, whoever empties one writes a piece, and the reader joins the pieces of a launch.
inline constexpr u32 kSpanStripes = 32;
inline constexpr u32 kSpanSlots = 32;  ///< Launches take turns at these. A site has all stripes in each.
inline constexpr u32 kSpanTables = 256;
inline constexpr u32 kSpanTagBits = 12;

/// A record of SiteKind::kSpan. Its time is that of the exit.
struct SpanPiece {
  u64 first_entry;  ///< The greatest entry_mark() since the last piece; zero if that piece has it; or kCrossedLaunches.
  /// The time of the newest piece, as the multiprocessor's constant cache has it. That is filled anew in each launch,
  /// so it helps to tell the next replay of a graph, which has the same `launch`, from the next turn of a loop.
  u64 seen_ns;
  u64 lowest_block;  ///< The greatest block_mark(), likewise.
  u32 launch;
  u32 unused;
};
inline constexpr char kSpanSignature[] = "QQQII";
inline constexpr u64 kCrossedLaunches = ~0ULL;  ///< Another launch was in the same slot at the same time.

/// Greatest for the earliest time, of which it keeps the low bits.
GPULOG_HD constexpr u64 entry_mark(u64 time_ns, u32 launch) {
  return ~time_ns << kSpanTagBits | launch / kSpanSlots % (1U << kSpanTagBits);
}

/// Greatest for the lowest block. `alive_ns` is the low half of a time when that block was running already.
GPULOG_HD constexpr u64 block_mark(u32 block, u32 alive_ns) { return ~join(alive_ns, block); }

}  // namespace gpulog::abi
