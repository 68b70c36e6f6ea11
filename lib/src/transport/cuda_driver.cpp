#include "transport/cuda_driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <memory>
#include <stdexcept>
#include <tuple>

namespace gpulog::cuda {
namespace {

std::atomic<const Driver*> initialised{nullptr};

using Library = std::unique_ptr<void, int (*)(void*)>;

Library open_library(int flags) { return {dlopen("libcuda.so.1", flags), dlclose}; }

template <class Function>
void resolve(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr)
    throw std::runtime_error{fmt::format("the CUDA driver lacks {}; 12.0 or later has it", symbol)};
}

void check_with(const Driver& api, Result result, const char* action) {
  if (result == kSuccess) return;
  const char* text = nullptr;
  api.error_text(result, &text);
  throw std::runtime_error{
      fmt::format("cannot {}: {} (CUDA error {})", action, text != nullptr ? text : "unknown", result)};
}

}  // namespace

/// This takes no lock, since cuInit may load a profiler that comes here too.
const Driver& driver() {
  if (const Driver* known = initialised) return *known;
  Library library = open_library(RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error{"no CUDA driver (libcuda.so.1) is installed"};
  auto loaded = std::make_unique<Driver>();
#define GPULOG_RESOLVE(member, symbol, ...) resolve(library.get(), #symbol, loaded->member);
  GPULOG_CUDA_FUNCTIONS(GPULOG_RESOLVE)
#undef GPULOG_RESOLVE
  loaded->record_context = reinterpret_cast<decltype(loaded->record_context)>(dlsym(library.get(), "cuCtxRecordEvent"));
  check_with(*loaded, loaded->init(0), "initialise CUDA");
  std::ignore = library.release();
  const Driver* first = nullptr;
  return initialised.compare_exchange_strong(first, loaded.get()) ? *loaded.release() : *first;
}

bool driver_in_use() noexcept { return initialised != nullptr; }

bool is_loaded() noexcept { return open_library(RTLD_LAZY | RTLD_NOLOAD) != nullptr; }

int current_device() noexcept {
  const Library library = open_library(RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return -1;
  const auto context_device = reinterpret_cast<Result (*)(int*)>(dlsym(library.get(), "cuCtxGetDevice"));
  int device = -1;
  return context_device != nullptr && context_device(&device) == kSuccess ? device : -1;
}

void check(Result result, const char* action) { check_with(driver(), result, action); }

}  // namespace gpulog::cuda
