// Which step records `gpulog run` shows: as many as a person can read, whatever the number of ranks and records.
#pragma once

#include "sinks/lines/line_sink.hpp"

namespace gpulog {

class StepThinning : public std::enable_shared_from_this<StepThinning> {
 public:
  explicit StepThinning(bool shows_all) : shows_all_{shows_all} {}

  /// For the text of one ring. It lets all but step records through.
  [[nodiscard]] LineSink::Options options_for_ring();

  [[nodiscard]] bool has_hidden_any() const { return has_hidden_any_; }

 private:
  class RingState;

  bool take_line(Clock::time_point now);

  bool shows_all_;
  std::atomic<bool> has_hidden_any_{false};
  std::atomic<u32> sites_{0};  ///< That are being written, in all rings.
  std::mutex mutex_;
  Clock::time_point paid_until_;
};

}  // namespace gpulog
