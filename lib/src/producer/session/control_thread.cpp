#include "producer/session/control_thread.hpp"

#include "os/thread.hpp"
#include "producer/gpu/tools.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;
constexpr auto kPatience = 3s;
constexpr auto kPatienceUnderTool = 600s;

/// A round that was blocked before the wait began uses up the patience too, so a program is held up only once.
Clock::time_point deadline_after(Clock::time_point busy_since) {
  return std::min(busy_since, Clock::now()) + (is_under_tool() ? kPatienceUnderTool : kPatience);
}

}  // namespace

ControlThread::ControlThread(std::function<void()> upkeep) {
  thread_ = start_thread("gpulog-control", [state = state_, upkeep = std::move(upkeep)] {
    std::unique_lock lock{state->mutex};
    while (true) {
      state->changed.wait_for(lock, 250ms, [&] { return state->stopping || state->requested != state->served; });
      if (state->stopping) break;
      const u64 request = state->requested;
      state->busy_since = Clock::now();
      lock.unlock();
      survive("totals and waits may be late", upkeep);
      lock.lock();
      state->busy_since = Clock::time_point::max();
      state->served = request;
      state->changed.notify_all();
    }
    state->stopped = true;
    state->changed.notify_all();
  });
}

ControlThread::~ControlThread() {
  std::unique_lock lock{state_->mutex};
  state_->stopping = true;
  state_->changed.notify_all();
  const bool stopped =
      state_->changed.wait_until(lock, deadline_after(state_->busy_since), [this] { return state_->stopped; });
  lock.unlock();
  stopped ? thread_.join() : thread_.detach();
}

void ControlThread::request() {
  const std::scoped_lock lock{state_->mutex};
  ++state_->requested;
  state_->changed.notify_all();
}

bool ControlThread::run_once() {
  std::unique_lock lock{state_->mutex};
  const u64 request = ++state_->requested;
  state_->changed.notify_all();
  return state_->changed.wait_until(lock, deadline_after(state_->busy_since),
                                    [&] { return state_->served >= request; });
}

}  // namespace gpulog
