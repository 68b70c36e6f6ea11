#pragma once

#include "cli/commands.hpp"
#include "sinks/trace/trace_file.hpp"
#include "sinks/trace/trace_stream.hpp"

namespace gpulog {

/// A trace that the tool is taking through the daemon.
class TraceInProgress {
 public:
  /// Throws if the file cannot be written, or the daemon refuses.
  TraceInProgress(const TraceOptions& options, Fd control);

  /// How many it covered at its start.
  [[nodiscard]] u64 sessions() const { return sessions_; }
  [[nodiscard]] bool has_ended() const { return stream_.has_ended(); }

  /// Gets the jobs' last marks.
  void end() { problem_ = stream_.finish(); }

  /// Writes the file, and returns the table and what else there is to say.
  std::string write();

 private:
  TraceFile file_;
  Trace trace_;
  TraceStream stream_;
  u64 sessions_ = 0;
  std::string problem_;
};

}  // namespace gpulog
