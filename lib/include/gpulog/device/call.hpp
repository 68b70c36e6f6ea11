// The state of one visit to a site.
#pragma once

#include "gpulog/abi/catalog.hpp"
#include "gpulog/device/platform.hpp"

namespace gpulog::detail {

GPULOG_HD constexpr u64 hash_text(u64 hash, const char* text) {
  do hash = (hash ^ static_cast<u8>(*text)) * 0x100000001b3ULL;
  while (*text++ != 0);
  return hash;
}

GPULOG_HD constexpr const char* base_name(const char* path) {
  const char* name = path;
  for (; *path != 0; ++path) {
    if (*path == '/') name = path + 1;
  }
  return name;
}

/// All of a site but the types of its arguments.
struct Site {
  const char* texts[4];  ///< File, function, name and format, as the catalog orders them.
  u32 line;
  abi::SiteKind kind;
  Level severity;
  abi::Syntax syntax;

  [[nodiscard]] GPULOG_HD constexpr u64 hash() const {
    u64 hash = 0xcbf29ce484222325ULL ^ (u64{line} << 32 | static_cast<u64>(kind) << 24 |
                                        static_cast<u64>(severity) << 16 | static_cast<u64>(syntax) << 8);
    for (const char* text : texts) hash = hash_text(hash, text);
    return hash;
  }
};

/// Equal sites have equal keys, whichever module they are in. No key is zero.
GPULOG_HD constexpr u64 key_of(u64 site_hash, const char* signature) {
  const u64 hash = hash_text(site_hash, signature);
  return ((hash ^ hash >> 32) * 0x9e3779b97f4a7c15ULL) | 1;
}

/// Bytes in the writer's memory.
struct Run {
  const char* data;
  u32 size;
};

/// A kernel gets the registers of its hungriest path, and more than 32 cost occupancy even when every site is off.
/// So the writer is a set of small functions that keep their state here, in local memory. The members are volatile to
/// stop the compiler from moving them back into registers.
struct alignas(16) Call {
  // The site sets these.
  abi::EventControl* volatile control;
  volatile u64 key;
  const Site* volatile site;
  const char* volatile signature;

  volatile u64 ticket;
  volatile u32 lanes;        ///< Those that claim their tickets together.
  volatile u32 total_slots;  ///< Of all those lanes.
  volatile u32 state;        ///< The site's index in the table of SiteState.
  volatile u32 place;        ///< The low half of SiteState::place.
};

GPULOG_INLINE void add_total(abi::EventControl* control, u32 cell, u64 amount) {
  fetch_add(total_at(control, cell), amount);
}

}  // namespace gpulog::detail
