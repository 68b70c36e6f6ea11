#include "reader/drain/heartbeat.hpp"

namespace gpulog {

// The list's node is made and freed outside the lock, since the allocator may wait for a thread that has no CPU.
Heartbeat::Duty::Duty(std::shared_ptr<Heartbeat> heartbeat, SegmentView segment)
    : heartbeat_{std::move(heartbeat)}, segment_{std::move(segment)} {
  std::list<Duty*> node{this};
  place_ = node.begin();
  const std::scoped_lock lock{heartbeat_->mutex_};
  heartbeat_->duties_.splice(heartbeat_->duties_.end(), node);
}

Heartbeat::Duty::~Duty() {
  std::list<Duty*> node;
  const std::scoped_lock lock{heartbeat_->mutex_};
  node.splice(node.end(), heartbeat_->duties_, place_);
}

void Heartbeat::beat() {
  const std::scoped_lock lock{mutex_};
  for (Duty* duty : duties_) {
    if (duty->is_caught_up_.exchange(false) || duty->unattended_beats_ >= kMostUnattendedBeats) continue;
    ++duty->unattended_beats_;
    __atomic_add_fetch(&duty->segment_.header().progress.heartbeat, 1, __ATOMIC_RELAXED);
  }
}

}  // namespace gpulog
