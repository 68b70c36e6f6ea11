// From a mapped segment to a running feed, with the sinks and rules that the configuration asks for.
#pragma once

#include "attach/quotas.hpp"
#include "digest/digests.hpp"
#include "logs/log_router.hpp"
#include "logs/tail_hub.hpp"
#include "reader/drain/drain.hpp"
#include "sinks/series/registry.hpp"

namespace gpulog {

/// Every session has one ring for its host threads, which lives as long as it does.
inline bool is_session_ring(const Ring& ring) { return ring.kind == abi::kEventSource && !ring.on_gpu; }

class Pipeline {
 public:
  explicit Pipeline(unsigned threads);

  /// For feeds that start from now on.
  void configure(const Config& config, std::shared_ptr<const LogRouter> router);

  /// What the feeds of one session share.
  struct Session {
    std::shared_ptr<Registry::Lease> lease;
    std::shared_ptr<Digest> digest;
    std::shared_ptr<LastRecord> last_record = std::make_shared<LastRecord>();
  };
  [[nodiscard]] Session begin_session(const Ring& ring);

  /// Throws if the ring is malformed.
  std::shared_ptr<Feed> start(const SegmentView& segment, const Ring& ring, std::shared_ptr<Heartbeat::Duty> duty,
                              const Session& session, Feed::EndHandler on_end);

  [[nodiscard]] std::string describe_destination(const Peer& peer) const { return router_->describe(peer); }
  [[nodiscard]] bool has_log() const { return router_->has_log(); }
  [[nodiscard]] std::string log_pattern() const { return router_->file_pattern(); }

  DaemonMetrics metrics;
  Quotas quotas{metrics};
  Registry series;
  Digests digests;
  LogFiles logs;
  TailHub tails{16 << 20};
  TailHub traces{256 << 20};

 private:
  IncidentRations rations_;
  std::shared_ptr<const LogRouter> router_;
  std::shared_ptr<const std::vector<Rule>> rules_;
  Clock::duration stall_after_{};
  Clock::duration step_stall_after_{};

 public:
  Drain drain;  ///< Last, since its feeds use all of the above.
};

}  // namespace gpulog
