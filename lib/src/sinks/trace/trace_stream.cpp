#include "sinks/trace/trace_stream.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include "os/thread.hpp"
#include "reader/decode/buffer.hpp"

namespace gpulog {

TraceStream::TraceStream(Fd control, const std::string& request, Trace& trace)
    : control_{std::move(control)}, trace_{&trace} {
  send(control_.get(), (request + '\n').c_str(), request.size() + 1, MSG_NOSIGNAL);
  is_finishing_ = true;
  for (char next = 0; next != '\n'; reply_ += next) {
    if (receive(&next, 1) == 0) throw std::runtime_error{"the daemon hung up without answering"};
  }
  is_finishing_ = false;
  thread_ = start_thread("gpulog-trace", [this] {
    try {
      take_all();
    } catch (const std::exception& error) {
      problem_ = error.what();
    }
    has_ended_ = true;
  });
}

TraceStream::~TraceStream() {
  if (!thread_.joinable()) return;
  shutdown(control_.get(), SHUT_RDWR);
  thread_.join();
}

/// Zero at the end. While someone waits for that, the daemon may be silent only so long.
std::size_t TraceStream::receive(char* to, std::size_t bytes) const {
  constexpr int kMostSilentTurns = 20 * 4;
  for (int silent_turns = 0; silent_turns < kMostSilentTurns;) {
    const ssize_t count = recv(control_.get(), to, bytes, MSG_DONTWAIT);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN && errno != EINTR) checked(-1, "read the trace from the daemon");
    if (pollfd readable{control_.get(), POLLIN, 0}; poll(&readable, 1, 250) == 0 && is_finishing_) ++silent_turns;
  }
  throw std::runtime_error{"the daemon has not answered for 20 s; it may be stopped"};
}

void TraceStream::take_all() const {
  constexpr std::size_t kAtOnce = 1 << 20;
  for (Buffer bytes;;) {
    char* end = bytes.room(kAtOnce);
    const std::size_t count = receive(end, kAtOnce);
    if (count == 0) return;
    bytes.end_at(end + count);
    const std::string_view rest = bytes.view().substr(trace_->add(bytes.view()));
    std::memmove(end + count - bytes.size(), rest.data(), rest.size());
    bytes.truncate(rest.size());
  }
}

std::string TraceStream::finish() {
  trace_->note_end();
  is_finishing_ = true;
  shutdown(control_.get(), SHUT_WR);
  if (thread_.joinable()) thread_.join();
  const std::optional<u32> unanswered = trace_->unanswered();
  if (problem_.empty() && !unanswered) problem_ = "the daemon has gone";
  if (problem_.empty() && unanswered != 0U)
    problem_ =
        fmt::format("{} of its jobs gave no last marks; a job or the daemon has been stopped", unanswered.value_or(0));
  return problem_.empty() ? "" : "gpulog: the trace may lack its end: " + problem_ + '\n';
}

}  // namespace gpulog
