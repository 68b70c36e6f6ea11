// Scenarios for regions and traces.
#include <atomic>

#include "scenario.hpp"

namespace {

/// Two roles. In each tile the first warp loads, and the others wait for 30% of their time.
struct Pipeline {
  u32 tiles;
  u64 nanoseconds;
  GPULOG_HD void operator()(u32 id) const {
    GPULOG_REGION("whole", 0.5);
    for (u32 tile = 0; tile < tiles; ++tile) {
      if (id % 128 < 32 && (gpulog::detail::kOnGpu || id == 0)) {
        GPULOG_REGION("load", tile);
        spin(10 * nanoseconds);
        continue;
      }
      {
        GPULOG_WAIT("tile {tile}", tile);
        spin(3 * nanoseconds);
      }
      GPULOG_REGION("multiply \"x\"", (u64{1} << 40) + tile);
      spin(7 * nanoseconds);
    }
    GPULOG_BLOCK(info, "done with {}", tiles);
  }
};

struct Counting {
  u32 marks;
  GPULOG_HD void operator()(u32 /*id*/) const {
    for (u32 i = 0; i < marks; ++i) {
      GPULOG_REGION("turn", i);
    }
  }
};

struct Stuck {
  const volatile u32* flag;
  GPULOG_HD void operator()(u32 id) const {
    Counting{3}(id);
    GPULOG_WAIT("flag {}", 7);
    await(flag);
  }
};

}  // namespace

/// With `until_told`, it goes on until a line arrives on stdin.
SCENARIO(regions) {
  const Side side{options};
  const gpulog::Session session{"regions", options.session()};
  gpulog::StepRing ring{session, {}, {0, 1, 1, 0, 1}};
  const auto work = [&] {
    ring.tick(side.stream());
    const gpulog::Timer timer{"launch", side.stream()};
    side.run(options.word("threads", side.gpu() ? 128 : 3),
             Pipeline{options.word("tiles", 5), options.number("ns", 20'000)});
  };
  const std::function<void()> launch = options.on("graph") ? side.record(work) : work;
  const auto run = [&](u64 times) {
    for (; times != 0; --times) launch();
    side.finish();
  };
  if (options.on("until_told")) {
    std::atomic<bool> is_told{false};
    std::thread listener{[&] { options.pause("running"), is_told = true; }};
    while (!is_told) run(1);
    return listener.join();
  }
  const std::string file = options.text("file");
  if (file.empty()) return run(options.number("n", 2));
  run(1);
  gpulog::Trace trace{file};
  run(options.number("n", 2));
  options.pause("tracing");
  if (options.on("exit")) std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  std::cout << trace.finish();
  run(1);
}

SCENARIO(many_marks) {
  const Side side{options};
  for (u32 left = options.word("sessions", 1); left != 0; --left) {
    const gpulog::Session session{"marks", options.session()};
    side.run(options.word("threads", 1), Counting{options.word("n")});
    side.finish();
  }
}

SCENARIO(nested_traces) {
  const Side side{options};
  const gpulog::Session session{"nested", options.session()};
  const auto mark = [&side](u32 times) { side.run(1, Counting{times}), side.finish(); };
  const gpulog::Trace outer{"outer.json"};
  for (int i = 0; i < 3; ++i) {
    mark(5);
    const gpulog::Trace inner{"inner.json"};
    mark(options.word("inner", 7));
  }
}

SCENARIO(marks_in_a_flood) {
  const gpulog::Session session{"flood", options.session()};
  gpulog::Trace trace{"t.json"};
  Counting{1000}(0);
  std::atomic<bool> has_ended{false};
  std::thread flood{[&] {
    while (!has_ended) gpulog::Timer{"busy", nullptr};  // NOLINT(bugprone-unused-raii)
  }};
  trace.finish();
  has_ended = true;
  flood.join();
}

SCENARIO(stuck_after_regions) {
  const Side side{options};
  const gpulog::Session session{"stuck", options.session()};
  volatile u32* flag = side.shared_word();
  std::thread waiter{[&] { side.run(1, Stuck{flag}); }};
  options.pause("waiting");
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  waiter.join();
  side.finish();
}

#ifdef __CUDACC__
namespace {

/// Each block in turn waits for the one before, and then signals the next.
__global__ void pass_signal(volatile u32* turn, u32 rounds) {
  for (u32 number = blockIdx.x; number < rounds * gridDim.x; number += gridDim.x) {
    {
      GPULOG_REGION("arrive", number);
      while (*turn != number) {
      }
    }
    GPULOG_REGION("send", number + 1);
    *turn = number + 1;
  }
}

__global__ void known_length(u64 nanoseconds, u32 times) {
  for (u32 i = 0; i < times; ++i) {
    GPULOG_REGION("known", nanoseconds);
    spin(nanoseconds);
  }
}

__global__ void leave_early() {
  GPULOG_REGION("ragged");
  if (threadIdx.x % 2 == 0) return;
  spin(50'000);
}

}  // namespace

SCENARIO(region_clock) {
  const gpulog::Session session{"clock"};
  u32* turn = nullptr;
  must(cudaMalloc(&turn, sizeof *turn));
  must(cudaMemset(turn, 0, sizeof *turn));
  pass_signal<<<32, 1>>>(turn, 100);
  for (const u32 nanoseconds : {1'024U, 10'240U, 1'024'000U}) known_length<<<8, 32>>>(nanoseconds, 20);
  known_length<<<1, 32>>>(4'500'000'000, 1);
  leave_early<<<1, 32>>>();
  must(cudaDeviceSynchronize());
}
#endif
