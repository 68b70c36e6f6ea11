// Records whose layout is known at run time only.
#pragma once

#include <cstring>

#include "gpulog/device/event_writer.hpp"

namespace gpulog::detail {

/// Lays out one lane's record: its values, and then each run from the start of a quarter.
class LaneBuilder {
 public:
  GPULOG_INLINE LaneBuilder(char* bytes, u32 value_bytes)
      : bytes_{bytes}, run_start_{abi::quarters_for(abi::kThreadBytes + value_bytes) * abi::kQuarterBytes} {
    pad(abi::kThreadBytes + value_bytes, run_start_);
  }

  GPULOG_INLINE void add_values(const void* values, u32 size) {
    memcpy(bytes_ + next_value_, values, size);
    next_value_ += size;
  }

  GPULOG_INLINE void extend_run(const char* elements, u32 size) {
    memcpy(bytes_ + run_start_ + run_size_, elements, size);
    run_size_ += size;
  }
  [[nodiscard]] GPULOG_INLINE u32 run_size() const { return run_size_; }
  GPULOG_INLINE void end_run() {
    const u32 end = run_start_ + abi::quarters_of_run(run_size_) * abi::kQuarterBytes;
    pad(run_start_ + run_size_, end);
    run_start_ = end;
    run_size_ = 0;
  }

  GPULOG_INLINE void write(const abi::Handle& handle, const SiteRef& site) const {
    GroupWriter<Writers::kLane> group{handle, run_start_ / abi::kQuarterBytes, true};
    if (!group.open(site, Here{})) return;
    const u32 thread = thread_xyz();
    memcpy(bytes_, &thread, sizeof thread);
    for (u32 at = 0; at != run_start_; at += abi::kQuarterBytes) {
      u32 words[3];
      memcpy(words, bytes_ + at, sizeof words);
      group.put(words[0], words[1], words[2]);
    }
  }

 private:
  GPULOG_INLINE void pad(u32 from, u32 to) const { memset(bytes_ + from, 0, to - from); }

  char* bytes_;
  u32 next_value_ = abi::kThreadBytes;
  u32 run_start_;
  u32 run_size_ = 0;
};

/// Where gpulog_site_launch finds a record's values.
struct Gather {
  static constexpr u32 kMaxValues = 64;
  struct Source {
    const char* column;  ///< One element for each block; or null for `constant`.
    u64 constant;
    u32 bytes;
  };
  abi::Handle handle;
  Source sources[kMaxValues];
  u32 count;
  u32 value_bytes;
  const u8* wanted;  ///< If not null, one byte for each block.
  SiteRef site;
};

}  // namespace gpulog::detail
