#include "reader/drain/feed.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kActiveInterval = 500us;
constexpr Clock::duration kActiveFor = 2s;

}  // namespace

Feed::Feed(std::unique_ptr<Source> source, std::vector<std::unique_ptr<Sink>> sinks,
           std::shared_ptr<Heartbeat::Duty> duty, EndHandler on_end, LastStateOf last_state, std::function<void()> wake)
    : duty_{std::move(duty)},
      window_{std::make_shared<CommitWindow>(source->segment(), [this, wake = std::move(wake)] { hurry(), wake(); })},
      source_{std::move(source)},
      annotator_{source_->sites()},
      sinks_{std::move(sinks)},
      on_end_{std::move(on_end)},
      last_state_{std::move(last_state)} {}

void Feed::end(Ending ending) {
  if (ending > ending_) ending_ = ending;
  hurry();
}

void Feed::abandon() {
  if (window_) std::exchange(window_, nullptr)->abandon();
  duty_.reset();
  sinks_.clear();
  source_.reset();
  on_end_ = {};
  last_state_ = {};
  due_ = Clock::time_point::max();
  phase_ = Phase::kEnded;
}

bool Feed::is_idle(const Round& round) {
  if (round.now >= idle_until_ || hurried_ || probe_.has_news()) return false;
  due_.store(next_multiple(round.now, round.probe_interval), std::memory_order_relaxed);
  note_nothing_read();
  return true;
}

void Feed::note_nothing_read() {
  if (window_->empty()) duty_->note_caught_up();
}

bool Feed::has_room(bool congested) {
  // Before the look, so that a commit which comes after it has the last word.
  due_ = Clock::time_point::max();
  return window_->is_below(congested || after_exclusive_ || phase_ != Phase::kReading ? 1 : kWindow);
}

void Feed::poll(Batch& batch, Clock::time_point now, bool congested) {
  const bool all_committed = window_->empty();  // Before the losses, which precede their commits.
  if (const auto losses = window_->take_losses()) {
    for (std::size_t i = 0; i < losses->size(); ++i) source_->lose(static_cast<Loss>(i), losses->at(i));
  }
  source_->poll(batch, {now, ending_, all_committed, congested ? kCongestedRecords : Batch::kRecords});
  if (phase_ == Phase::kSummingUp) {
    if (last_state_ && source_->stop().reason == Stop::Reason::kFinished) {
      if (!source_->is_closed()) annotator_.add_death(batch, last_state_());
      if (const u64 status = source_->exit_status(); status != 0 && source_->is_closed())
        annotator_.add_failure(batch, last_state_(), status);
    }
    phase_ = Phase::kEnding;
  }
  if (batch.last) phase_ = Phase::kSummingUp;
  after_exclusive_ = batch.exclusive;
  annotator_.annotate(batch);
}

/// The longer ago the ring had a backlog, the longer the next poll can wait.
void Feed::schedule(const Batch& batch, const Round& round) {
  const Clock::time_point now = round.now;
  if (!batch.records.empty() || !last_records_) last_records_ = now;
  if (batch.more) last_backlog_ = now;
  const bool urgent = batch.more || phase_ != Phase::kReading;
  const bool active = urgent || now - *last_records_ < kActiveFor || ending_ != Ending::kNone;
  due_ = active ? now + std::min((now - last_backlog_) / 8, kActiveInterval) : next_multiple(now, round.probe_interval);
  idle_until_ = active ? now : next_multiple(now, 20 * round.probe_interval);
  probe_ = source_->probe();
  probed_word_.store(probe_.word, std::memory_order_relaxed);
  if (hurried_ || urgent) due_ = now;
}

void Feed::finish(std::unique_lock<std::mutex>& lock) {
  const Stop stop = broken_ ? *broken_ : source_->stop();
  const EndHandler on_end = std::move(on_end_);
  abandon();
  lock.unlock();  // The handler may call `end`.
  on_end(stop);
}

bool Feed::pass(Batch& batch, const Round& round) {
  std::unique_lock lock{polling_, std::try_to_lock};
  if (!lock || ended() || is_idle(round)) return false;
  const bool congested = std::ranges::any_of(sinks_, &Sink::is_congested);
  if (!has_room(congested)) return false;
  if (phase_ == Phase::kEnding) {
    finish(lock);
    return false;
  }
  hurried_ = false;
  duty_->attend();
  due_ = round.now + kActiveInterval;        // So that no other worker spins on the lock meanwhile.
  std::shared_ptr<const Delivery> delivery;  // Outlives an exception, which would otherwise commit the batch.
  try {
    poll(batch, round.now, congested);
    return deliver(batch, round, lock, delivery);
  } catch (const std::exception& error) {
    if (!lock) lock.lock();
    break_off(error);
    return false;
  }
}

/// Leaves all open batches to the ring's next reader, since a repeat is better than a gap. It allocates nothing.
void Feed::break_off(const std::exception& error) {
  window_->cancel_commits();
  for (const auto& sink : sinks_) sink->break_off();
  broken_ = {Stop::Reason::kBroken,
             dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : "internal error"};
  phase_ = Phase::kEnding;
  hurry();
}

bool Feed::deliver(Batch& batch, const Round& round, std::unique_lock<std::mutex>& lock,
                   std::shared_ptr<const Delivery>& delivery) {
  if (batch.empty()) {
    note_nothing_read();
    schedule(batch, round);
    return false;
  }

  delivery = window_->open(batch);
  std::vector<Sink::Work> work;
  for (const auto& sink : sinks_) {
    for (const Site* site : batch.new_sites) sink->prepare(*site);
    if (Sink::Work left = sink->accept(batch, delivery)) work.push_back(std::move(left));
  }
  schedule(batch, round);
  lock.unlock();
  if (batch.more && batch.records.size() >= batch.most_records / 4) round.on_backlog(!work.empty() && !batch.exclusive);
  // Holding `delivery` keeps the feed from ending, and so its sinks and sites alive.
  for (const Sink::Work& each : work) each();
  return true;
}

void Feed::supervise(Clock::time_point now) {
  const std::unique_lock lock{polling_, std::try_to_lock};
  if (!lock || ended()) return;
  duty_->attend();
  if (window_->empty()) return;
  for (const auto& sink : sinks_) sink->supervise(now);
}

}  // namespace gpulog
