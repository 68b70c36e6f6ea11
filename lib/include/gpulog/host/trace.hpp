#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "gpulog/gpulog.h"

namespace gpulog {

/// Takes a trace of this process for as long as it lives, and then writes it for Perfetto. See docs/tracing.md.
class Trace {
 public:
  /// Throws std::runtime_error if the file cannot be written, or the daemon refuses.
  explicit Trace(const std::string& path) : trace_{gpulog_trace_start(path.c_str())} {
    if (trace_ == nullptr) fail();
  }
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() {
    if (gpulog_trace_finish(trace_) == nullptr) (void)std::fprintf(stderr, "gpulog: %s\n", gpulog_last_error());
  }

  /// Writes the file now, and returns the table of regions. It waits for no kernel, so synchronise first.
  std::string finish() {
    const char* table = gpulog_trace_finish(std::exchange(trace_, nullptr));
    if (table == nullptr) fail();
    return table;
  }

 private:
  [[noreturn]] static void fail() { throw std::runtime_error{std::string{"gpulog: "} + gpulog_last_error()}; }

  gpulog_trace* trace_;
};

}  // namespace gpulog
