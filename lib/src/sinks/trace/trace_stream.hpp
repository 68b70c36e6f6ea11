#pragma once

#include <atomic>
#include <thread>

#include "os/guarded_fd.hpp"
#include "sinks/trace/trace.hpp"

namespace gpulog {

/// Adds what a daemon sends to a trace, on a thread of its own.
class TraceStream {
 public:
  /// `control` is a connection to the daemon's control socket, and `request` a line of JSON. Throws if it does not
  /// answer. `trace` must outlive this.
  TraceStream(Fd control, const std::string& request, Trace& trace);
  TraceStream(const TraceStream&) = delete;
  TraceStream& operator=(const TraceStream&) = delete;
  ~TraceStream();

  /// The daemon's first line. Nothing follows one that has an "error".
  [[nodiscard]] const std::string& reply() const { return reply_; }

  /// Whether the daemon has ended the trace.
  [[nodiscard]] bool has_ended() const { return has_ended_; }

  /// Has the jobs fetch their marks, and waits for those. Returns a line for people if some may be missing.
  std::string finish();

 private:
  std::size_t receive(char* to, std::size_t bytes) const;
  void take_all() const;

  GuardedFd control_;
  Trace* trace_;
  std::string reply_;
  std::string problem_;
  std::atomic<bool> is_finishing_{false};
  std::atomic<bool> has_ended_{false};
  std::thread thread_;
};

}  // namespace gpulog
