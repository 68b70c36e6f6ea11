// What the daemon counts of itself.
#pragma once

#include <memory>
#include <vector>

#include "gpulog/abi/base.hpp"

namespace prometheus {
class Counter;
class Registry;
struct MetricFamily;
}  // namespace prometheus

namespace gpulog {

enum class Outcome : u8 { kClosed, kDied, kGpuFault, kFailed };
enum class Refusal : u8 { kProducers, kRings, kMappedBytes, kCatalogBytes, kSeries, kProtocol, kSegment, kCudaIpc };

const char* name_of(Outcome outcome);
const char* name_of(Refusal refusal);

/// Each series exists from zero. Any thread may count.
class DaemonMetrics {
 public:
  DaemonMetrics();

  void count(Outcome outcome);
  void count(Refusal refusal);
  void count_reload(bool applied);

  [[nodiscard]] bool has_refused() const;
  [[nodiscard]] std::vector<prometheus::MetricFamily> collect() const;

 private:
  std::shared_ptr<prometheus::Registry> registry_;
  std::vector<prometheus::Counter*> exits_;
  std::vector<prometheus::Counter*> refusals_;
  std::vector<prometheus::Counter*> reloads_;
};

}  // namespace gpulog
