// The traces that this process takes of itself.
#pragma once

#include <atomic>
#include <set>

#include "sinks/lines/destination.hpp"
#include "sinks/trace/trace.hpp"

namespace gpulog {

/// Gives them what the library reads itself.
class LocalTraces final : public Destination {
 public:
  static std::shared_ptr<LocalTraces> of_this_process();

  /// The high half of the id of each of its sessions, by which a daemon finds them.
  [[nodiscard]] u32 process() const { return process_; }

  void add(Trace& trace);
  void remove(Trace& trace);
  [[nodiscard]] bool any() const { return any_; }

  [[nodiscard]] Level lowest_level() const override { return any_ ? Level::kTrace : Level::kOff; }
  void submit(const void* sender, std::shared_ptr<const Chunk> chunk, Done done) override;

 private:
  static u32 random_word();

  const u32 process_ = random_word();
  std::mutex mutex_;
  std::set<Trace*> traces_;
  std::atomic<bool> any_{false};
};

}  // namespace gpulog
