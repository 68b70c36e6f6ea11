// Scenarios for timers, spans and waits.
#include "scenario.hpp"

namespace {

/// The first thread of each block leaves at once, so the span must wait for the others.
struct Spans {
  u64 nanoseconds;
  bool early_exit;
  GPULOG_HD void operator()(u32 id) const {
    GPULOG_SPAN("whole");
    if (early_exit && id % 256 == 0) return;
    spin(nanoseconds);
  }
};

struct Phases {
  u64 nanoseconds;
  GPULOG_HD void operator()(u32 /*id*/) const {
    spin(nanoseconds);
    {
      GPULOG_SPAN("phase");
      spin(2 * nanoseconds);
    }
    spin(nanoseconds);
  }
};

struct Spin {
  u64 nanoseconds;
  GPULOG_HD void operator()(u32 /*id*/) const { spin(nanoseconds); }
};

struct AwaitFlag {
  const volatile u32* flag;
  GPULOG_HD void operator()(u32 id) const {
    GPULOG_CHECK(id != 1, "thread {id} saw it coming", id);
    {
      GPULOG_WAIT("a wait that does not block");
    }
    GPULOG_WAIT("flag {flag}", 7);
    await(flag);
  }
};

template <int kDepth>
GPULOG_HD void nest(const volatile u32* flag) {
  GPULOG_WAIT("{depth}", kDepth);
  if constexpr (kDepth == 1) {
    await(flag);
  } else {
    nest<kDepth - 1>(flag);
  }
}

constexpr int kNested = gpulog::abi::kOwnWaitTables + 8;

struct Nested {
  const volatile u32* flag;
  GPULOG_HD void operator()(u32 /*id*/) const { nest<kNested>(flag); }
};

template <int kSites>
GPULOG_HD void pass_waits() {
  {
    GPULOG_WAIT("passed");
  }
  if constexpr (kSites > 1) pass_waits<kSites - 1>();
}

/// After more sites than have tables of their own, all lanes but the second leave the last.
struct Straggler {
  const volatile u32* flag;
  GPULOG_HD void operator()(u32 id) const {
    pass_waits<gpulog::abi::kOwnWaitTables + 8>();
    GPULOG_WAIT("{} {} {} {}", u64{1} << 40, 2.5, u64{3}, -4.25);
    if (id != 1) pass_waits<2>();
    if (id == 1) await(flag);
  }
};

}  // namespace

SCENARIO(spans) {
  const Side side{options};
  gpulog::Session session{"timing", options.session()};
  const u64 nanoseconds = options.number("ns", 20'000);
  const u32 threads = options.word("threads", 1);
  const auto work = [&] {
    side.run(threads, Spans{nanoseconds, threads > 1});
    side.run(threads, Phases{nanoseconds});
    const gpulog::Timer timer{"scope", side.stream()};
    side.run(threads, Spin{nanoseconds});
  };
  const auto replay = side.record(work);
  for (u64 i = 0; i < options.number("n", 50); ++i) {
    work();
    replay();
  }
  side.finish();
  std::cerr << session.kernel_report();
  options.pause("end");
}

/// Waits for a flag that is set once a line arrives on stdin.
SCENARIO(wait) {
  const Side side{options};
  const gpulog::Session session{"waiter", options.session()};
  gpulog::StepRing ring{session, {}, {0, 1, 1, 0, 41}};
  volatile u32* flag = side.shared_word();
  ring.tick(side.stream());
  std::thread waiter{[&] {
    if (options.on("straggler")) return side.run(32, Straggler{flag});
    options.on("nested") ? side.run(1, Nested{flag}) : side.run(options.word("threads", 2), AwaitFlag{flag});
  }};
  options.pause("waiting");
  __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
  waiter.join();
  side.finish();
  options.pause("end");
}
