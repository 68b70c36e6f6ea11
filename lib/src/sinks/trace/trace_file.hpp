// A trace as a file of Chrome's trace JSON, which Perfetto opens.
#pragma once

#include "sinks/trace/trace.hpp"

namespace gpulog {

class TraceFile {
 public:
  /// Throws if it cannot be written, or is another kind of file. An earlier trace stays as it is until `write`.
  explicit TraceFile(const std::string& path);

  /// Gzipped if the name ends in .gz. Returns text for people: the table of regions, and what the file has and lacks.
  [[nodiscard]] std::string write(const Trace& trace) const;

 private:
  std::string path_;
};

}  // namespace gpulog
