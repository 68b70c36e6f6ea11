// Turns what is only counted into records: losses, and the totals that writers add up in their own memory.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "reader/sources/loss.hpp"
#include "reader/sources/site_book.hpp"

namespace gpulog {

class Accounts {
 public:
  Accounts(SegmentView segment, SiteBook& sites);

  /// The next `report` tells of it.
  void lose(Loss loss, u64 count);

  /// Reports, at the present place in the batch, the dropped records that `total` has and that are not yet reported.
  void note_dropped(Batch& batch, u64 total, Clock::time_point now);
  /// The same from the low half of a total, which may be older than what has been reported.
  void note_gap(Batch& batch, u32 low_total, Clock::time_point now);

  /// Reports what the library has read of this ring since a daemon last did.
  void note_diversion(Batch& batch);

  /// Reports what the totals have gained. Drops wait for `caught_up`, so that they follow the records before them.
  void read_totals(Batch& batch, Clock::time_point now, bool caught_up, bool always);

  /// Reports losses to the series, and writes the summary lines that are due, or with `closing` all of them.
  void report(Batch& batch, Clock::time_point now, bool closing);

 private:
  /// A count that gets a line at most once a minute.
  struct Summary {
    u64 unreported = 0;
    std::optional<Clock::time_point> last_line;
    [[nodiscard]] bool due(Clock::time_point now) const {
      return unreported != 0 && (!last_line || now - *last_line >= std::chrono::minutes{1});
    }
  };
  struct Totalled {
    const Site* site;
    Summary suppressed;  ///< Of a check.
  };

  u64 take_gain(Batch& batch, u32 cell, u64 total);
  u64 take_gain(Batch& batch, u32 cell) { return take_gain(batch, cell, load_shared(totals_ + cell)); }
  u64& accounted(u32 cell);
  void find_totalled_sites(Batch& batch);
  void read_histogram(Batch& batch, const Site& site);
  void report_loss(Batch& batch, Loss loss, u64 count, Clock::time_point now, bool closing);

  SegmentView segment_;
  SiteBook* sites_;
  const u64* totals_;
  std::unordered_map<u32, u64>
      accounted_;  ///< Runs ahead of the segment's copy by the batches that are not yet committed.
  std::vector<Totalled> totalled_;
  u64 totals_version_ = ~0ULL;
  LossCounts pending_{};
  std::array<Summary, kLossReasons.size()> summaries_{};
  bool has_news_ = false;
  Clock::time_point next_summary_ = Clock::time_point::max();
};

}  // namespace gpulog
