// Records whose layout is known at run time only.
#pragma once

#include <cstring>

#include "gpulog/device/event_writer.hpp"

namespace gpulog::detail {

/// `bytes` are whole quarters, and start with room for the thread.
GPULOG_INLINE void write_lane(const abi::Handle& handle, const SiteRef& site, const char* bytes, u32 size) {
  GroupWriter<Writers::kLane> group{handle, size / abi::kQuarterBytes, true};
  if (!group.open(site, Here{})) return;
  for (u32 at = 0; at != size; at += abi::kQuarterBytes) {
    u32 words[3];
    memcpy(words, bytes + at, sizeof words);
    group.put(at == 0 ? thread_xyz() : words[0], words[1], words[2]);
  }
}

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
  const u8* wanted;  ///< If not null, one byte for each block.
  SiteRef site;
};

}  // namespace gpulog::detail
