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
  /// Counts the launches that the ring's last reader left open as untimed. So are those that had begun by then, so one
  /// with pieces on both sides counts twice.
  SpanJoiner(SegmentView segment, SiteBook& sites, Accounts& accounts, WriterClock& clock);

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
    bool follows_gap = false;  ///< So closely that earlier pieces of its launch may have been missed.
    /// For each stripe, the block_mark() of the first piece and the greatest; or zero.
    std::array<u64, abi::kSpanStripes> first_blocks{};
    std::array<u64, abi::kSpanStripes> lowest_blocks{};

    void join(const Stretch& other);
    /// Whether both have a mark that is the same in these bits.
    [[nodiscard]] bool shares_a_mark_with(const Stretch& other, u64 bits) const;
    [[nodiscard]] bool starts_replay(const Stretch& before, bool is_replayed) const;
  };

  /// All pieces with one launch id, which the replays of a graph share.
  ///
  /// A piece is of the same launch as a stretch if its block was running before that had ended, or if its constant
  /// cache is older than that. Otherwise it starts a new stretch. A cache can be emptied within a launch too, so a few
  /// stretches stay open to the evidence of later pieces. Each then starts the next replay if a block has come again
  /// or, in a launch that is known to be replayed, if the step has changed. If not, a multiprocessor was merely late.
  struct Launch {
    u64 key = 0;  ///< The launch's id, and above it the site's.
    const Site* site = nullptr;
    std::vector<Stretch> stretches;  ///< Oldest first. Never empty.
    Clock::time_point heard;
    u64 gaps = 0;  ///< How many there had been by then.
    u64 open = 0;  ///< How many durations the stretches would make now.
    bool is_replayed = false;
  };

  using Launches = std::list<Launch>;

  Launch& find(Batch& batch, u64 key);
  Launches::iterator finish(Batch& batch, Launches::iterator launch);
  void catch_up_on_gaps(Launch& launch) const;
  void count_open(Launch& launch);
  void settle_oldest(Batch& batch, Launch& launch);
  void report(Batch& batch, const Site& site, const Stretch& stretch);
  [[nodiscard]] bool has_threads_inside(const Site& site, u32 launch) const;

  SegmentView segment_;
  SiteBook* sites_;
  Accounts* accounts_;
  WriterClock* clock_;
  u64 gap_ns_;
  Launches launches_;  ///< The one that has been quiet for longest comes first.
  std::unordered_map<u64, Launches::iterator> by_key_;
  std::unordered_map<u32, const Site*> durations_;  ///< By the site's id.
  u64 gaps_ = 0;
  u64 open_ = 0;  ///< Of all launches.
  u64 newest_ns_;
  bool has_changed_ = false;
};

}  // namespace gpulog
