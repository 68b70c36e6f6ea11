// The library's own kernels. They are embedded as a fat binary and launched through the driver API.
#include "../watch/tripwire_kernel.cuh"
#include "../watch/watch_kernel.cuh"
#include "gpulog/device/tick.hpp"

using namespace gpulog;          // NOLINT(google-build-using-namespace): the kernels need C names.
using namespace gpulog::detail;  // NOLINT(google-build-using-namespace)

extern "C" __global__ void gpulog_kernel_tick(abi::StepControl* control) { tick(*control); }

extern "C" __global__ void gpulog_kernel_read_clock(u64* to) { store(to, clock_ns()); }

extern "C" __global__ void gpulog_kernel_timer_start(abi::EventControl* control, u64 token) {
  store_quarter(&control->timers[token % abi::kTimerSlots], token, clock_ns());
}

extern "C" __global__ void gpulog_kernel_timer_stop(const __grid_constant__ abi::Handle handle, SiteRef site,
                                                    u64 token) {
  const u64 end_ns = clock_ns();
  const abi::TimerSlot started = handle.control->timers[token % abi::kTimerSlots];
  if (started.token != token || started.start_ns > end_ns) return add(total_at(handle.control, abi::kUntimed, 0), 1);
  write_record<Writers::kLane>(handle, site, fields(end_ns - started.start_ns), At{end_ns});
}

extern "C" __global__ void gpulog_kernel_gate(u64* words, u64 token, u64 timeout_ns) {
  for (const u64 began = clock_ns(); load_from_host(words) < token;) {
    if (clock_ns() - began >= timeout_ns) return store(words + 1, token);
  }
}

extern "C" __global__ void __launch_bounds__(kWatchThreads, 4)
    gpulog_kernel_watch(const __grid_constant__ WatchLaunch launch) {
  watch(launch);
}

extern "C" __global__ void __launch_bounds__(kWatchThreads, 4)
    gpulog_kernel_tripwire(const __grid_constant__ TripwireLaunch launch) {
  trip(launch);
}

extern "C" __global__ void gpulog_kernel_gather(const __grid_constant__ Gather gather) {
  const u64 row = blockIdx.x + gridDim.x * (blockIdx.y + u64{gridDim.y} * blockIdx.z);
  if (gather.wanted != nullptr && gather.wanted[row] == 0) return;
  char bytes[abi::kThreadBytes + Gather::kMaxValues * sizeof(u64) + abi::kQuarterBytes];
  LaneBuilder lane{bytes, gather.value_bytes};
  for (u32 i = 0; i < gather.count; ++i) {
    const Gather::Source& source = gather.sources[i];
    lane.add_values(
        source.column != nullptr ? source.column + row * source.bytes : reinterpret_cast<const char*>(&source.constant),
        source.bytes);
  }
  lane.write(gather.handle, gather.site);
}
