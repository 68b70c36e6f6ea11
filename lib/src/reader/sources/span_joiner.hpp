// Joins the pieces of GPULOG_SPAN, which gpulog/abi/scopes.hpp describes, into one duration for each launch.
#pragma once

#include <array>
#include <list>
#include <unordered_map>

#include "gpulog/abi/scopes.hpp"
#include "reader/sources/accounts.hpp"

namespace gpulog {

class SpanJoiner {
 public:
  /// Counts the launches that the ring's last reader left open as untimed.
  SpanJoiner(SegmentView segment, SiteBook& sites, Accounts& accounts);

  void add(Batch& batch, const Site& site, const abi::GroupHead& head, const abi::SpanPiece& piece,
           Clock::time_point now);

  /// Has the batch commit, with its cursor, how many launches are open.
  void note_open_ones(Batch& batch);

  /// Records were dropped before this time. Pieces may be among them, so the launches of that time go untimed.
  void note_gap(u64 before_ns);

  enum class Urgency : u8 {
    kQuietOnes,    ///< A launch is over once no thread is inside and it has had no piece for a second.
    kClosedOnes,   ///< Someone waits for all that has finished.
    kWritersGone,  ///< A launch that still has threads inside is counted as untimed.
  };

  /// Reports the launches that are over.
  void settle(Batch& batch, Clock::time_point now, Urgency urgency);

 private:
  /// Pieces that surely are of one launch.
  struct Stretch {
    u64 start_ns = ~0ULL;
    u64 first_end_ns = ~0ULL;
    u64 end_ns = 0;
    u64 step = abi::kNoStep;  ///< Of the last piece.
    bool is_spoiled = false;
    bool is_inherited = false;
    std::array<u32, abi::kSpanStripes> inverted_blocks{};  ///< The lowest that entered, in each stripe.

    void join(const Stretch& other);
    [[nodiscard]] bool repeats_a_block_of(const Stretch& other) const;
  };

  /// All pieces with one launch id, which the replays of a graph share.
  ///
  /// A piece is of the same launch as a stretch if its block was running before that had ended, or if its constant
  /// cache is older than that. Otherwise it starts a new stretch. A cache can be emptied within a launch too, so a few
  /// stretches stay open to the evidence of later pieces. Each then starts the next replay if a block has come again or
  /// the step has changed. If not, a multiprocessor was merely late.
  struct Launch {
    u64 key = 0;  ///< The launch's id, and above it the site's.
    const Site* site = nullptr;
    std::vector<Stretch> stretches;  ///< Oldest first. Never empty.
    Clock::time_point heard;
  };

  using Launches = std::list<Launch>;

  Launch& find(Batch& batch, u64 key);
  Launches::iterator finish(Batch& batch, Launches::iterator launch);
  void settle_oldest(Batch& batch, Launch& launch);
  void report(Batch& batch, const Site& site, const Stretch& stretch);
  [[nodiscard]] bool has_threads_inside(const Site& site, u32 launch) const;

  SegmentView segment_;
  SiteBook* sites_;
  Accounts* accounts_;
  u64 gap_ns_ = 0;
  Launches launches_;  ///< The one that has been quiet for longest comes first.
  std::unordered_map<u64, Launches::iterator> by_key_;
  std::unordered_map<u32, const Site*> durations_;  ///< By the site's id.
  u64 stretches_ = 0;                               ///< Of all launches.
  u64 newest_ns_ = 0;
  bool has_changed_ = false;

  // The last reader's open launches, which are counted already.
  u64 inherited_;
  u64 inherited_before_ns_;
};

}  // namespace gpulog
