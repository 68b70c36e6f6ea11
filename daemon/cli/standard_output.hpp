#pragma once

#include <csignal>

#include "sinks/output/device.hpp"

namespace gpulog {

/// From any thread. A reader that has gone, as `head` does, ends the tool as quietly as it ends any other.
inline void write_out(std::string_view text) {
  if (write_all(STDOUT_FILENO, text) == text.size()) return;
  const int error = errno;
  if (error == EPIPE) kill(getpid(), SIGPIPE);
  throw std::system_error{error, std::generic_category(), "cannot write to standard output"};
}

}  // namespace gpulog
