// What the kernels that a profiler has timed say of a GPU's time.
#pragma once

#include <array>
#include <map>
#include <string_view>

#include "gpulog/abi/base.hpp"

namespace gpulog {

enum class KernelClass : u8 { kProduct, kAttention, kCollective, kOther };
inline constexpr std::array<std::string_view, 4> kKernelClassNames{"matrix products and convolutions", "attention",
                                                                   "collectives", "other kernels"};

/// By its name, which is all that a profiler knows.
KernelClass class_of_kernel(std::string_view name);

/// The union of stretches of time, which may come in any order and overlap, as the kernels of several streams do.
class Coverage {
 public:
  /// Past so many gaps, the oldest is closed to stretches that come later still.
  static constexpr std::size_t kMostGaps = 16384;

  /// Returns how much of the stretch was not covered before.
  u64 add(u64 start_ns, u64 end_ns);

  /// From the earliest start to the latest end.
  [[nodiscard]] u64 extent_ns() const { return stretches_.empty() ? 0 : stretches_.rbegin()->second - first_ns_; }

 private:
  std::map<u64, u64> stretches_;  ///< Ends by starts. No two touch.
  u64 first_ns_ = ~0ULL;
  u64 closed_ns_ = 0;
};

}  // namespace gpulog
