// What one record, and a site that writes none, cost a kernel.
#include "gpu.cuh"

using namespace bench;  // NOLINT(google-build-using-namespace)

namespace {

enum Way : unsigned char {
  kNothing,
  kPrintf,
  kFenced,
  kStep,
  kMessage,
  kText,
  kStream,
  kCheck,
  kCount,
  kObserve,
  kWait,
  kDisabled
};

struct Inputs {
  gpulog::StepView view;
  u32* ring;
  const u32* counter;
  long long* cycles;
};

/// The writer that existing kernels use: word stores, a fence, and then the magic.
__device__ void write_fenced(const Inputs& in, float x) {
  const u32 step = *in.counter;
  u32* to = in.ring + step % 1024 * 16;
  for (int i = 4; i < 16; ++i) to[i] = __float_as_uint(x * static_cast<float>(i));
  to[1] = step;
  to[2] = 4 << 16;
  to[3] = 0;
  __threadfence();
  to[0] = 0xFEEDBEEF;
}

template <Way kWay>
__global__ void one_record(Inputs in, u32 i, float x) {
  const long long began = clock64();
  if constexpr (kWay == kPrintf) printf("step %u slot %u x %f y %f\n", i, i + 1, x, x * 2);
  if constexpr (kWay == kFenced) write_fenced(in, x);
  if constexpr (kWay == kStep) in.view.record(0, 0, i, i + 1, x, x * 2);
  if constexpr (kWay == kMessage) GPULOG_INFO("step {step} slot {slot} x {x} y {y}", i, i + 1, x, x * 2);
  if constexpr (kWay == kText) GPULOG_INFO("step {step} is {state}", i, "still within its tolerance, and converging");
  if constexpr (kWay == kStream) GPULOG_STREAM(info) << "step " << i << " x " << x;
  *in.cycles = clock64() - began;
}

template <Way kWay>
__device__ void site(u32 i, float value) {
  if constexpr (kWay == kDisabled) GPULOG_DEBUG("{i} {value}", i, value);
  if constexpr (kWay == kCheck) GPULOG_CHECK(value >= 0, "{i} {value}", i, value);
  if constexpr (kWay == kCount) GPULOG_COUNT("positive", value >= 0);
  if constexpr (kWay == kObserve) GPULOG_OBSERVE("value", value);
}

template <Way kWay>
__global__ void memory_bound(float* y, const float* x) {
  const u32 i = thread_index();
  const float value = y[i] + 2 * x[i];
  site<kWay>(i, value);
  y[i] = value;
}

template <Way kWay>
__global__ void inner_loop(float* y, const float* x) {
  float value = x[thread_index()];
#pragma unroll 1
  for (u32 round = 0; round < 64; ++round) {
    for (int k = 0; k < 32; ++k) value = value * 0.999F + 0.5F;
    site<kWay>(round, value);
  }
  y[thread_index()] = value;
}

template <class Kernel>
int registers_of(Kernel kernel) {
  cudaFuncAttributes attributes{};
  must(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.numRegs;
}

}  // namespace

BENCH_CASE(one_record, kGpu) {
  constexpr int kLaunches = 200;
  const Daemon daemon;
  gpulog::Session session{"bench"};
  gpulog::StepRing ring{session, {{0, 0, "k", "r", {"a", "b", "c", "d"}}}};
  const Inputs in{ring.view(), pinned_array<u32>(1024 * 16), device_array<u32>(1), device_array<long long>(kLaunches)};

  const auto measure = [&](auto kernel, bool tick) {
    const StdoutTo discard{"/dev/null"};
    int launch = 0;
    const double microseconds = microseconds_in_graph(kLaunches, [&] {
      Inputs each = in;
      each.cycles += launch;
      if (tick) ring.tick(stream());
      kernel<<<1, 1, 0, stream()>>>(each, static_cast<u32>(launch++), 0.37F);
    });
    std::vector<long long> cycles(kLaunches);
    must(cudaMemcpy(cycles.data(), in.cycles, sizeof cycles[0] * kLaunches, cudaMemcpyDeviceToHost));
    return std::pair{quantile({cycles.begin(), cycles.end()}, 0.5), microseconds};
  };
  const double bare = measure(one_record<kNothing>, false).second;
  const double ticked = measure(one_record<kNothing>, true).second;
  const auto show = [&](const std::string& name, auto kernel, bool tick = false) {
    const auto [cycles, microseconds] = measure(kernel, tick);
    report(name + ": in the kernel", cycles, "cycles");
    report(name + ": added to a launch in a graph", (microseconds - (tick ? ticked : bare)) * 1e3, "ns");
  };
  show("device printf, 4 values", one_record<kPrintf>);
  show("word stores with a fence", one_record<kFenced>);
  show("step record, 4 values", one_record<kStep>, true);
  show("message, 4 values", one_record<kMessage>);
  show("message with a 42-byte string", one_record<kText>);
  show("stream form, 4 pieces", one_record<kStream>);
  report("a tick in a graph", (ticked - bare) * 1e3, "ns");
  report("an empty kernel in a graph", bare * 1e3, "ns");
  session.flush();
  daemon.expect_delivered(u64{4} * kLaunches * (kRuns + 1));
}

BENCH_CASE(quiet_sites, kGpu) {
  constexpr u32 kItems = 1U << 26;
  constexpr int kLaunches = 8;
  const Daemon daemon;
  gpulog::Session session{"bench"};
  auto* y = device_array<float>(kItems);
  const float* x = device_array<float>(kItems);
  const auto time = [&](auto kernel, u32 items) {
    return microseconds_in_graph(kLaunches, [&] { kernel<<<items / 256, 256, 0, stream()>>>(y, x); });
  };
  time(memory_bound<kNothing>, kItems);
  const double streaming = time(memory_bound<kNothing>, kItems);
  const double looping = time(inner_loop<kNothing>, kItems / 16);
  report("a memory-bound kernel with no site", streaming, "us");
  report("its registers", registers_of(memory_bound<kNothing>), "");
  const auto show = [&](const std::string& name, auto kernel) {
    report(name + " adds", 100 * (time(kernel, kItems) / streaming - 1), "%");
    report(name + ": registers", registers_of(kernel), "");
  };
  show("a disabled message", memory_bound<kDisabled>);
  show("a check that passes", memory_bound<kCheck>);
  show("counting in every thread", memory_bound<kCount>);
  show("observing in every thread", memory_bound<kObserve>);
  report("a disabled message after every 32 multiply-adds adds",
         100 * (time(inner_loop<kDisabled>, kItems / 16) / looping - 1), "%");
  session.flush();
  daemon.expect_delivered(0);
  expect_equal("the count", daemon.total("gpulog_counted_total"), 1.0 * kItems * kLaunches * (kRuns + 1));
  expect_equal("the observations", daemon.total("gpulog_observed_count"), 1.0 * kItems * kLaunches * (kRuns + 1));
}
