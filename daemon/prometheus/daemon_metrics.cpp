#include "prometheus/daemon_metrics.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include <algorithm>
#include <array>

namespace gpulog {
namespace {

constexpr std::array kOutcomes{"closed", "died", "gpu_fault", "failed"};
constexpr std::array kRefusals{"producers", "rings",    "mapped_bytes", "catalog_bytes",
                               "series",    "protocol", "segment",      "cuda_ipc"};

}  // namespace

const char* name_of(Outcome outcome) { return kOutcomes.at(static_cast<std::size_t>(outcome)); }
const char* name_of(Refusal refusal) { return kRefusals.at(static_cast<std::size_t>(refusal)); }

DaemonMetrics::DaemonMetrics() : registry_{std::make_shared<prometheus::Registry>()} {
  const auto counters = [this](const char* name, const char* help, const char* label, const auto& values) {
    auto& family = prometheus::BuildCounter().Name(name).Help(help).Register(*registry_);
    std::vector<prometheus::Counter*> all;
    all.reserve(values.size());
    for (const char* value : values) all.push_back(&family.Add({{label, value}}));
    return all;
  };
  exits_ = counters("gpulog_producer_exits_total", "Sessions that have ended.", "outcome", kOutcomes);
  refusals_ = counters("gpulog_refusals_total", "Producers, rings and series that the daemon turned away or stopped.",
                       "reason", kRefusals);
  reloads_ = counters("gpulog_config_reloads_total", "Attempts to reload the configuration.", "result",
                      std::array{"failed", "applied"});
  auto& build = prometheus::BuildGauge().Name("gpulog_build_info").Help("The daemon's version.").Register(*registry_);
  build.Add({{"version", GPULOG_VERSION}}).Set(1);
}

void DaemonMetrics::count(Outcome outcome) { exits_.at(static_cast<std::size_t>(outcome))->Increment(); }
void DaemonMetrics::count(Refusal refusal) { refusals_.at(static_cast<std::size_t>(refusal))->Increment(); }
void DaemonMetrics::count_reload(bool applied) { reloads_.at(applied ? 1 : 0)->Increment(); }

bool DaemonMetrics::has_refused() const {
  return std::ranges::any_of(refusals_, [](const prometheus::Counter* counter) { return counter->Value() != 0; });
}

std::vector<prometheus::MetricFamily> DaemonMetrics::collect() const { return registry_->Collect(); }

}  // namespace gpulog
