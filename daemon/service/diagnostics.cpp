#include "service/diagnostics.hpp"

#include <poll.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <climits>

#include "transport/socket.hpp"

namespace gpulog {
namespace {

/// Drops a line rather than wait: stderr may be the very pipe that a stuck log has filled.
class ImpatientStderr final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    pollfd writable{STDERR_FILENO, POLLOUT, 0};
    if (poll(&writable, 1, 0) > 0)
      std::ignore = write(STDERR_FILENO, line.data(), std::min<std::size_t>(line.size(), PIPE_BUF));
  }
  void flush_() override {}
};

}  // namespace

void start_diagnostics(bool warnings_only) {
  auto logger = std::make_shared<spdlog::logger>("gpulogd", std::make_shared<ImpatientStderr>());
  const bool has_own_clock = warnings_only || !environment("JOURNAL_STREAM").empty();
  logger->set_pattern(has_own_clock ? "gpulogd: %l: %v" : "%Y-%m-%dT%H:%M:%S.%e%z gpulogd: %l: %v");
  logger->set_level(warnings_only ? spdlog::level::warn : spdlog::level::info);
  spdlog::set_default_logger(std::move(logger));
}

}  // namespace gpulog
