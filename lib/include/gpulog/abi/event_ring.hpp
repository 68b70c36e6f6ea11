// The event ring's slots are claimed by ticket: ticket t is slot t % slots, in lap t / slots.
//
// A slot is stored as four 16-byte quarters that may arrive in any order. The first byte of each quarter is a tag,
// and the slot is whole when all four tags are those of its lap. Word 0 keeps the three bytes that tags displace.
// That leaves words 1 to 15: in a record's first slot the EventWord header and 32 bytes, in each further slot 60 bytes.
#pragma once

#include "gpulog/abi/segment.hpp"

namespace gpulog::abi {

inline constexpr u32 kMinEventSlots = 4096;
inline constexpr u32 kMaxEventBytes = 1024;  ///< Of a record's values and strings.
inline constexpr u32 kFirstSlotBytes = 32;
inline constexpr u32 kNextSlotBytes = 60;
inline constexpr u32 kContinues = 0x80;  ///< In the tag of every slot of a record but the first.
inline constexpr u64 kStepMask = (1ULL << 48) - 1;
inline constexpr u64 kNoStep = ~0ULL;
inline constexpr u32 kClockBits = 56;

enum EventWord : u8 {
  kSiteWord = 1,  ///< Bits 0-15: the site's id. Bits 16-31: bits 32-47 of the step; all ones for no step.
  kStepWord,
  kClockLowWord,
  kClockHighWord,  ///< Bits 0-23: bits 32-55 of the clock. Bits 24-31: how many slots the record takes.
  kBlockXWord,
  kBlockYzWord,
  kThreadWord,
  kFirstValueWord,
};

/// Who wrote a record. On the host `block_x` is the thread's id and the rest is zero.
struct Origin {
  u32 block_x;
  u32 block_yz;  ///< 16 bits each.
  u32 thread;    ///< x, y and z in 10 bits each, then the launch's number of dimensions.
};

GPULOG_HD constexpr u32 slots_for(u32 bytes) {
  return 1 + (bytes + kNextSlotBytes - 1 - kFirstSlotBytes) / kNextSlotBytes;
}

/// Every slot is written in every lap, so a stale tag is always that of the lap before, or zero.
/// A ring has at most 2^24 slots, so the low half of the ticket is enough.
GPULOG_HD constexpr u32 tag_of(u64 ticket, u32 slot_bits) {
  return ((static_cast<u32>(ticket) >> slot_bits) + 1) & 0x7f;
}

GPULOG_HD constexpr void add_tags(u32 (&w)[kSlotWords], u32 tag) {
  w[0] = tag | (w[4] & 0xff) << 8 | (w[8] & 0xff) << 16 | w[12] << 24;
  for (u32 i = 4; i < kSlotWords; i += 4) w[i] = (w[i] & ~0xffU) | tag;
}

GPULOG_HD constexpr void remove_tags(u32 (&w)[kSlotWords]) {
  w[4] = (w[4] & ~0xffU) | (w[0] >> 8 & 0xff);
  w[8] = (w[8] & ~0xffU) | (w[0] >> 16 & 0xff);
  w[12] = (w[12] & ~0xffU) | w[0] >> 24;
}

}  // namespace gpulog::abi
