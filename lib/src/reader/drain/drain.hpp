// The one loop from sources to sinks, in the daemon and in a library that has no daemon.
#pragma once

#include <condition_variable>
#include <future>
#include <thread>

#include "reader/drain/feed.hpp"

namespace gpulog {

/// One worker keeps watch over all feeds. The others sleep until there is a backlog.
class Drain {
 public:
  /// With no workers, the caller makes the rounds and the beats.
  explicit Drain(unsigned workers, std::function<Clock::time_point()> clock = Clock::now);
  Drain(const Drain&) = delete;
  Drain& operator=(const Drain&) = delete;
  ~Drain() { stop(); }

  /// Stops after the batches in hand, and drops the feeds. End them first to deliver the rest.
  void stop();

  [[nodiscard]] Heartbeat& heartbeat() const { return *heartbeat_; }

  /// `duty` is the heartbeat's for the source's segment.
  std::shared_ptr<Feed> add(std::unique_ptr<Source> source, std::vector<std::unique_ptr<Sink>> sinks,
                            std::shared_ptr<Heartbeat::Duty> duty, Feed::EndHandler on_end,
                            Feed::LastStateOf last_state = {});

  /// Call after Feed::end or Feed::hurry.
  void wake();

  /// Gives each feed that is due one batch, so that a flooding ring cannot starve a quiet one.
  /// Returns when the next one is due.
  Clock::time_point make_round(Batch& batch);

  /// When a worker last finished a batch or a round of all feeds. It ages only if every worker is stuck.
  [[nodiscard]] Clock::time_point last_sign_of_life() const { return last_sign_of_life_; }

 private:
  using Feeds = std::vector<std::shared_ptr<Feed>>;

  void work();
  void keep_beating(const std::future<void>& stopped);
  std::shared_ptr<const Feeds> live_feeds();
  void supervise(const Feeds& feeds, Clock::time_point now);

  std::function<Clock::time_point()> clock_;
  std::mutex mutex_;
  std::condition_variable watch_;
  std::condition_variable help_;
  std::shared_ptr<const Feeds> feeds_ = std::make_shared<Feeds>();
  bool watched_ = false;
  bool woken_ = false;
  bool stopping_ = false;
  std::atomic<unsigned> sleepers_{0};
  std::atomic<bool> has_ended_feeds_{false};
  std::atomic<Clock::time_point> last_sign_of_life_{clock_()};
  std::atomic<Clock::time_point> next_supervision_{};
  std::shared_ptr<Heartbeat> heartbeat_ = std::make_shared<Heartbeat>();
  std::promise<void> stopped_;  ///< For the thread that beats, which must not wait for `mutex_`.
  std::vector<std::thread> threads_;
};

}  // namespace gpulog
