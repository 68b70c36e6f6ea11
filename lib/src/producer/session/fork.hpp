// A forked child must neither write to its parent's rings nor keep them alive.
#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Changes in a forked child. What was made in another generation is inert.
u64 fork_generation();

/// Keeps fork() waiting. Hold it from making an fd until a ChildCleanup has it, and likewise when closing it.
[[nodiscard]] std::unique_lock<std::recursive_mutex> hold_forks();

/// A lock that is only ever held briefly, never around hold_forks(), and that a forked child finds free.
[[nodiscard]] std::unique_lock<std::mutex> hold_tables();

/// While this lives, `action` runs in each forked child. It may make system calls only.
class ChildCleanup {
 public:
  explicit ChildCleanup(std::function<void()> action);
  ChildCleanup(const ChildCleanup&) = delete;
  ChildCleanup& operator=(const ChildCleanup&) = delete;
  ~ChildCleanup();

 private:
  std::list<std::function<void()>>::iterator entry_;
};

}  // namespace gpulog
