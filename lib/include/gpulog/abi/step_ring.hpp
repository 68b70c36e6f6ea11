// The step ring has one slot for each (step, kernel id, record type). Slots are computed, not claimed.
#pragma once

#include "gpulog/abi/segment.hpp"

namespace gpulog::abi {

inline constexpr u32 kMaxStepValues = 12;
inline constexpr u32 kMaxStepSlots = 1U << 22;
inline constexpr u32 kMaxRecordsPerStep = 1U << 16;
inline constexpr u32 kMaxId = 255;
inline constexpr u32 kMaxRepeat = 255;
inline constexpr u32 kDefaultStepMagic = 0x474c4f47;
inline constexpr u64 kMaxFirstStep = 1ULL << 47;

struct alignas(16) StepRecord {
  u32 magic;  ///< The reader zeroes it before it releases the step.
  u32 step;   ///< The low half of the step.
  u8 kernel_id;
  u8 record_type;
  u8 payload_words;
  u8 repeat;  ///< How many writes of this step this one replaces, up to kMaxRepeat. Ignored when `check` is zero.
  u32 check;  ///< step_check() of the record, or zero from a writer that stores the magic last, after a fence.
  float payload[kMaxStepValues];
};
static_assert(sizeof(StepRecord) == kSlotBytes);
inline constexpr u32 kStepCheckWord = 3;

/// When a step began, on the writers' clock. Written with one 16-byte store.
struct alignas(16) Tick {
  u64 step;
  u64 time_ns;
};

GPULOG_HD constexpr u32 step_slot(u32 step, u32 records_per_step, u32 index, u32 slots) {
  return (step * records_per_step + index) & (slots - 1);
}

/// A non-zero hash of all words but the check word. Its products are independent, so that a GPU overlaps them.
GPULOG_HD constexpr u32 step_check(const u32 (&w)[kSlotWords]) {
  u64 sum = 0;
  for (u32 i = 4; i < kSlotWords; i += 2) sum += u64{w[i] + 0x9e3779b1U * i} * (w[i + 1] + 0x85ebca6bU * (i + 1));
  // A writer learns the step and the repeat last, from memory, so they join last.
  return ((static_cast<u32>(sum) ^ static_cast<u32>(sum >> 32)) + w[0] + w[1] * 0x27d4eb2eU + w[2] * 0x165667b2U) | 1;
}

}  // namespace gpulog::abi
