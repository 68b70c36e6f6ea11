#pragma once

#include <map>
#include <mutex>
#include <string>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Counts by a label whose values are all known at the start, so that each series exists from zero.
class Tally {
 public:
  Tally(std::initializer_list<const char*> values) {
    for (const char* value : values) counts_[value] = 0;
  }

  void add(const std::string& value) {
    const std::scoped_lock lock{mutex_};
    ++counts_.at(value);
  }

  [[nodiscard]] std::map<std::string, u64> read() const {
    const std::scoped_lock lock{mutex_};
    return counts_;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, u64> counts_;
};

/// What the daemon counts of itself.
struct DaemonTallies {
  Tally exits{"closed", "died", "gpu_fault"};
  Tally refusals{"producers", "rings", "mapped_bytes", "catalog_bytes", "series", "protocol", "segment", "cuda_ipc"};
  Tally reloads{"applied", "failed"};
};

}  // namespace gpulog
