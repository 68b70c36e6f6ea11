// The event ring is a sequence of 16-byte quarters. Positions count them from the ring's opening, and wrap onto it.
//
// The lanes of a warp that write together claim one group: a head, then the first quarter of each lane, then the second
// of each, and so on. That fills whole cache lines with no exchange between the lanes. A group that starts
// near the end runs on into the overhang, and as many quarters at the ring's start stay unused in that lap.
//
// A quarter arrives whole, but quarters arrive in any order. Each starts with the tag of its group's position, so a
// group is complete when all its quarters have that tag, and a quarter that has its own position's tag is a head.
#pragma once

#include "gpulog/abi/segment.hpp"

namespace gpulog::abi {

inline constexpr u32 kMinEventSlots = 4096;
inline constexpr u32 kMaxEventBytes = 1024;  ///< Of a record's values and runs.
inline constexpr u32 kQuartersPerSlot = 4;
inline constexpr u32 kQuarterBytes = 12;  ///< What a quarter holds after its tag.
inline constexpr u64 kNoStep = ~0ULL;

/// Never zero, as a new ring is. A stale tag is that of the lap before: the reader clears what a lap leaves unused.
GPULOG_HD constexpr u32 tag_of(u64 position) { return static_cast<u32>(position) << 1 | 1; }
inline constexpr u32 kTagUnit = 2;  ///< By which tags grow with each quarter.

/// Replaces the tag in the first quarter of a group that a reader has delivered ahead of its cursor.
GPULOG_HD constexpr u32 delivered_tag_of(u64 position) { return tag_of(position) ^ 1U << 31; }

struct GroupHead {
  u32 tag0;
  u32 shape;  ///< A GroupShape.
  u64 step;

  u32 tag1;
  u32 block_x;
  u64 clock_ns;

  u32 tag2;
  u32 block_yz;
  u32 dropped;  ///< The low half of kDropped before this group, which marks the place of a gap.
  u32 extent;   ///< The launch's sizes in y, of grid and block or-ed, and above them those in z. Zero on the host.
};
inline constexpr u32 kHeadQuarters = sizeof(GroupHead) / 16;
inline constexpr u32 kMaxGroupQuarters = kOverhangSlots * kQuartersPerSlot;

struct GroupShape {
  u32 site;
  u32 lanes;
  u32 quarters;  ///< Of each lane.
  Share share = kCommonShare;

  [[nodiscard]] GPULOG_HD constexpr u32 size() const { return kHeadQuarters + lanes * quarters; }
  [[nodiscard]] GPULOG_HD constexpr u32 word() const {
    return site + (lanes << 16) + (quarters << 22) + (u32{share} << 31);
  }
  GPULOG_HD static constexpr GroupShape of(u32 word) {
    return {word & 0xffff, word >> 16 & 63, word >> 22 & 511, static_cast<Share>(word >> 31)};
  }
};

/// A lane's quarters hold its thread and its values, and then each run from the start of a quarter.
inline constexpr u32 kThreadBytes = 4;
GPULOG_HD constexpr u32 quarters_for(u32 bytes) { return (bytes + kQuarterBytes - 1) / kQuarterBytes; }

/// Never none, which spares the writer a test. The product divides by 12, for as many bytes as a record holds.
GPULOG_HD constexpr u32 quarters_of_run(u32 bytes) { return (bytes * 5462 >> 16) + 1; }

/// Who wrote a record. On the host `block_x` is the thread's id and the rest is zero.
struct Origin {
  u32 block_x;
  u32 block_yz;  ///< 16 bits each.
  u32 thread;    ///< x, y and z in 10 bits each, then the launch's number of dimensions.
};

/// How far the writers can be ahead of the cursor, in its unit: steps or positions.
GPULOG_HD constexpr u64 capacity_of(const Description& description) {
  return description.kind == kStepSource ? description.slots / description.records_per_step
                                         : u64{description.slots} * kQuartersPerSlot;
}

/// Grant::limit once so many quarters of the share have been released. It grows in steps, so that the reader seldom has
/// to write it, and writers that drop start again only with some room, which makes the gaps few.
GPULOG_HD constexpr u64 limit_of(u64 capacity, Share share, u64 released) {
  const u64 room = share == kUrgentShare ? capacity / 16 : capacity - capacity / 16;
  const u64 step = share == kUrgentShare ? 1 : capacity / 16;
  return (released / step * step + room) * kTagUnit;
}

}  // namespace gpulog::abi
