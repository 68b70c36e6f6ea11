// Scenarios that make sense only on a GPU.
#include <dlfcn.h>

#include <atomic>
#include <optional>
#include <set>

#include "scenario.hpp"

void log_from_specialised_kernel();
void log_from_other_file();

namespace {

__global__ void say(int value) { GPULOG_INFO("said {value}", value); }

/// Each warp waits at a named barrier that the other never reaches.
__global__ void deadlock() {
  const unsigned barrier = 1 + threadIdx.x / 32;
  GPULOG_WAIT("barrier {id}", barrier);
  asm volatile("bar.sync %0, 64;" ::"r"(barrier) : "memory");
}

__global__ void mark_items(std::size_t n, unsigned long long* sum) {
  if (gpulog::item_index() < n && (gpulog::item_index() % (1 << 20) == 0 || gpulog::item_index() == n - 1))
    atomicAdd(sum, gpulog::item_index());
}

struct MarkItems {
  std::size_t n;
  unsigned long long* sum;
  __device__ void operator()(std::size_t i) const {
    if (i % (1 << 20) == 0 || i == n - 1) atomicAdd(sum, i);
  }
};

__global__ void raise_flag(volatile u32* flag) { *flag = 1; }

}  // namespace

SCENARIO(deadlock) {
  const gpulog::Session session{"deadlock"};
  deadlock<<<1, 64>>>();
  options.pause("waiting");
  std::_Exit(0);
}

/// Opens and closes sessions and rings while another thread is in the middle of a capture.
SCENARIO(capture) {
  const Side side{options};
  const auto beside_capture = [&](const std::function<void()>& action) {
    const auto replay = side.record([&] {
      say<<<1, 1, 0, side.stream()>>>(1);
      std::thread{action}.join();
      say<<<1, 1, 0, side.stream()>>>(2);
    });
    replay();
    side.finish();
    must(cudaGetLastError());
  };
  std::optional<gpulog::Session> session;
  std::optional<gpulog::StepRing> ring;
  beside_capture([&] {
    session.emplace("capture");
    ring.emplace(*session, std::vector<gpulog::StepDeclaration>{});
    std::this_thread::sleep_for(std::chrono::milliseconds{1300});  // Long enough for every kind of background call.
    session->flush();
  });
  beside_capture([&] {
    ring.reset();
    session.reset();
  });
  const auto replay = side.record([&] {
    session.emplace("capture");  // On the capturing thread itself.
    say<<<1, 1, 0, side.stream()>>>(3);
  });
  replay();
  side.finish();
}

/// A ring that cannot be allocated must leave no trace in the runtime.
SCENARIO(out_of_memory) {
  const gpulog::Session session{"starved"};
  std::vector<void*> hoard;
  for (std::size_t bytes = 1ULL << 36; bytes >= 256; bytes /= 2) {
    for (void* block = nullptr; cudaMalloc(&block, bytes) == cudaSuccess;) hoard.push_back(block);
  }
  (void)cudaGetLastError();
  gpulog::StepRing ring{session, {}, {1 << 16, 1 << 16, 256}};
  ring.tick();
  must(cudaGetLastError());
  for (void* block : hoard) must(cudaFree(block));
  say<<<1, 1>>>(1);
  must(cudaDeviceSynchronize());
}

SCENARIO(reset) {
  for (int round = 1; round <= 2; ++round) {
    gpulog::Session session{"reset"};
    say<<<1, 1>>>(round);
    must(cudaDeviceReset());
    std::this_thread::sleep_for(std::chrono::milliseconds{400});
  }
}

/// The first session is still open when the second is.
SCENARIO(reopen_after_reset) {
  const gpulog::Session first{"first"};
  say<<<1, 1>>>(1);
  must(cudaDeviceReset());
  const gpulog::Session second{"second"};
  say<<<1, 1>>>(2);
  must(cudaDeviceSynchronize());
}

SCENARIO(modules) {
  gpulog::Session session{"modules"};
  say<<<1, 1>>>(0);
  log_from_other_file();
  for (int round = 0; round < 2; ++round) {
    void* library = dlopen(options.text("plugin").c_str(), RTLD_NOW);
    require(library != nullptr, "the plugin does not load");
    reinterpret_cast<void (*)(int)>(dlsym(library, "log_from_plugin"))(round);
    must(cudaDeviceSynchronize());
    dlclose(library);
    session.set_level(gpulog::Level::kDebug);
  }
}

SCENARIO(specialised) {
  const gpulog::Session session{"specialised", options.session()};
  log_from_specialised_kernel();
  must(cudaDeviceSynchronize());
}

SCENARIO(parallel_for) {
  const Side side{options};
  const gpulog::Session session{"items"};
  unsigned long long* sum = nullptr;
  must(cudaMalloc(&sum, sizeof *sum));
  must(cudaMemset(sum, 0, sizeof *sum));
  must(cudaDeviceSynchronize());
  const std::size_t n = options.number("n");
  must(gpulog::parallel_for("functor", n, side.stream(), MarkItems{n, sum}));
  must(gpulog::parallel_for("kernel", n, side.stream(), mark_items, n, sum));
  side.finish();
  unsigned long long result = 0;
  must(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost));
  report("sum", result);
}

SCENARIO(gate) {
  const Side side{options};
  volatile u32* flag = side.shared_word();
  raise_flag<<<1, 1, 0, side.stream()>>>(flag);
  side.finish();
  *flag = 0;
  {
    const gpulog::StreamGate gate{side.stream()};
    raise_flag<<<1, 1, 0, side.stream()>>>(flag);
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    report("ran_while_held", *flag);
  }
  side.finish();
  report("ran_after", *flag);
  gpulog::StreamGate gate{side.stream(), std::chrono::milliseconds{200}};
  side.finish();
  report("held", gate.release());
}

/// A program with its own writer and tick, as PTX that it launches through the driver API.
SCENARIO(driver_api) {
  constexpr const char* kPtx = R"(.version 7.0
.target sm_70
.address_size 64
.entry step(.param .u64 records, .param .u64 counter) {
  .reg .u64 r, c, offset; .reg .u32 s, slot; .reg .f32 v;
  ld.param.u64 r, [records]; ld.param.u64 c, [counter];
  ld.global.u32 s, [c]; add.u32 s, s, 1; st.global.u32 [c], s;
  mad.lo.u32 slot, s, 6, 3; and.b32 slot, slot, 65535; mul.wide.u32 offset, slot, 64; add.u64 r, r, offset;
  cvt.rn.f32.u32 v, s; st.global.f32 [r+16], v;
  st.global.u32 [r+4], s; st.global.u32 [r+8], 0x010001; st.global.u32 [r+12], 0;
  membar.gl; st.global.u32 [r], 0xFEEDBEEF;
})";
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto call = [driver](const char* name, auto... arguments) {
    require(reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(driver, name))(arguments...) == 0, name);
  };
  void* context = nullptr;
  void* module = nullptr;
  void* kernel = nullptr;
  call("cuInit", 0);
  call("cuCtxCreate_v2", &context, 0, 0);
  call("cuModuleLoadData", &module, kPtx);
  call("cuModuleGetFunction", &kernel, module, "step");

  const gpulog::Session session{"steps"};
  const gpulog::StepRing ring{session, {{1, 0, "solve", "norm", {"low"}}}, {65536, 6, 3, 0xFEEDBEEF}};
  void* records = ring.records();
  u32* counter = ring.step_counter();
  void* arguments[] = {&records, &counter};
  for (u64 i = 0; i < options.number("n"); ++i)
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, &arguments[0], nullptr);
  call("cuCtxSynchronize");
  report("written", options.number("n"));
}

/// Reports about how many allocations 200 captures of a watch have made.
SCENARIO(recapture) {
  const Side side{options};
  const gpulog::Session session{"recapture"};
  float* values = nullptr;
  must(cudaMalloc(&values, 4096));
  const std::int64_t size = 1024;
  const gpulog_tensor tensor{"values", values, 'f', 1, &size, nullptr};
  std::set<void*> spaces;
  for (int i = 0; i < 200; ++i) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    must(cudaStreamBeginCapture(side.stream(), cudaStreamCaptureModeGlobal));
    gpulog_watch(session.handle(), "watch", &tensor, 1, 0, side.stream());
    require(gpulog_stream_is_idle(session.handle(), side.stream()) == 0, "a capturing stream counts as idle");
    must(cudaStreamEndCapture(side.stream(), &graph));
    must(cudaGraphInstantiate(&replay, graph, 0));
    must(cudaGraphDestroy(graph));
    must(cudaGraphLaunch(replay, side.stream()));
    side.finish();
    if (!options.on("keep")) must(cudaGraphExecDestroy(replay));
    // Small allocations come from one block in turn, so a probe moves on with each that has been made since the last.
    void* probe = nullptr;
    must(cudaMalloc(&probe, 161 << 10));  // As large as a workspace, or it would fit a gap between them.
    spaces.insert(probe);
    must(cudaFree(probe));
  }
  report("allocations", spaces.size());
}
