// Timing work on a stream from the host.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "gpulog/gpulog.h"

namespace gpulog {

/// Times what is launched on `stream` while it lives, as gpulog_kernel_duration_seconds{kernel="name"}, and opens an
/// NVTX range. It works inside a capture, where it times each replay, and never waits for the GPU.
/// It uses the session of the current GPU; in a host-only session it times the calling thread.
class Timer {
 public:
  explicit Timer(const char* name, CUstream_st* stream = nullptr) : timer_{gpulog_timer_start(name, stream)} {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { gpulog_timer_stop(timer_); }

 private:
  gpulog_timer* timer_;
};

/// Holds a stream until the host has queued the work to be measured, so that launch gaps stay out of the result.
///
/// The stream cannot move while it is held. These therefore hang until the timeout: queuing more than the driver's
/// queue takes (about a thousand launches), any call that synchronises, and the first launch of a lazily loaded kernel.
class StreamGate {
 public:
  explicit StreamGate(CUstream_st* stream, std::chrono::nanoseconds timeout = std::chrono::seconds{5})
      : gate_{gpulog_gate_hold(stream, static_cast<std::uint64_t>(timeout.count() > 0 ? timeout.count() : 0))} {}
  StreamGate(const StreamGate&) = delete;
  StreamGate& operator=(const StreamGate&) = delete;
  ~StreamGate() { release(); }

  /// False if the stream was not held until now, in which case the reason has been printed.
  bool release() {
    if (gate_ != nullptr) held_ = gpulog_gate_release(std::exchange(gate_, nullptr)) != 0;
    return held_;
  }

 private:
  gpulog_gate* gate_;
  bool held_ = false;
};

}  // namespace gpulog
