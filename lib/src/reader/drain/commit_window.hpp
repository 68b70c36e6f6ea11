// The batches of one ring that have been read and not yet committed.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

#include "reader/decode/record.hpp"
#include "reader/sources/loss.hpp"
#include "reader/sources/segment_view.hpp"

namespace gpulog {

class CommitWindow;

/// A batch is complete when the last pointer to its Delivery is let go, on whichever thread that happens.
/// Whoever holds one must first write the batch's records or count them as lost.
class Delivery {
 public:
  Delivery(std::shared_ptr<CommitWindow> window, u64 turn) : window_{std::move(window)}, turn_{turn} {}
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  ~Delivery();

  void lose(Loss loss, u64 count) const;

 private:
  std::shared_ptr<CommitWindow> window_;
  u64 turn_;
};

/// Batches complete in any order, and are committed in the order in which they were opened.
class CommitWindow : public std::enable_shared_from_this<CommitWindow> {
 public:
  /// `on_room` is called with the window locked.
  CommitWindow(SegmentView segment, std::function<void()> on_room)
      : segment_{std::move(segment)}, on_room_{std::move(on_room)} {}

  /// Keeps the updates that commit the batch.
  std::shared_ptr<const Delivery> open(const Batch& batch);

  /// Whether fewer than `size` batches are open. If not, `on_room` is called once they are.
  bool is_below(std::size_t size);

  [[nodiscard]] bool empty() const { return size_ == 0; }

  /// What has been lost since the last call.
  std::optional<LossCounts> take_losses();

  /// The open batches will complete without a commit.
  void cancel_commits();

  /// Commits nothing more and calls nobody. The ring's next reader will find the records of the open batches.
  void abandon();

 private:
  friend class Delivery;
  struct Open {
    std::vector<Batch::Update> updates;
    bool complete = false;
  };

  void complete(u64 turn);

  SegmentView segment_;  ///< Keeps the words of the updates mapped.
  std::atomic<std::size_t> size_{0};
  std::atomic<bool> has_losses_{false};

  std::mutex mutex_;
  std::function<void()> on_room_;  ///< Empty once abandoned.
  std::deque<Open> open_;
  u64 first_turn_ = 0;
  std::size_t wanted_below_ = 0;
  LossCounts losses_{};
};

}  // namespace gpulog
