#include <gpulog/gpulog.hpp>

__device__ void say_in_callee(int value);

namespace {
__global__ void say_in_caller() {
  GPULOG_INFO("caller {value}", 1);
  say_in_callee(2);
}
}  // namespace

void log_from_other_file() { say_in_caller<<<1, 1>>>(); }  // NOLINT(misc-use-internal-linkage)
