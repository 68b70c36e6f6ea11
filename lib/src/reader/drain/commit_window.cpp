#include "reader/drain/commit_window.hpp"

namespace gpulog {

Delivery::~Delivery() { window_->complete(turn_); }

void Delivery::lose(Loss loss, u64 count) const {
  if (count == 0) return;
  const std::scoped_lock lock{window_->mutex_};
  window_->losses_.at(static_cast<std::size_t>(loss)) += count;
  window_->has_losses_ = true;
}

std::shared_ptr<const Delivery> CommitWindow::open(const Batch& batch) {
  const std::scoped_lock lock{mutex_};
  open_.push_back({batch.updates});
  try {
    auto delivery = std::make_shared<Delivery>(shared_from_this(), first_turn_ + open_.size() - 1);
    size_ = open_.size();
    return delivery;
  } catch (const std::bad_alloc&) {
    open_.pop_back();
    throw;
  }
}

void CommitWindow::cancel_commits() {
  const std::scoped_lock lock{mutex_};
  for (Open& batch : open_) batch.updates.clear();
}

bool CommitWindow::is_below(std::size_t size) {
  if (size_ < size) return true;
  const std::scoped_lock lock{mutex_};
  wanted_below_ = open_.size() < size ? 0 : size;
  return wanted_below_ == 0;
}

std::optional<LossCounts> CommitWindow::take_losses() {
  if (!has_losses_) return std::nullopt;
  const std::scoped_lock lock{mutex_};
  has_losses_ = false;
  return std::exchange(losses_, {});
}

void CommitWindow::abandon() {
  const std::scoped_lock lock{mutex_};
  on_room_ = {};
}

void CommitWindow::complete(u64 turn) {
  const std::scoped_lock lock{mutex_};
  if (!on_room_) return;
  open_[turn - first_turn_].complete = true;
  const abi::Progress& progress = segment_.header().progress;
  const u64 cursor = load_shared(&progress.cursor);
  for (; !open_.empty() && open_.front().complete; open_.pop_front(), ++first_turn_) {
    for (const Batch::Update& update : open_.front().updates) {
      if (update.conditional) {
        replace_shared(update.word, update.only_if, update.value);
      } else {
        store_shared(update.word, update.value);
      }
    }
  }
  if (load_shared(&progress.cursor) != cursor) {
    segment_.grant_room();
    if (load_shared(&progress.patience) == abi::kGivenUp) segment_.set_patience(abi::kPatient, abi::kGivenUp);
  }
  size_ = open_.size();
  if (open_.size() >= wanted_below_) return;
  wanted_below_ = 0;
  on_room_();
}

}  // namespace gpulog
