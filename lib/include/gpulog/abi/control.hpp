// The writers' own state, which the library sets up and no reader sees. It lives in device memory for kernels, because
// a GPU has no atomics on host memory, and in ordinary memory for host threads.
#pragma once

#include "gpulog/abi/catalog.hpp"
#include "gpulog/abi/event_ring.hpp"
#include "gpulog/abi/scopes.hpp"
#include "gpulog/abi/step_ring.hpp"
#include "gpulog/abi/tracks.hpp"

namespace gpulog::abi {

/// Programs are compiled against these structs. The library refuses code that was built for another version.
inline constexpr u32 kControlVersion = 6;

struct StepControl {
  u64 counter;  ///< The current step. A program's own tick increments the low half.
  u64 totals[kFixedTotals];
  Header* header;
  Tick* ticks;
  u64 tick_mask;
  u64 lap;  ///< How many steps the ring holds.
  u64 known_cursor;
  // One word for each record of a step follows: the step last written, and above it how often.
};

/// Each site has one of these for itself, zero at first: its id and its cell, and above them the stamp of the newest
/// ring whose catalog has it. While some thread is entering it there, the stamp is one less.
using SiteState = u64;
inline constexpr u32 kRunTimeSites = 1U << 17;

inline constexpr u32 kEventCells = 4096;
/// On a GPU each total is spread over this many cache lines, so that multiprocessors do not queue for one.
inline constexpr u32 kStripes = 128;
inline constexpr u32 kCellsPerLine = 16;

GPULOG_HD constexpr u32 striped_index(u32 cell, u32 stripe) {
  return (cell / kCellsPerLine * kStripes + stripe) * kCellsPerLine + cell % kCellsPerLine;
}

/// The first kOwnWaitTables wait sites that kernels reach have a table each. A warp only ever stores to those, since a
/// load or a reduction in the main loop of a matrix product costs it 8%. Any other wait takes the first of the
/// kSpareWaitTables in which its place is free. Those come first, and are used from the last down.
struct WaitTable {
  struct alignas(64) Place {
    u8 lanes[32];  ///< Zero outside the wait, and inside it some bits of the clock, so that a new wait looks new.
    // What follows is of the warp's last entry.
    u32 block_x;
    u32 block_yz;
    u16 site;
    u16 entry;  ///< More such bits. Zero if the place has never been used.
    u32 values[5];
  };
  struct alignas(16) FurtherValues {
    u32 words[4];
  };

  Place places[kWarpPlaces];
  FurtherValues further[kWarpPlaces];
};
inline constexpr u32 kSpareWaitTables = 32;
inline constexpr u32 kOwnWaitTables = 32;

/// A site that has no table of its own has cell zero.
GPULOG_HD constexpr u32 first_wait_table(u32 cell) { return kSpareWaitTables - 1 + cell; }

struct alignas(32) SpanStripe {
  u64 first_entry;  ///< With the next, as in SpanPiece.
  u64 lowest_block;
  u64 inside;  ///< How many threads are, and above that the sum of their launches.
};
using SpanTable = SpanStripe[kSpanStripes][kSpanSlots];

/// After its cells, an event segment has a word for each span table, with a bit for each slot that a launch is in.
/// Then it has a cell for each id, in which a check counts the failures that got no record.
inline constexpr u32 kCheckCells = kEventCells + kSpanTables;
inline constexpr u32 kSegmentCells = kCheckCells + kSiteIds;

struct alignas(16) TimerSlot {
  u64 token;
  u64 start_ns;
};
inline constexpr u32 kTimerSlots = 1U << 16;

/// What a site takes a share of when it is first reached. Only in the catalog can a share start at zero.
enum Pool : u8 { kCatalogPool, kCellPool, kWaitPool, kSpanPool, kPools };

GPULOG_HD constexpr Pool pool_of(SiteKind kind) {
  return kind == SiteKind::kWait ? kWaitPool : kind == SiteKind::kSpan ? kSpanPool : kCellPool;
}
GPULOG_HD constexpr u32 share_of(SiteKind kind) { return pool_of(kind) == kCellPool ? cells_of(kind) : 1; }
GPULOG_HD constexpr u32 size_of(Pool pool) {
  return pool == kWaitPool ? 1 + kOwnWaitTables : pool == kSpanPool ? kSpanTables : kEventCells;
}

/// Of one Share of the ring, in the unit of tags. See device/room.hpp.
struct alignas(128) Claims {
  u64 claimed;
  u64 granted;  ///< A copy of Grant::limit, which may be old.
};

struct EventCounters {
  Claims claims[kShares];
  alignas(128) u32 next_tag;
  alignas(128) u64 no_step;  ///< Always kNoStep.
  u64* host_totals;          ///< Host threads add to the segment's own.
  u32 used[kPools];
};

struct EventControl {
  EventCounters counters;
  u64 rations[kSiteIds];   ///< By a check's id, who has had a record. The library clears it each minute.
  u64 failures[kSiteIds];  ///< Likewise, those of kernels that got no record. All warps queue for the ration anyway.
  u64 visits[kSiteIds];    ///< By a site's id, for the every-Nth and first-N forms.
  u64 totals[kEventCells * kStripes];
  SpanTable spans[kSpanTables];  ///< It starts within 8 MiB, which an instruction can add to an address.
  SiteState run_time_sites[kRunTimeSites];
  TimerSlot timers[kTimerSlots];
  WaitTable waits[kSpareWaitTables + kOwnWaitTables];  ///< Last.
};

/// What a site needs to find the ring. Each nvcc source file has one in constant memory; all zero means off.
struct alignas(64) Handle {
  /// See SpanPiece::seen_ns. It shares a line of the cache with `levels`, so entering a span loads it.
  u64 newest_piece_ns;
  u32 newest_context_ns;  ///< Likewise the low half of when a track last got a context.
  u32 levels;  ///< A bit for each enabled Level, kTracing and kSessionOpen. Set after what follows, which is never
               ///< cleared.
  u32 stamp;   ///< Numbers the event rings of the process, in twos from two.
  EventControl* control;
  const u64* step;
  Mailbox* mailbox;
  char* quarters;
  char* catalog;
  u32 tag_mask;       ///< Makes twice the index of its quarter of a tag.
  void* own_address;  ///< In global memory, where kernels can write it.
  Tracks tracks;

  GPULOG_HD constexpr bool operator==(const Handle& other) const {
    return levels == other.levels && stamp == other.stamp && step == other.step;
  }
};
inline constexpr u32 kSessionOpen = 1U << 7;
inline constexpr u32 kTracing = 1U << 5;
/// All the levels of a host handle whose library wants to hear of a site that is reached without a session.
inline constexpr u32 kNoSessionYet = 1U << 6;

/// For a new ring, whose segment the writers find at `segment`. It is off until it is given levels.
GPULOG_HD inline Handle handle_for(EventControl* control, char* segment, const Description& description, u32 stamp) {
  const Layout layout = layout_of(description);
  return {0,
          0,
          0,
          stamp,
          control,
          &control->counters.no_step,
          mailbox_of(reinterpret_cast<Header*>(segment)),
          segment + layout.slots,
          segment + layout.catalog,
          static_cast<u32>(capacity_of(description) - 1) * kTagUnit,
          nullptr,
          {}};
}

GPULOG_HD constexpr EventCounters first_counters(const Description& description, u64* host_totals) {
  const u64 capacity = capacity_of(description);
  return {{{0, limit_of(capacity, kCommonShare, 0)}, {0, limit_of(capacity, kUrgentShare, 0)}},
          tag_of(0),
          kNoStep,
          host_totals,
          {0, kFixedTotals, 1, 1}};
}

GPULOG_HD constexpr u32 levels_from(Level lowest) { return kSessionOpen | (0x1fU << static_cast<u32>(lowest) & 0x1fU); }

}  // namespace gpulog::abi
