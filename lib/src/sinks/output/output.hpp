#pragma once

#include <string>

#include "sinks/lines/destination.hpp"
#include "sinks/output/device.hpp"

namespace gpulog {

/// Writes chunks on a thread of its own, which runs while there is work, so that a write that never returns holds up
/// nothing else. Senders take turns piece by piece, so that a quiet one does not queue behind a flood.
///
/// A slow device holds chunks back, and with them their writers. One that takes longer than its patience over
/// kProgressBytes is stuck: all that is queued, or is submitted before it is ready again, counts as lost.
/// gpulog's own events are never counted but kept, and written first once the device works: they say what is missing.
class Output final : public Destination {
 public:
  static constexpr std::size_t kProgressBytes = 64 << 10;
  static constexpr std::size_t kCongestedBytes = 16 << 20;

  /// While it is stuck it keeps up to `backlog_bytes` of records as it does events, and calls them written.
  explicit Output(std::unique_ptr<Device> device, std::size_t backlog_bytes = 0);
  /// What is unwritten is dropped. Call `finish` first.
  ~Output() override;

  [[nodiscard]] bool wants_text() const override;
  void submit(const void* sender, std::shared_ptr<const Chunk> chunk, Done done) override;
  [[nodiscard]] bool is_congested() const override;

  /// Only the time between calls counts against the device, and at most half a second for each. So a pause of the
  /// whole process is not taken for a stuck device.
  void supervise(Clock::time_point now) override;

  /// Waits until all is written and the device is at rest, or it has failed. Returns false if it is stuck, or the
  /// deadline has passed.
  bool finish(Clock::time_point deadline = Clock::time_point::max());

  /// Whether the last `submit` could start no thread, and so gave its chunk up.
  [[nodiscard]] bool lacks_thread() const;

  /// Removes and returns the lines that it has kept for when the device works again.
  std::string take_kept();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace gpulog
