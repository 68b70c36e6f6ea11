// What timing a kernel costs, and how true its result is.
#include "gpu.cuh"

using namespace bench;  // NOLINT(google-build-using-namespace)

namespace {

constexpr u64 kKnownNs = 10'000;

/// A full grid naps as it waits: warps that read the clock without pause keep later ones from even starting.
__device__ void spin() {
  for (const u64 began = gpulog::detail::clock_ns(); gpulog::detail::clock_ns() - began < kKnownNs;) {
    if (gridDim.x > 1) __nanosleep(300);
  }
}

__global__ void untimed() { spin(); }

template <int kWhich>
__global__ void spanned() {
  if constexpr (kWhich == 0) {
    GPULOG_SPAN("one");
    spin();
  } else {
    GPULOG_SPAN("full");
    spin();
  }
}

int multiprocessors() {
  int count = 0;
  must(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
  return count;
}

}  // namespace

BENCH_CASE(timing, kGpu) {
  constexpr int kLaunches = 200;
  const Daemon daemon;
  gpulog::Session session{"bench"};
  const auto reads = [&](const std::string& name) {
    session.flush();
    const auto total = [&](const char* part) {
      const std::string page = daemon.scrape();
      const std::size_t line =
          page.find("kernel=\"" + name + "\"} ", page.find(std::string{"gpulog_kernel_duration_seconds_"} + part));
      const std::size_t own = page.rfind('\n', line) + 1;
      return daemon.total(std::string{"gpulog_kernel_duration_seconds_"} + part +
                          page.substr(page.find('{', own), page.find('}', line) - page.find('{', own)));
    };
    expect_equal("launches timed as " + name, total("count"), kLaunches * (kRuns + 1));
    return total("sum") / total("count") * 1e6;
  };
  const auto full_grid = static_cast<u32>(multiprocessors() * 8);
  const double one = microseconds_in_graph(kLaunches, [] { untimed<<<1, 1, 0, stream()>>>(); });
  const double full = microseconds_in_graph(kLaunches, [&] { untimed<<<full_grid, 256, 0, stream()>>>(); });
  report("a 10 us kernel of one thread, untimed, in a graph", one, "us");
  report("the same with a full grid", full, "us");

  report("a span in one thread adds",
         microseconds_in_graph(kLaunches, [] { spanned<0><<<1, 1, 0, stream()>>>(); }) - one, "us");
  report("and reads", reads("one"), "us");
  report("a span around a full grid adds",
         microseconds_in_graph(kLaunches, [&] { spanned<1><<<full_grid, 256, 0, stream()>>>(); }) - full, "us");
  report("and reads", reads("full"), "us");
  report("a Timer adds",
         microseconds_in_graph(kLaunches,
                               [] {
                                 const gpulog::Timer timer{"timer", stream()};
                                 untimed<<<1, 1, 0, stream()>>>();
                               }) -
             one,
         "us");
  report("and reads", reads("timer"), "us");

  cudaEvent_t events[2];
  for (cudaEvent_t& event : events) must(cudaEventCreate(&event));
  const auto between_events = [&] {
    must(cudaEventRecordWithFlags(events[0], stream(), cudaEventRecordExternal));
    untimed<<<1, 1, 0, stream()>>>();
    must(cudaEventRecordWithFlags(events[1], stream(), cudaEventRecordExternal));
  };
  report("an event pair adds", microseconds_in_graph(kLaunches, between_events) - one, "us");
  float milliseconds = 0;
  must(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
  report("and reads", milliseconds * 1e3, "us");
}

BENCH_CASE(injection, kGpu) {
  const auto per_launch = [](const char* variant) {
    in_processes(1, [variant](const auto& mark) {
      mark();
      const std::string library = sibling("../lib/gpulog/libgpulog-inject.so");
      if (*variant != 0) setenv("CUDA_INJECTION64_PATH", library.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
      const auto launch = [] { untimed<<<1, 1, 0, stream()>>>(); };
      const auto replay = graph_of(launch, 1000);
      const std::string name = std::string{"a 10 us kernel"} + variant;
      report(name + ", in a graph", median_of(kRuns, [&] { return seconds_for([&] { replay(), finish(); }) * 1e3; }),
             "us");
      const auto queue = [&] {
        for (int i = 0; i < 1000; ++i) launch();
        finish();
      };
      report(name + ", in a stream", median_of(kRuns, [&] { return seconds_for(queue) * 1e3; }), "us");
      std::exit(0);  // NOLINT(concurrency-mt-unsafe): the profiler delivers at exit.
    });
  };
  const Daemon daemon;
  per_launch("");
  per_launch(" under --kernels");
  expect_equal("launches timed", daemon.total("gpulog_kernel_duration_seconds_count"), 2000 * kRuns);
}
