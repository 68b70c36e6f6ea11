// The traces of gpulog.h.
#include <fmt/format.h>

#include "os/per_process.hpp"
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

  /// Only the first call does anything.
  std::string finish() {
    if (is_finished.exchange(true)) return "";
    trace.note_end();
    for (const auto& session : open_sessions()) session->collect_trace();
    local->remove(trace);
    std::string problem = stream ? stream->finish() : "";
    if (!stream && std::ranges::any_of(open_sessions(), &SessionCore::has_daemon))
      problem = "gpulog: the trace may lack its end: a daemon that started after it has taken the records\n";
    for (const auto& session : open_sessions()) session->settle_tracing();
    return file.write(trace) + problem;
  }

  std::atomic<bool> is_finished{false};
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

/// It outlives the program's static objects, and those of its threads.
struct Traces {
  std::mutex mutex;
  std::map<gpulog_trace*, std::shared_ptr<gpulog_trace>> open;
  std::map<std::thread::id, std::string> last_tables;
};

Traces& traces() {
  static PerProcess<Traces> all;
  return *all.get([] { return std::make_shared<Traces>(); });
}

void finish_all() {
  survive("the trace is lost", [] {
    std::unique_lock lock{traces().mutex};
    const auto open = traces().open;
    lock.unlock();
    for (const auto& [handle, trace] : open) trace->finish();
  });
}

}  // namespace

gpulog_trace* gpulog_trace_start(const char* path) {
  return reporting_all([&] {
    for (const auto& session : open_sessions()) session->collect_trace();  // What came before is not to be part of it.
    const auto trace = std::make_shared<gpulog_trace>(path);
    for (const auto& session : open_sessions()) session->settle_tracing();
    [[maybe_unused]] static const int kRegistered = std::atexit(finish_all);
    const std::scoped_lock lock{traces().mutex};
    return traces().open.emplace(trace.get(), trace).first->first;
  });
}

const char* gpulog_trace_finish(gpulog_trace* trace) {
  return reporting_all([&] {
    std::unique_lock lock{traces().mutex};
    const auto own = traces().open.extract(trace);
    lock.unlock();
    std::string table = own ? own.mapped()->finish() : "";  // A forked child has none of its parent's.
    lock.lock();
    return (traces().last_tables[std::this_thread::get_id()] = std::move(table)).c_str();
  });
}
