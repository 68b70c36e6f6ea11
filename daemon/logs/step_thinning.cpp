#include "logs/step_thinning.hpp"

#include "saved/field_names.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kLineEvery = 250ms;  ///< In the long run, over all sites.
constexpr u32 kBurstLines = 40;
constexpr Clock::duration kSiteEvery = 1s;
constexpr u32 kFirstRecords = 10;  ///< Of a site, which do not wait for each other.
constexpr u32 kFirstTurns = 3;     ///< Of a site's values to NaN or Inf, which are always shown.

}  // namespace

bool StepThinning::take_line(Clock::time_point now) {
  const std::scoped_lock lock{mutex_};
  if (paid_until_ >= now + kBurstLines * kLineEvery) return false;
  paid_until_ = std::max(paid_until_, now) + kLineEvery;
  return true;
}

class StepThinning::RingState {
 public:
  explicit RingState(std::shared_ptr<StepThinning> all) : all_{std::move(all)} {}
  RingState(const RingState&) = delete;
  RingState& operator=(const RingState&) = delete;
  ~RingState() { all_->sites_ -= written_sites_; }

  bool takes(const Site& site) {
    if (site.kind != Kind::kStepRecord) return true;
    sites_.resize(site.index + 1);
    const bool is_readable = record_kind(site.function, site.fields) != RecordKind::kModelFigures;
    if (!is_readable) all_->has_hidden_any_ = true;
    return is_readable;
  }

  bool admits(const Record& record, Clock::time_point now) {
    if (record.site->kind != Kind::kStepRecord) return true;
    SiteState& site = sites_[record.site->index];
    if (record.turned_non_finite && !record.site->routes.figures && site.turns < kFirstTurns) return ++site.turns != 0;
    if (site.tries == 0) {
      ++written_sites_;
      ++all_->sites_;
    }
    if (site.tries < kFirstRecords || now >= site.next) {
      site.tries = std::min(site.tries + 1, kFirstRecords);
      const bool has_room = all_->take_line(now);
      site.next = now + (has_room ? std::max(kSiteEvery, all_->sites_.load() * kLineEvery) : kLineEvery);
      if (has_room) return true;
    }
    if (!all_->has_hidden_any()) all_->has_hidden_any_ = true;
    return false;
  }

 private:
  struct SiteState {
    u32 tries = 0;
    u32 turns = 0;
    Clock::time_point next;
  };

  std::shared_ptr<StepThinning> all_;
  std::vector<SiteState> sites_;
  u32 written_sites_ = 0;
};

LineSink::Options StepThinning::options_for_ring() {
  if (shows_all_) return {};
  const auto ring = std::make_shared<RingState>(shared_from_this());
  return {.takes_site = [ring](const Site& site) { return ring->takes(site); },
          .takes_record = [ring](const Record& record, Clock::time_point now) { return ring->admits(record, now); }};
}

}  // namespace gpulog
