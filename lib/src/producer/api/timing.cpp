// The timers and the stream gate of gpulog.h.
#include <fmt/format.h>

#ifdef GPULOG_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

#include "gpulog/device/values.hpp"
#include "producer/api/guard.hpp"
#include "producer/api/handles.hpp"
#include "producer/api/run_time_site.hpp"
#include "producer/session/sessions.hpp"
#include "sinks/output/notice.hpp"

using namespace gpulog;  // NOLINT(google-build-using-namespace): the C functions are outside it.

// NOLINTBEGIN(readability-identifier-naming): C names.
struct gpulog_timer {
  std::shared_ptr<SessionCore> session;  ///< Null if only the NVTX range is open.
  cuda::Stream stream = nullptr;
  const RunTimeSite* site = nullptr;
  u64 token = 0;  ///< On the host, the time of the start.
  u64 range = 0;
};

struct gpulog_gate {
  u64* words;  ///< The host raises the first to `token` to release, and the kernel the second if it times out.
  u64 token;
  double timeout_seconds;
};
// NOLINTEND(readability-identifier-naming)

namespace {

std::atomic<u64> last_token{0};

const RunTimeSite& duration_site(const char* name, const char* signature = "Q") {
  std::string label{name == nullptr || *name == 0 ? "unnamed" : name};
  label.resize(std::min<std::size_t>(label.size(), abi::kMaxNameBytes));
  return RunTimeSite::of({.kind = abi::SiteKind::kDuration, .name = label.c_str(), .signature = signature});
}

void write_host_duration(const SessionCore& session, const RunTimeSite& site, u64 duration_ns) {
  if (const abi::Handle handle = session.host_writers_handle(); handle.levels != 0)
    write_record<detail::Writers::kLane>(handle, site.in(handle, nullptr), fields(duration_ns));
}

void start(gpulog_timer& timer, const char* name) {
  const auto session = current_session();
  if (!session) return;
  Gpu* gpu = session->gpu();
  timer.site = &duration_site(name);
  timer.token = gpu != nullptr ? ++last_token : gpulog_host_clock_ns();
  if (gpu != nullptr) {
    abi::EventControl* control = session->kernel_writers_handle().control;
    if (control == nullptr) return;
    gpu->launch("gpulog_kernel_timer_start", timer.stream, control, timer.token);
  }
  timer.session = session;
}

void stop(const gpulog_timer& timer) {
  Gpu* gpu = timer.session->gpu();
  if (gpu == nullptr) return write_host_duration(*timer.session, *timer.site, gpulog_host_clock_ns() - timer.token);
  if (const abi::Handle handle = timer.session->kernel_writers_handle(); handle.control != nullptr)
    gpu->launch("gpulog_kernel_timer_stop", timer.stream, handle, timer.site->in(handle, gpu), timer.token);
}

}  // namespace

gpulog_timer* gpulog_timer_start(const char* name, CUstream_st* stream) {
  return guarded<gpulog_timer*>("a timer measures nothing", nullptr, [&] {
    auto timer = std::make_unique<gpulog_timer>();
    timer->stream = stream;
#ifdef GPULOG_HAS_NVTX
    timer->range = nvtxRangeStartA(name == nullptr ? "" : name);
#endif
    guarded_arguments([&] { start(*timer, name); });
    return timer.release();
  });
}

void gpulog_timer_stop(gpulog_timer* timer) {
  if (timer == nullptr) return;
  if (timer->session) guarded_arguments([&] { stop(*timer); });
#ifdef GPULOG_HAS_NVTX
  nvtxRangeEnd(timer->range);
#endif
  delete timer;
}

void gpulog_record_duration(gpulog_session* session, const char* name, uint64_t duration_ns) {
  if (const SessionCore* core = core_of(session))
    guarded_arguments([&] { write_host_duration(*core, duration_site(name), duration_ns); });
}

void gpulog_record_kernel(gpulog_session* session, const char* name, uint64_t start_unix_ns, uint64_t end_unix_ns,
                          uint32_t gpu, uint32_t stream) {
  const SessionCore* core = core_of(session);
  if (core == nullptr) return;
  guarded_arguments([&] {
    const abi::Handle handle = core->host_writers_handle();
    if (handle.levels == 0) return;
    const u64 end_ns = end_unix_ns - load_shared(&abi::header_of(handle.mailbox)->status.clock_offset_ns);
    write_record<detail::Writers::kLane>(handle, duration_site(name, "QII").in(handle, nullptr),
                                         fields(u64{end_unix_ns - start_unix_ns}, gpu, stream), detail::At{end_ns});
  });
}

gpulog_gate* gpulog_gate_hold(CUstream_st* stream, uint64_t timeout_ns) {
  return guarded<gpulog_gate*>("a StreamGate holds nothing", nullptr, [&] {
    const std::shared_ptr<Gpu> gpu = Gpu::current();
    const u64 token = ++last_token;
    const Gpu::Mapped words = gpu->gate_words(token);
    auto gate = std::make_unique<gpulog_gate>(
        gpulog_gate{reinterpret_cast<u64*>(words.host), token, static_cast<double>(timeout_ns) / 1e9});
    gpu->launch("gpulog_kernel_gate", stream, words.device, token, u64{timeout_ns});
    return gate.release();
  });
}

int gpulog_gate_release(gpulog_gate* gate) {
  if (gate == nullptr) return 0;
  const std::unique_ptr<gpulog_gate> owner{gate};
  store_shared(gate->words, std::max(load_shared(gate->words), gate->token));
  if (load_shared(gate->words + 1) != gate->token) return 1;
  survive("a StreamGate timed out", [gate] {
    notice(
        fmt::format("a StreamGate timed out after {:g} s. While it was held, the host most likely queued too much work "
                    "(about 1000 launches fit), made a synchronising call, or launched a lazily loaded kernel for the "
                    "first time (run it once before, or set CUDA_MODULE_LOADING=EAGER)",
                    gate->timeout_seconds));
  });
  return 0;
}
