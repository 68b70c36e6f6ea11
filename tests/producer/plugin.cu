// A library with a CUDA runtime of its own, loaded while a session is open.
#include <gpulog/gpulog.hpp>

namespace {
__global__ void say(int round) { GPULOG_INFO("plugin {round}", round); }
}  // namespace

extern "C" __attribute__((visibility("default"))) void log_from_plugin(int round) { say<<<1, 1>>>(round); }
