// A source with its sinks, and the way of one batch through them.
#pragma once

#include "reader/drain/annotator.hpp"
#include "reader/drain/heartbeat.hpp"
#include "reader/drain/sink.hpp"
#include "reader/sources/source.hpp"

namespace gpulog {

/// A feed never waits. While it may not take another batch it is not due, and a commit makes it so again.
class Feed {
 public:
  /// Enough to keep several threads formatting while a destination writes.
  static constexpr std::size_t kWindow = 8;
  /// So that a thousand rings behind one slow destination hold little memory.
  static constexpr std::size_t kCongestedRecords = 512;

  /// Called once, on a worker, after the last commit.
  using EndHandler = std::function<void(const Stop&)>;

  /// If a feed has one, its last line reports a death or a failure. It is called after all other records are consumed.
  using LastStateOf = std::function<LastState()>;

  /// What the drain tells each feed in a round.
  struct Round {
    Clock::time_point now;
    Clock::duration probe_interval;  ///< For an idle ring. Every twentieth look at it is a full poll.
    /// Called as soon as a second thread could take the next batch, saying whether this one has long work left.
    std::function<void(bool)> on_backlog;
  };

  /// `wake` is called, from any thread, when the feed has become due. Call `abandon` unless it has ended.
  Feed(std::unique_ptr<Source> source, std::vector<std::unique_ptr<Sink>> sinks, std::shared_ptr<Heartbeat::Duty> duty,
       EndHandler on_end, LastStateOf last_state, std::function<void()> wake);

  /// Delivers what has been written so far, and then ends.
  void end(Ending ending);

  /// Lets go of the source, the sinks and the handler. No thread may be in the feed, now or later.
  void abandon();

  /// Makes the next poll due at once.
  void hurry() {
    hurried_ = true;
    due_ = Clock::time_point{};
  }

  /// Starts fetching what the next pass will look at.
  void prefetch() const { __builtin_prefetch(probed_word_.load(std::memory_order_relaxed)); }

  [[nodiscard]] Clock::time_point due() const { return due_; }
  [[nodiscard]] bool ended() const { return phase_ == Phase::kEnded; }

  /// Takes one batch through every sink, unless another thread is polling. Returns whether there was one.
  bool pass(Batch& batch, const Round& round);

  /// Call a few times a second. It keeps the heartbeat going, and lets sinks give up a destination.
  void supervise(Clock::time_point now);

 private:
  enum class Phase : u8 {
    kReading,
    kSummingUp,  ///< The source's last batch is out. What it loses, and a death, get one more.
    kEnding,     ///< That one is out too.
    kEnded,
  };

  bool is_idle(const Round& round);
  void note_nothing_read();
  bool has_room(bool congested);
  void poll(Batch& batch, Clock::time_point now, bool congested);
  bool deliver(Batch& batch, const Round& round, std::unique_lock<std::mutex>& lock,
               std::shared_ptr<const Delivery>& delivery);
  void break_off(const std::exception& error);
  void schedule(const Batch& batch, const Round& round);
  void finish(std::unique_lock<std::mutex>& lock);

  // All that a look at an idle feed touches comes first, and shares two cache lines.
  alignas(64) std::atomic<Clock::time_point> due_{};
  std::atomic<const u64*> probed_word_{nullptr};
  std::atomic<bool> hurried_{false};
  std::atomic<Phase> phase_{Phase::kReading};
  std::atomic<Ending> ending_{Ending::kNone};
  std::mutex polling_;  ///< Guards all that follows.
  Probe probe_;
  Clock::time_point idle_until_;  ///< An idle ring is polled in full only then, or when its probe has news.

  std::shared_ptr<Heartbeat::Duty> duty_;
  std::shared_ptr<CommitWindow> window_;
  std::unique_ptr<Source> source_;
  Annotator annotator_;
  std::vector<std::unique_ptr<Sink>> sinks_;
  EndHandler on_end_;
  LastStateOf last_state_;
  std::optional<Stop> broken_;
  bool after_exclusive_ = false;
  std::optional<Clock::time_point> last_records_;
  Clock::time_point last_backlog_;
};

}  // namespace gpulog
