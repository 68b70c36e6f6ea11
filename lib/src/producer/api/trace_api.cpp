// The traces of gpulog.h.
#include <fmt/format.h>

#include "producer/api/guard.hpp"
#include "producer/session/sessions.hpp"
#include "sinks/trace/trace_file.hpp"
#include "sinks/trace/trace_stream.hpp"
#include "transport/socket.hpp"

using namespace gpulog;  // NOLINT(google-build-using-namespace): the C functions are outside it.

/// It takes what the library reads itself, and what a daemon does.
// NOLINTNEXTLINE(readability-identifier-naming): a C name.
struct gpulog_trace {
  explicit gpulog_trace(const char* path) : file{path == nullptr ? "" : path} {
    Fd control;
    try {
      std::string socket;
      control = connect_to_control(socket);
    } catch (const std::runtime_error&) {
      if (std::ranges::any_of(open_sessions(), &SessionCore::has_daemon)) throw;
    }
    if (control) {
      stream.emplace(std::move(control), fmt::format(R"({{"command":"trace","process":"{}"}})", local->process()),
                     trace);
      if (!stream->reply().starts_with(R"({"ok")"))
        throw std::runtime_error{"the daemon has refused the trace: " + stream->reply()};
    }
    local->add(trace);
  }
  gpulog_trace(const gpulog_trace&) = delete;
  gpulog_trace& operator=(const gpulog_trace&) = delete;
  ~gpulog_trace() { local->remove(trace); }

  const u64 generation = fork_generation();
  const std::shared_ptr<LocalTraces> local = LocalTraces::of_this_process();
  TraceFile file;
  Trace trace;
  std::optional<TraceStream> stream;
};

namespace {

/// Whoever asks for a trace wants to hear of any failure.
template <class Body>
auto reporting_all(const Body& body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    set_last_error(error.what());
    return decltype(body()){};
  }
}

}  // namespace

gpulog_trace* gpulog_trace_start(const char* path) {
  return reporting_all([&] {
    for (const auto& session : open_sessions()) session->flush();  // What came before is not to be part of it.
    auto trace = std::make_unique<gpulog_trace>(path);
    for (const auto& session : open_sessions()) session->settle_tracing();
    return trace.release();
  });
}

const char* gpulog_trace_finish(gpulog_trace* trace) {
  if (trace == nullptr || trace->generation != fork_generation()) return "";
  return reporting_all([&] {
    thread_local std::string text;
    const std::unique_ptr<gpulog_trace> owner{trace};
    for (const auto& session : open_sessions()) session->collect_trace();
    trace->local->remove(trace->trace);
    const std::string problem = trace->stream ? trace->stream->finish() : "";
    for (const auto& session : open_sessions()) session->settle_tracing();
    text = trace->file.write(trace->trace) + problem;
    return text.c_str();
  });
}
