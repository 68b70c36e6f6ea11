// The functions of gpulog.h. No exception passes them.
#include <fmt/format.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "gpulog/device/step_view.hpp"
#include "gpulog/gpulog.h"
#include "producer/api/guard.hpp"
#include "producer/api/handles.hpp"
#include "producer/rings/thread_places.hpp"
#include "producer/session/dismissal.hpp"
#include "producer/session/sessions.hpp"
#include "reader/decode/level.hpp"
#include "sinks/output/notice.hpp"

// NOLINTBEGIN(readability-identifier-naming): C names.
struct gpulog_step_ring {
  gpulog_session session;
  std::shared_ptr<gpulog::StepWriterSide> side;
};
// NOLINTEND(readability-identifier-naming)

namespace {

using gpulog::core_of;
using gpulog::guarded;
using gpulog::is_own;
using gpulog::survive;

// What a job gets when gpulog cannot work. They do nothing, and need no memory.
gpulog_session no_session{nullptr, 0};
gpulog_step_ring no_step_ring{{nullptr, 0}, nullptr};

thread_local uint32_t thread_id = 0;

const gpulog::Gpu* gpu_of(const gpulog_session* session) {
  return core_of(session) != nullptr ? core_of(session)->gpu() : nullptr;
}

gpulog::StepWriterSide* side_of(const gpulog_step_ring* ring) {
  return ring != nullptr && core_of(&ring->session) != nullptr ? ring->side.get() : nullptr;
}

}  // namespace

const char* gpulog_version() { return GPULOG_VERSION; }

const char* gpulog_last_error() { return gpulog::last_error.data(); }

gpulog_session* gpulog_session_open(const char* app, const gpulog_session_options* options) {
  if (options == nullptr || options->separate == 0)
    gpulog::note_session_asked(options == nullptr || options->host_only == 0);
  return guarded("nothing will be logged", &no_session, [&] {
    auto session = std::make_unique<gpulog_session>();
    session->core =
        gpulog::join_session(gpulog::Settings::read(app, options != nullptr ? *options : gpulog_session_options{}));
    return session.release();
  });
}

void gpulog_session_close(gpulog_session* session) {
  if (session == nullptr || session == &no_session || !is_own(*session)) return;
  if (session->core) survive("the session stays open", [&] { gpulog::leave_session(session->core); });
  delete session;
}

int gpulog_session_flush(gpulog_session* session) {
  return guarded("a flush has failed", 0,
                 [&] { return core_of(session) == nullptr || core_of(session)->flush() ? 1 : 0; });
}

void gpulog_session_set_level(gpulog_session* session, int level) {
  const auto known = static_cast<gpulog::Level>(std::clamp<int>(level, 0, gpulog::kLevels));
  if (auto* core = core_of(session)) core->set_level(known);
}

void gpulog_session_set_paused(gpulog_session* session, int paused) {
  if (auto* core = core_of(session)) core->set_paused(paused != 0);
}

void gpulog_expect_dismissal(int by_pid) { gpulog::expect_dismissal(by_pid); }

void gpulog_close_all(int status) {
  survive("the last records may be missing", [status] { gpulog::close_all(status); });
}

int gpulog_session_on_gpu(const gpulog_session* session) { return gpu_of(session) != nullptr ? 1 : 0; }

gpulog_step_ring* gpulog_step_ring_open(gpulog_session* session, const gpulog_step_declaration* declarations,
                                        size_t count, const gpulog_step_layout* layout) {
  return guarded("a step ring will record nothing", &no_step_ring, [&] {
    const auto plan = gpulog::StepPlan::make({declarations, declarations == nullptr ? 0 : count}, layout);
    if (core_of(session) == nullptr) return &no_step_ring;
    return new gpulog_step_ring{*session, session->core->add_step_ring(plan)};
  });
}

void gpulog_step_ring_close(gpulog_step_ring* ring) {
  if (ring == nullptr || ring == &no_step_ring || !is_own(ring->session)) return;
  if (ring->side) survive("its last steps may be missing", [&] { ring->session.core->remove_step_ring(ring->side); });
  delete ring;
}

void gpulog_step_ring_tick(gpulog_step_ring* ring, CUstream_st* stream) {
  if (auto* side = side_of(ring)) survive("the step does not advance", [&] { side->tick(stream); });
}

gpulog_step_view gpulog_step_ring_view(const gpulog_step_ring* ring) {
  return side_of(ring) != nullptr ? side_of(ring)->view() : gpulog_step_view{};
}

void gpulog_step_ring_record(gpulog_step_ring* ring, uint32_t kernel_id, uint32_t record_type, const float* values,
                             size_t count) {
  gpulog::StepView{gpulog_step_ring_view(ring)}.record(kernel_id, record_type, values, count);
}

void* gpulog_step_ring_records(gpulog_step_ring* ring) {
  gpulog_step_ring_counter(ring);  // An own writer may count its steps somewhere else again.
  return gpulog_step_ring_view(ring).records;
}

uint32_t* gpulog_step_ring_counter(gpulog_step_ring* ring) {
  const auto* side = side_of(ring);
  if (side == nullptr) return nullptr;
  side->segment()->set_flag(gpulog::abi::kOwnCounter);
  return reinterpret_cast<uint32_t*>(side->counter());
}

const char* gpulog_kernel_report(gpulog_session* session) {
  thread_local std::string report;
  report.clear();
  if (auto* core = core_of(session)) survive("the kernel report is empty", [core] { report = core->kernel_report(); });
  return report.c_str();
}

int gpulog_session_bind(gpulog_session* session, void* module, void* function) {
  return gpulog::guarded_arguments([&] {
    if (auto* core = core_of(session))
      core->bind_compiled(static_cast<gpulog::cuda::Module>(module), static_cast<gpulog::cuda::Function>(function));
  });
}

int gpulog_current_gpu() { return gpulog::cuda::current_device(); }

int gpulog_stream_is_idle(gpulog_session* session, CUstream_st* stream) {
  const gpulog::Gpu* gpu = gpu_of(session);
  return guarded("a stream counts as idle", 1,
                 [&] { return gpu == nullptr || !gpu->context_exists() || gpu->is_idle(stream) ? 1 : 0; });
}

void gpulog_stream_await(gpulog_session* session, CUstream_st* stream, CUstream_st* other) {
  if (const gpulog::Gpu* gpu = gpu_of(session))
    survive("an array may be read too early", [&] { gpu->order(other, stream); });
}

int gpulog_await_last_work(gpulog_session* session, uint64_t timeout_ns) {
  const gpulog::Gpu* gpu = gpu_of(session);
  const std::chrono::nanoseconds patience{std::min<uint64_t>(timeout_ns, INT64_MAX / 2)};
  return guarded("the last records may be missing", 1,
                 [&] { return gpu == nullptr || gpu->is_dead() || gpu->await_work(patience, true) ? 1 : 0; });
}

int gpulog_collect(gpulog_session* session, void (*visit)(const gpulog_record*, void*), void* context) {
  return guarded("some records were not collected", 1, [&] {
    auto* core = core_of(session);
    if (core == nullptr) return 1;
    if (core->collector() == nullptr)
      throw std::invalid_argument{"the session does not collect; open it with that option"};
    core->flush();
    core->collector()->take([&](const gpulog_record& record) { visit(&record, context); });
    return 1;
  });
}

void gpulog_module_add(gpulog_locator locate, uint32_t control_version) {
  gpulog::note_kernel_sites();
  survive("some kernels will not log", [&] { gpulog::add_module(locate, control_version); });
}

void gpulog_module_remove(gpulog_locator locate) {
  survive("a module stays listed", [&] { gpulog::remove_module(locate); });
}

const void* gpulog_host_handle(uint32_t control_version) {
  if (control_version == gpulog::abi::kControlVersion) [[likely]]
    return gpulog::host_handle();
  // Code of any version reads zeros from this as off, or else the address of zeros.
  alignas(64) static const std::array<const void*, 16> kOff = [] {
    static const gpulog::abi::Handle kZeros{};
    gpulog::notice("some code was compiled for another version of libgpulog and will not log; rebuild it");
    return std::array<const void*, 16>{&kZeros};
  }();
  return &kOff;
}

void gpulog_host_site_unheard() {
  gpulog::hear_host_handle();
  gpulog::note_unheard();
}

void gpulog_host_assert_unheard(const char* file, uint32_t line, const char* condition) {
  survive("an assert has failed",
          [&] { gpulog::notice(fmt::format("{}:{}: assert failed: {}", file, line, condition)); });
}

uint64_t gpulog_host_clock_ns() {
  return static_cast<uint64_t>(std::chrono::nanoseconds{gpulog::Clock::now().time_since_epoch()}.count());
}

uint32_t gpulog_host_thread_id() {
  if (thread_id == 0) [[unlikely]] {
    static const int kForgottenInChild = pthread_atfork(nullptr, nullptr, [] { thread_id = 0; });
    (void)kForgottenInChild;
    thread_id = static_cast<uint32_t>(gettid());
  }
  return thread_id;
}

uint32_t gpulog_host_thread_place() { return gpulog::place_of_this_thread(); }

void gpulog_host_pause(uint32_t nanoseconds) {
  // Not a cancellation point, unlike nanosleep: a thread that died in the middle of a site would leave a hole.
  const timespec pause{0, static_cast<long>(nanoseconds)};
  const int error = errno;
  syscall(SYS_nanosleep, &pause, nullptr);
  errno = error;
}
