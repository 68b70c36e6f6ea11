// Open GPULOG_WAIT scopes. Writers keep them in a table in their own memory, where opening and closing one is cheap.
// The library copies those that have lasted to the event segment, four times a second.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

/// 64 warps for each of 256 multiprocessors, so every resident warp has a place. Host threads go by their id.
inline constexpr u32 kWaitPlaces = 256 * 64;

/// Sites take turns at this many tables, so that a warp can be in several scopes at once.
inline constexpr u32 kWaitTables = 4;

struct alignas(16) Wait {
  u64 lanes;  ///< Those inside the scope. Zero means that the rest is stale.
  u32 site;
  u32 thread;  ///< With the two block words, as in Origin.
  u64 since_ns;
  u32 block_x;
  u32 block_yz;
  u32 values[8];
};
static_assert(sizeof(Wait) == 64);

}  // namespace gpulog::abi
