// Waits of host threads that meet in one place, or do not nest.
#include <ucontext.h>

#include <array>

#include "scenario.hpp"

namespace {

std::array<ucontext_t, 3> contexts;  // The thread's own is the last.

void wait_in_fiber(int index) {
  GPULOG_WAIT("fiber {index}", index);
  swapcontext(&contexts.at(static_cast<std::size_t>(index)), &contexts[2]);
}

[[gnu::noinline]] void prepare_fiber(int index, std::vector<char>& stack) {
  ucontext_t& context = contexts.at(static_cast<std::size_t>(index));
  getcontext(&context);
  context.uc_stack = {stack.data(), 0, stack.size()};
  context.uc_link = &contexts[2];
  makecontext(&context, reinterpret_cast<void (*)()>(wait_in_fiber), 1, index);
}

[[gnu::noinline]] void switch_to(std::size_t index) { swapcontext(&contexts[2], &contexts.at(index)); }

void stall_twice(const Options& options) {
  {
    GPULOG_WAIT("second");
    options.pause("second");
  }
  GPULOG_WAIT("third");
  options.pause("third");
}

void recurse(const Options& options, int depth) {  // NOLINT(misc-no-recursion)
  GPULOG_WAIT("depth {}", depth);
  if (depth != 1) return recurse(options, depth - 1);
  {
    GPULOG_WAIT("ended");
  }
  GPULOG_WAIT("deepest");
  options.pause("waiting");
}

}  // namespace

SCENARIO(recursion) {
  const gpulog::Session session{"recursion", options.session()};
  recurse(options, 500);
}

/// The first fiber to enter a wait is the first to leave it. Then the thread stalls in another.
SCENARIO(fibers) {
  const gpulog::Session session{"fibers", options.session()};
  std::vector<std::vector<char>> stacks(2, std::vector<char>(1 << 18));
  prepare_fiber(0, stacks[0]);
  prepare_fiber(1, stacks[1]);
  for (std::size_t turn = 0; turn < 4; ++turn) switch_to(turn % 2);
  GPULOG_WAIT("last");
  options.pause("waiting");
}

/// While one thread stays stalled, another stalls in one wait, and then in a second.
SCENARIO(stalls_in_turn) {
  const gpulog::Session session{"stalls", options.session()};
  GPULOG_WAIT("first");
  std::thread{stall_twice, std::cref(options)}.join();
}
