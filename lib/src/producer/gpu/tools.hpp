// NVIDIA's tools that start a program and watch its kernels. Each is known by a variable that it sets.
#pragma once

#include <cstdlib>

namespace gpulog {

inline bool is_under_sanitizer() { return secure_getenv("NV_SANITIZER_INJECTION_TRANSPORT_TYPE") != nullptr; }

/// That or Nsight Compute. They number every launch, and hold up other threads' CUDA calls while they replay one.
inline bool is_under_tool() {
  return is_under_sanitizer() || secure_getenv("NV_COMPUTE_PROFILER_PERFWORKS_DIR") != nullptr;
}

}  // namespace gpulog
