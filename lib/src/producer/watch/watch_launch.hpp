// One launch of gpulog_watch.
#pragma once

#include "gpulog/device/checks.hpp"
#include "statistics.hpp"

namespace gpulog::detail {

inline constexpr u32 kTensorsPerLaunch = 21;  ///< As many as fit the 4 KiB of a kernel's parameters.

struct WatchLaunch {
  abi::Handle handle;
  Tensor tensors[kTensorsPerLaunch];
  FigureSites sites[kTensorsPerLaunch];
  u32 count;
  WatchSpace* space;
  SiteRef nan_site;
};
static_assert(sizeof(WatchLaunch) <= 4096);

/// All tensors share one check, so its first line names the first tensor with a NaN.
GPULOG_INLINE void report_nans(const WatchLaunch& launch, u32 tensor, u64 nans) {
  // The entry has an empty file, and then these two.
  const char* group = reinterpret_cast<const char*>(launch.sites[tensor].whole.entry) + sizeof(abi::EntryHeader) + 1;
  const char* name = group + abi::length_of(group) + 1;
  report_failure(launch.handle, launch.nan_site, fields(group, name, nans));
}

}  // namespace gpulog::detail
