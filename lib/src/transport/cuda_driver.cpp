#include "transport/cuda_driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <atomic>
#include <stdexcept>

namespace gpulog::cuda {
namespace {

std::atomic<bool> in_use{false};

template <class Function>
void resolve(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (function == nullptr)
    throw std::runtime_error{fmt::format("the CUDA driver lacks {}; 12.0 or later has it", symbol)};
}

Driver load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error{"no CUDA driver (libcuda.so.1) is installed"};
  Driver loaded{};
#define GPULOG_RESOLVE(member, symbol, ...) resolve(library, #symbol, loaded.member);
  GPULOG_CUDA_FUNCTIONS(GPULOG_RESOLVE)
#undef GPULOG_RESOLVE
  return loaded;
}

const Driver& loaded_driver() {
  static const Driver kDriver = load();
  return kDriver;
}

}  // namespace

const Driver& driver() {
  if (!in_use.load(std::memory_order_acquire)) {
    check(loaded_driver().init(0), "initialise CUDA");
    in_use.store(true, std::memory_order_release);
  }
  return loaded_driver();
}

bool driver_in_use() noexcept { return in_use; }

int current_device() noexcept {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return -1;
  const auto context_device = reinterpret_cast<Result (*)(int*)>(dlsym(library, "cuCtxGetDevice"));
  int device = -1;
  if (context_device == nullptr || context_device(&device) != kSuccess) device = -1;
  dlclose(library);
  return device;
}

void check(Result result, const char* action) {
  if (result == kSuccess) return;
  const char* text = nullptr;
  loaded_driver().error_text(result, &text);
  throw std::runtime_error{
      fmt::format("cannot {}: {} (CUDA error {})", action, text != nullptr ? text : "unknown", result)};
}

}  // namespace gpulog::cuda
