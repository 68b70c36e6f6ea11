// What a reader learns of GPULOG_WAIT and GPULOG_SPAN scopes, which the writers keep in tables in their own memory.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

inline constexpr u32 kWarpsPerMultiprocessor = 64;
/// For 192 multiprocessors, so every resident warp has a place. The library lends them to host threads.
inline constexpr u32 kWarpPlaces = 192 * kWarpsPerMultiprocessor;
inline constexpr u32 kMaxWaitBytes = 32;

/// A warp or a host thread that has stayed in a wait. The library lists these in the segment, four times a second.
struct alignas(16) Wait {
  u64 place;  ///< A warp's. One whose lanes have entered at different times may have several entries.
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

/// A record of SiteKind::kSpan, whose time is that of the exit. Its values are the first three of these. The others
/// take the place of its block and its thread.
struct SpanPiece {
  u64 first_entry;  ///< The greatest entry_mark() since the last piece; or zero if that piece has it.
  /// The time of the newest piece, as the multiprocessor's constant cache has it. That is filled anew in each launch,
  /// so it helps to tell the next replay of a graph, which has the same `launch`, from the next turn of a loop.
  u64 seen_ns;
  u32 launch;
  u32 strangers;     ///< Not zero if another launch was in the same slot at the same time.
  u64 lowest_block;  ///< The greatest block_mark(), as with `first_entry`.
};
inline constexpr char kSpanSignature[] = "QQI";

/// Greatest for the earliest time, of which it keeps the low bits.
GPULOG_HD constexpr u64 entry_mark(u64 time_ns, u32 launch) {
  return launch / kSpanSlots % (1U << kSpanTagBits) - (time_ns << kSpanTagBits);
}

/// Greatest for the lowest block. `alive_ns` is the low half of a time when that block was running already.
GPULOG_HD constexpr u64 block_mark(u32 block, u32 alive_ns) { return ~join(alive_ns, block); }

}  // namespace gpulog::abi
