// Hands live chunks to the clients of `gpulog tail` or `gpulog trace`. A slow one is told what it skipped, and never
// slows a job.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "reader/decode/ring.hpp"
#include "sinks/lines/destination.hpp"

namespace gpulog {

class TailHub {
 public:
  /// What a client may see, and wants to. The client applies its finer filters itself.
  struct Interest {
    std::optional<u32> uid;
    std::string app;
    std::string rank;
    Level level = Level::kTrace;
    std::string pid = {};
    std::string process = {};  ///< The high half of a session's id.

    [[nodiscard]] bool covers(const Ring& ring) const;
  };

  /// So much may be queued for a client.
  explicit TailHub(std::size_t queue_bytes) : queue_bytes_{queue_bytes} {}

  class Subscription;

  /// `notify` is called, from any thread, when `take` has something new. It must not block.
  std::shared_ptr<Subscription> subscribe(Interest interest, std::function<void()> notify);
  void unsubscribe(const std::shared_ptr<Subscription>& subscription);

  /// The next lines, after a count of those that were skipped before them. Both are empty if there is nothing.
  std::pair<u64, std::shared_ptr<const Chunk>> take(Subscription& subscription);

  /// The hub must outlive it.
  std::shared_ptr<Destination> tap(const Ring& ring);

 private:
  class Tap;

  std::size_t queue_bytes_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Subscription>> subscriptions_;
  std::atomic<bool> any_{false};
};

}  // namespace gpulog
