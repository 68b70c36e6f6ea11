// With separable_caller.cu: a site in a device function that another source file calls, in an -rdc build.
#include <gpulog/gpulog.hpp>

__device__ void say_in_callee(int value) { GPULOG_INFO("callee {value}", value); }  // NOLINT(misc-use-internal-linkage)
