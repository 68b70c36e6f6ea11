// What a region costs, and how fast a trace is written.
#include <filesystem>

#include "gpu.cuh"

using namespace bench;  // NOLINT(google-build-using-namespace)

namespace {

template <bool kMarked>
__global__ void multiply(float* x, u32 turns) {
  float value = x[thread_index()];
  const auto work = [&value] {
    for (int i = 0; i < 256; ++i) value = value * 0.5F + 1;
  };
  for (u32 turn = 0; turn < turns; ++turn) {
    if constexpr (kMarked) {
      GPULOG_REGION("turn", turn);
      work();
    } else {
      work();
    }
  }
  x[thread_index()] = value;
}

}  // namespace

BENCH_CASE(regions, kGpu) {
  constexpr u32 kTurns = 100;
  const Daemon daemon;
  const gpulog::Session session{"bench"};
  auto* x = device_array<float>(32);
  const auto per_turn = [x](auto kernel) {
    return microseconds_in_graph(1, [&] { kernel<<<1, 32, 0, stream()>>>(x, kTurns); }) * 1e3 / kTurns;
  };
  const double bare = per_turn(multiply<false>);
  report("a region that is off adds to one warp", per_turn(multiply<true>) - bare, "ns");
  const gpulog::Trace trace{daemon.path("t.json")};
  report("one that is on", per_turn(multiply<true>) - bare, "ns");
}

BENCH_CASE(trace_file, kGpu) {
  constexpr u32 kBlocks = 660;
  constexpr u32 kWarps = 8;
  constexpr u32 kTurns = 1900;
  const Daemon daemon;
  const gpulog::Session session{"bench"};
  auto* x = device_array<float>(kBlocks * kWarps * 32);
  for (const std::string name : {"t.json", "t.json.gz"}) {
    gpulog::Trace trace{daemon.path(name)};
    multiply<true><<<kBlocks, kWarps * 32, 0, stream()>>>(x, kTurns);
    finish();
    std::string table;
    report("10 million marks, from the GPU to " + name, seconds_for([&] { table = trace.finish(); }), "s");
    expect_equal("slices", std::stod(table.substr(table.find(name + " has ") + name.size() + 5)),
                 kBlocks * kWarps * kTurns);
    report("which has", static_cast<double>(std::filesystem::file_size(daemon.path(name))) / 1e6, "MB");
  }
}
