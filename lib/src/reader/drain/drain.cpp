#include "reader/drain/drain.hpp"

#include "os/thread.hpp"

namespace gpulog {
namespace {

/// A look at an idle ring costs about half a microsecond of cache misses, so a crowd of them is looked at less often.
Clock::duration probe_interval_for(std::size_t feeds) {
  return std::chrono::milliseconds{feeds <= 64 ? 12 : feeds <= 128 ? 24 : 48};
}

}  // namespace

Drain::Drain(unsigned workers, std::function<Clock::time_point()> clock) : clock_{std::move(clock)} {
  if (workers == 0) return;
  threads_.reserve(workers + 1);
  try {
    threads_.push_back(start_thread("gpulog-beat", [this, stopped = stopped_.get_future()] { keep_beating(stopped); }));
    for (unsigned i = 0; i < workers; ++i) threads_.push_back(start_thread("gpulog-drain", [this] { work(); }));
  } catch (...) {
    stop();
    throw;
  }
}

void Drain::keep_beating(const std::future<void>& stopped) {
  while (stopped.wait_for(Heartbeat::kEvery) == std::future_status::timeout) heartbeat_->beat();
}

void Drain::stop() {
  {
    const std::scoped_lock lock{mutex_};
    if (!std::exchange(stopping_, true)) stopped_.set_value();
  }
  watch_.notify_all();
  help_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  for (const auto& feed : *feeds_) feed->abandon();
}

std::shared_ptr<Feed> Drain::add(std::unique_ptr<Source> source, std::vector<std::unique_ptr<Sink>> sinks,
                                 std::shared_ptr<Heartbeat::Duty> duty, Feed::EndHandler on_end,
                                 Feed::LastStateOf last_state) {
  auto feed = std::make_shared<Feed>(std::move(source), std::move(sinks), std::move(duty), std::move(on_end),
                                     std::move(last_state), [this] { wake(); });
  {
    const std::scoped_lock lock{mutex_};
    auto longer = std::make_shared<Feeds>(*feeds_);
    longer->push_back(feed);
    feeds_ = std::move(longer);
  }
  wake();
  return feed;
}

void Drain::wake() {
  const std::scoped_lock lock{mutex_};
  woken_ = true;
  (watched_ ? watch_ : help_).notify_one();
}

std::shared_ptr<const Drain::Feeds> Drain::live_feeds() {
  const std::scoped_lock lock{mutex_};
  if (has_ended_feeds_.exchange(false)) {
    auto live = std::make_shared<Feeds>(*feeds_);
    std::erase_if(*live, [](const auto& feed) { return feed->ended(); });
    feeds_ = std::move(live);
  }
  return feeds_;
}

void Drain::supervise(const Feeds& feeds, Clock::time_point now) {
  constexpr std::chrono::milliseconds kEvery{240};  // A multiple of every probe interval.
  last_sign_of_life_ = now;
  if (now < next_supervision_.load()) return;
  next_supervision_ = next_multiple(now, kEvery);
  for (const auto& feed : feeds) feed->supervise(now);
}

Clock::time_point Drain::make_round(Batch& batch) {
  const std::shared_ptr<const Feeds> feeds = live_feeds();
  int backlogs = 0;
  Feed::Round round{clock_(), probe_interval_for(feeds->size()), [this, &backlogs](bool has_long_work) {
                      if ((++backlogs > 1 || has_long_work) && sleepers_ != 0) help_.notify_one();
                    }};
  Clock::time_point& now = round.now;
  Clock::time_point next = Clock::time_point::max();
  for (const auto& feed : *feeds) {
    if (feed->due() <= now) feed->prefetch();
  }
  for (const auto& feed : *feeds) {
    // Among hundreds of flooding rings, one round can take many seconds.
    if (feed->due() <= now && feed->pass(batch, round)) supervise(*feeds, now = clock_());
    if (feed->ended()) has_ended_feeds_ = true;
    next = std::min(next, feed->due());
  }
  supervise(*feeds, now);
  return std::min(next, next_supervision_.load());
}

void Drain::work() {
  Batch batch;
  std::unique_lock lock{mutex_};
  while (!stopping_) {
    woken_ = false;
    lock.unlock();
    Clock::time_point next;
    try {
      next = make_round(batch);
    } catch (const std::exception&) {  // Feeds tell of their own failures. The rest can wait for memory.
      next = clock_() + std::chrono::milliseconds{10};
    }
    lock.lock();
    if (woken_ || stopping_ || has_ended_feeds_ || next <= clock_()) continue;
    if (!std::exchange(watched_, true)) {
      watch_.wait_until(lock, next);
      watched_ = false;
    } else {
      watch_.notify_one();  // The watcher's deadline may predate what this worker did.
      ++sleepers_;
      help_.wait(lock);
      --sleepers_;
    }
  }
}

}  // namespace gpulog
