#include "producer/session/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <memory>

namespace gpulog {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::mutex tables;
  std::list<std::function<void()>> actions;
};

std::atomic<u64> generation{0};
Registry* current = nullptr;  // Never freed, so that it outlives every static object that uses it.

void start_child() {
  for (const auto& action : current->actions) action();
  std::construct_at(current);  // It is locked in the name of a thread that the child does not have.
  ++generation;
}

Registry& registry() {
  static const int kInstalled = [] {
    current = new Registry;
    return pthread_atfork([] { current->mutex.lock(), current->tables.lock(); },
                          [] { current->tables.unlock(), current->mutex.unlock(); }, start_child);
  }();
  (void)kInstalled;
  return *current;
}

}  // namespace

u64 fork_generation() { return generation.load(std::memory_order_relaxed); }

std::unique_lock<std::recursive_mutex> hold_forks() { return std::unique_lock{registry().mutex}; }

std::unique_lock<std::mutex> hold_tables() { return std::unique_lock{registry().tables}; }

ChildCleanup::ChildCleanup(std::function<void()> action) {
  const auto held = hold_forks();
  entry_ = registry().actions.insert(registry().actions.end(), std::move(action));
}

ChildCleanup::~ChildCleanup() {
  const auto held = hold_forks();
  registry().actions.erase(entry_);
}

}  // namespace gpulog
