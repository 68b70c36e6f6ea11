#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <vector>

#include "os/thread.hpp"

namespace gpulog {

/// Calls `work` with each index below `count`, handing them out in order to threads that take no signal. Throws what
/// the first call that failed did.
inline void in_parallel(std::size_t count, const auto& work) {
  std::atomic<std::size_t> next{0};
  std::exception_ptr failure;
  std::once_flag failed;
  const auto fail = [&] {
    next = count;
    std::call_once(failed, [&] { failure = std::current_exception(); });
  };
  std::vector<std::thread> threads(
      std::min<std::size_t>(count, std::clamp(std::thread::hardware_concurrency(), 1U, 16U)));
  for (std::thread& thread : threads) {
    try {
      thread = start_thread("gpulog-worker", [&] {
        try {
          for (std::size_t index = 0; (index = next++) < count;) work(index);
        } catch (const std::exception&) {
          fail();
        }
      });
    } catch (const std::exception&) {
      if (&thread == threads.data()) fail();  // One is enough.
      break;
    }
  }
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  if (failure) std::rethrow_exception(failure);
}

/// Lets several threads prepare parts at once, and finish them one at a time, in the order of their indices.
class InOrder {
 public:
  /// Once either call has thrown, no later part waits or is finished.
  void run(std::size_t index, const auto& prepare, const auto& finish) {
    std::unique_lock lock{mutex_, std::defer_lock};
    try {
      prepare();
      lock.lock();
      changed_.wait(lock, [&] { return turn_ == index || has_failed_; });
      if (!has_failed_) finish();
      ++turn_;
      changed_.notify_all();
    } catch (const std::exception&) {
      if (!lock) lock.lock();
      has_failed_ = true;
      changed_.notify_all();
      throw;
    }
  }

  [[nodiscard]] bool has_failed() const { return has_failed_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t turn_ = 0;
  std::atomic<bool> has_failed_{false};
};

}  // namespace gpulog
