// Times every kernel of an unmodified program. The CUDA driver loads this library when CUDA_INJECTION64_PATH names it.
#include <cupti.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "gpulog/gpulog.h"
#include "inject/kernel_names.hpp"

namespace {

constexpr std::size_t kBufferBytes = 1 << 20;
constexpr uint32_t kFlushEveryMs = 500;

/// Never freed: CUPTI's thread may deliver during exit.
struct Profiler {
  pid_t pid = getpid();
  gpulog_session* session = nullptr;
  std::mutex mutex;
  gpulog::KernelNames names;
};
Profiler* profiler = nullptr;

void CUPTIAPI lend_buffer(uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(kBufferBytes, 1));  // NOLINT(cppcoreguidelines-no-malloc)
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *max_records = 0;
}

void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t* buffer, std::size_t /*bytes*/,
                          std::size_t used) {
  const std::scoped_lock lock{profiler->mutex};
  std::size_t untimed = 0;
  cuptiActivityGetNumDroppedRecords(context, stream, &untimed);
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel9*>(record);  // Later versions only add members.
    if (kernel->start == 0 || kernel->end < kernel->start || kernel->name == nullptr) {
      ++untimed;
    } else if (std::string_view{kernel->name} != "gpulog_kernel_read_clock") {
      gpulog_record_kernel(profiler->session, profiler->names.of(kernel->name).c_str(), kernel->start, kernel->end,
                           kernel->deviceId, kernel->streamId);
    }
  }
  if (untimed != 0) (void)std::fprintf(stderr, "gpulog: CUPTI could not time %zu kernels\n", untimed);
  std::free(buffer);  // NOLINT(cppcoreguidelines-no-malloc)
}

bool succeeded(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return true;
  const char* reason = "unknown error";
  cuptiGetResultString(result, &reason);
  const bool taken = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  (void)std::fprintf(stderr, "gpulog: %s (%s), so kernels will not be timed\n",
                     taken ? "another profiler holds CUPTI" : "CUPTI refused", reason);
  return false;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  if (profiler != nullptr) return 1;
  profiler = new Profiler;
  // Subscribing is how CUPTI tells whether it is taken. It also keeps a later profiler from replacing our callbacks
  // unawares.
  CUpti_SubscriberHandle subscriber = nullptr;
  if (!succeeded(
          cuptiSubscribe(&subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr)))
    return 1;

  // The driver is still starting, so the session must make no CUDA call. It closes at exit, after the flush below.
  const gpulog_session_options options{1, 0, GPULOG_ON_FULL_PATIENT, 0, 0, 1};
  profiler->session = gpulog_session_open(nullptr, &options);
  if (!succeeded(cuptiActivityRegisterCallbacks(lend_buffer, take_buffer)) ||
      !succeeded(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)))
    return 1;
  cuptiActivityFlushPeriod(kFlushEveryMs);
  (void)std::atexit([] {
    if (profiler->pid == getpid()) cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  });
  return 1;
}
