#pragma once

#include <algorithm>
#include <atomic>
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

}  // namespace gpulog
