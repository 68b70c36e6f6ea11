// How a call site finds its session without a kernel argument.
//
// Each nvcc source file gets a handle in constant memory, where testing it costs next to nothing, and tells the library
// how to ask the file's own CUDA runtime for its address. All of this has internal linkage: the linker must not merge
// one file's locator with another's.
#pragma once

#include "gpulog/device/platform.hpp"

// NOLINTBEGIN(misc-anonymous-namespace-in-header, misc-use-anonymous-namespace, bugprone-dynamic-static-initializers)
namespace gpulog::detail {

#ifdef __CUDACC_RTC__
extern "C" {
__constant__ abi::Handle gpulog_device_handle;  // gpulog_session_bind finds it by name.
}
#elif defined(__CUDACC__)
static __constant__ abi::Handle gpulog_device_handle;

static void* locate_device_handle(int only_start) {
  const cudaError_t pending = cudaPeekAtLastError();
  void* address = nullptr;
  int devices = 0;
  if ((only_start != 0 ? cudaGetDeviceCount(&devices) : cudaGetSymbolAddress(&address, gpulog_device_handle)) ==
      cudaSuccess)
    return address;
  if (pending == cudaSuccess) (void)cudaGetLastError();
  return nullptr;
}

struct ModuleEntry {
  explicit ModuleEntry(gpulog_locator locator) noexcept : locate{locator} {
    gpulog_module_add(locate, abi::kControlVersion);
  }
  ModuleEntry(const ModuleEntry&) = delete;
  ModuleEntry& operator=(const ModuleEntry&) = delete;
  ~ModuleEntry() { gpulog_module_remove(locate); }
  gpulog_locator locate;
};
static const ModuleEntry kModuleEntry{locate_device_handle};
#endif

namespace {

struct Module {
  /// On the host the library replaces the handle, and never changes one, so a site asks once and keeps to it.
  GPULOG_INLINE static const abi::Handle& handle() {
#ifdef __CUDA_ARCH__
    return gpulog_device_handle;
#else
    const abi::Handle& handle = *__atomic_load_n(
        static_cast<const abi::Handle* const*>(gpulog_host_handle(abi::kControlVersion)), __ATOMIC_ACQUIRE);
    if (GPULOG_UNLIKELY(handle.levels == abi::kNoSessionYet)) gpulog_host_site_unheard();
    return handle;
#endif
  }
};

}  // namespace
}  // namespace gpulog::detail
// NOLINTEND(misc-anonymous-namespace-in-header, misc-use-anonymous-namespace, bugprone-dynamic-static-initializers)
