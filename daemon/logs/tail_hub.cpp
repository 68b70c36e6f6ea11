#include "logs/tail_hub.hpp"

#include "config/glob.hpp"

namespace gpulog {

class TailHub::Subscription {
 public:
  Interest interest;
  std::function<void()> notify;
  std::deque<std::pair<u64, std::shared_ptr<const Chunk>>> queue;
  std::size_t queued_bytes = 0;
  u64 skipped = 0;
};

class TailHub::Tap final : public Destination {
 public:
  Tap(TailHub& hub, Ring ring) : hub_{&hub}, ring_{std::move(ring)} {}

  [[nodiscard]] Level lowest_level() const override {
    Level lowest = Level::kOff;
    for_each_interested([&lowest](const Subscription& each) { lowest = std::min(lowest, each.interest.level); });
    return lowest;
  }

  [[nodiscard]] bool wants_text() const override {
    bool has_room = false;
    for_each_interested(
        [&](const Subscription& each) { has_room = has_room || each.queued_bytes < hub_->queue_bytes_; });
    return has_room;
  }

  void submit(const void* /*sender*/, std::shared_ptr<const Chunk> chunk, Done done) override {
    for_each_interested([&](Subscription& each) {
      const bool was_idle = each.queue.empty() && each.skipped == 0;
      each.skipped += chunk->skipped;
      if (each.queued_bytes >= hub_->queue_bytes_) {
        each.skipped += chunk->records + chunk->events.size();
      } else {
        each.queue.emplace_back(std::exchange(each.skipped, 0), chunk);
        each.queued_bytes += chunk->text.capacity();
      }
      if (was_idle) each.notify();
    });
    done(0);
  }

 private:
  void for_each_interested(const std::function<void(Subscription&)>& visit) const {
    if (!hub_->any_) return;
    const std::scoped_lock lock{hub_->mutex_};
    for (const auto& each : hub_->subscriptions_) {
      if (each->interest.covers(ring_)) visit(*each);
    }
  }

  TailHub* hub_;
  Ring ring_;
};

bool TailHub::Interest::covers(const Ring& ring) const {
  const auto is = [](const std::string& wanted, const std::string& actual) {
    return wanted.empty() || wanted == actual;
  };
  return uid.value_or(ring.peer.uid) == ring.peer.uid && fits_glob(app, ring.label("app")) &&
         is(rank, ring.label("rank")) && is(pid, std::to_string(ring.pid)) &&
         is(process, std::to_string(ring.session >> 32));
}

std::shared_ptr<TailHub::Subscription> TailHub::subscribe(Interest interest, std::function<void()> notify) {
  auto subscription = std::make_shared<Subscription>();
  subscription->interest = std::move(interest);
  subscription->notify = std::move(notify);
  const std::scoped_lock lock{mutex_};
  subscriptions_.push_back(subscription);
  any_ = true;
  return subscription;
}

void TailHub::unsubscribe(const std::shared_ptr<Subscription>& subscription) {
  const std::scoped_lock lock{mutex_};
  std::erase(subscriptions_, subscription);
  any_ = !subscriptions_.empty();
}

std::pair<u64, std::shared_ptr<const Chunk>> TailHub::take(Subscription& subscription) {
  const std::scoped_lock lock{mutex_};
  if (subscription.queue.empty()) return {std::exchange(subscription.skipped, 0), nullptr};
  auto next = std::move(subscription.queue.front());
  subscription.queue.pop_front();
  subscription.queued_bytes -= next.second->text.capacity();
  return next;
}

std::shared_ptr<Destination> TailHub::tap(const Ring& ring) { return std::make_shared<Tap>(*this, ring); }

}  // namespace gpulog
