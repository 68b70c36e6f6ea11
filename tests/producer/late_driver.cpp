// A stand-in for libcuda.so.1 that cannot start until a file named `driver-ready` exists. Every other call fails.
#include <unistd.h>

#include "transport/cuda_driver.hpp"

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#define cuInit unused_init
#define cuGetErrorString unused_error_text
#define GPULOG_FAIL(member, symbol, ...) \
  extern "C" __attribute__((visibility("default"))) int symbol() { return 1; }
GPULOG_CUDA_FUNCTIONS(GPULOG_FAIL)
#undef cuInit
#undef cuGetErrorString

extern "C" __attribute__((visibility("default"))) int cuInit() { return access("driver-ready", F_OK) == 0 ? 0 : 999; }

extern "C" __attribute__((visibility("default"))) int cuGetErrorString(int /*error*/, const char** text) {
  *text = "a stand-in";
  return 0;
}
// NOLINTEND(readability-identifier-naming)
