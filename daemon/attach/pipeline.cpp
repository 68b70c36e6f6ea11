#include "attach/pipeline.hpp"

#include <sched.h>

#include "config/rules.hpp"
#include "digest/digest_sinks.hpp"
#include "sinks/lines/json_format.hpp"
#include "sinks/lines/line_sink.hpp"
#include "sinks/series/series_sink.hpp"
#include "sinks/trace/trace_sink.hpp"

namespace gpulog {
namespace {

unsigned default_threads() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0
             ? std::clamp(static_cast<unsigned>(CPU_COUNT(&allowed)), 2U, 8U)
             : 8U;
}

/// About what its entry takes, with a floor that stands for what any site costs the daemon.
u64 catalog_bytes_of(const Site& site) {
  return 128 + site.file.size() + site.function.size() + site.name.size() + site.format.size() +
         16 * site.values.size();
}

}  // namespace

Pipeline::Pipeline(unsigned threads) : drain{threads != 0 ? threads : default_threads()} {}

void Pipeline::configure(const Config& config, std::shared_ptr<const LogRouter> router) {
  router_ = std::move(router);
  rules_ = std::make_shared<const std::vector<Rule>>(config.rules);
  stall_after_ = config.stall_after;
  step_stall_after_ = config.step_stall_after;
  quotas.set_limits(config.limits);
  series.set_limit(config.limits.series, [this] { metrics.count(Refusal::kSeries); });
}

Pipeline::Session Pipeline::begin_session(const Ring& ring) {
  const auto lease = series.lease(ring);
  return {lease, digests.begin(ring, lease->job())};
}

std::shared_ptr<Feed> Pipeline::start(const SegmentView& segment, const Ring& ring,
                                      std::shared_ptr<Heartbeat::Duty> duty, const Session& session,
                                      Feed::EndHandler on_end) {
  std::vector<std::unique_ptr<Sink>> sinks;
  Feed::LastStateOf last_state;
  if (is_session_ring(ring))
    last_state = [job = session.lease->job()] { return last_state_of(job->snapshot(Runs::kLatest)); };
  sinks.push_back(std::make_unique<SeriesSink>(session.lease, ring));
  add_digest_sinks(session.digest, ring, sinks);
  router_->add_sinks(ring, rations_.of(ring, Clock::now()), sinks);
  sinks.push_back(std::make_unique<LineSink>(std::make_unique<JsonFormat>(ring), tails.tap(ring), LineSink::Options{}));
  sinks.push_back(make_trace_sink(ring, traces.tap(ring)));
  const auto policy = [rules = rules_, share = std::make_shared<Quotas::Share>(quotas, ring.peer.uid)](
                          const Ring& whose, Site& site) {
    share->take(Refusal::kCatalogBytes, catalog_bytes_of(site));
    apply_rules(*rules, whose, site);
  };
  const ReadOptions options{.policy = policy,
                            .stall_after = stall_after_,
                            .reports_diversions = true,
                            .step_stall_after = step_stall_after_,
                            .last_record = session.last_record};
  return drain.add(Source::open(segment, ring, options), std::move(sinks), std::move(duty), std::move(on_end),
                   std::move(last_state));
}

}  // namespace gpulog
