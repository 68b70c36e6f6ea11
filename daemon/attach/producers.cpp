#include "attach/producers.hpp"

namespace gpulog {

Producers::Producers(boost::asio::io_context& io, Pipeline& pipeline, FdStore& store,
                     boost::asio::thread_pool& reporters, bool cuda_ipc)
    : names_{io}, context_{io,        pipeline,
                           store,     names_,
                           mappers_,  driver_calls_,
                           reporters, cuda_ipc,
                           false,     [this](Producer& producer) {
                 producers_.erase(producer.shared_from_this()); }} {}

void Producers::resume() {
  FdStore& store = context_.store;
  for (auto& [name, socket] : store.take(Producer::kStoredPrefix)) {
    if (const auto producer = make(std::move(socket))) {
      producer->resume(name);
    } else {
      store.forget(name);
    }
  }
}

Producers::~Producers() {
  mappers_.join();
  driver_calls_.join();
}

std::shared_ptr<Producer> Producers::make(Fd socket) {
  try {
    return *producers_.insert(std::make_shared<Producer>(context_, std::move(socket))).first;
  } catch (const std::runtime_error&) {  // It has been told, and counted.
    return nullptr;
  }
}

void Producers::add(Fd socket) {
  if (const auto producer = make(std::move(socket))) producer->start();
}

void Producers::reconfigure(bool cuda_ipc) {
  context_.cuda_ipc = cuda_ipc;
  for (const auto& producer : producers_) producer->restart_feeds();
}

/// Jobs whose rings are done at once must not stand unread while another's log is slow, so they get a second turn.
bool Producers::pause(Clock::time_point now) {
  constexpr std::chrono::milliseconds kQuick{250};
  constexpr std::chrono::seconds kLate{3};
  context_.paused = true;
  if (!pausing_since_) pausing_since_ = now;
  const Clock::duration elapsed = now - *pausing_since_;
  const bool is_first_look = !slow_ && elapsed >= kQuick;
  if (is_first_look) slow_.emplace(producers_.begin(), producers_.end());
  // On a busy machine a quick one can be late. One that is really slow would only fill its log's queue again.
  if (is_first_look || (slow_ && elapsed < kLate && std::ranges::any_of(*slow_, &Producer::has_feeds))) {
    std::erase_if(*slow_, [](const auto& producer) {
      const bool has_stopped = !producer->has_feeds();
      if (has_stopped) producer->unpark();
      return has_stopped;
    });
  }
  const bool is_anyone_slow = slow_ && std::ranges::any_of(*slow_, &Producer::has_feeds);
  if (!is_anyone_slow) std::ranges::for_each(producers_, &Producer::park);
  return !any(&Producer::has_feeds);
}

bool Producers::any(bool (Producer::*test)() const) const {
  return std::ranges::any_of(producers_, [test](const auto& producer) { return (*producer.*test)(); });
}

}  // namespace gpulog
