#pragma once

#include "cli/commands.hpp"
#include "sinks/trace/trace_file.hpp"
#include "sinks/trace/trace_stream.hpp"

namespace gpulog {

/// A trace that the tool is taking through the daemon.
class TraceInProgress {
 public:
  /// Throws if the daemon refuses.
  TraceInProgress(TraceFile file, const TraceOptions& options, Fd control);

  /// How many it covered at its start.
  [[nodiscard]] u64 sessions() const { return sessions_; }
  [[nodiscard]] bool has_ended() const { return stream_.has_ended(); }

  /// Gets the jobs' last marks, writes the file, and returns the table and what else there is to say.
  std::string write();

 private:
  TraceFile file_;
  Trace trace_;
  TraceStream stream_;
  u64 sessions_ = 0;
};

}  // namespace gpulog
