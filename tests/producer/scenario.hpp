// test-producer runs one named scenario, on host threads or with gpu=1 in kernels: test-producer steps n=100 gpu=1
#pragma once

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <gpulog/gpulog.hpp>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

using gpulog::u32;
using gpulog::u64;

class Options {
 public:
  Options(int count, char** words);
  [[nodiscard]] std::string text(const std::string& name) const;
  [[nodiscard]] u64 number(const std::string& name, u64 otherwise = 0) const;
  [[nodiscard]] u32 word(const std::string& name, u32 otherwise = 0) const {
    return static_cast<u32>(number(name, otherwise));
  }
  [[nodiscard]] bool on(const std::string& name) const { return number(name) != 0; }

  [[nodiscard]] gpulog::SessionOptions session() const {
    return {!on("gpu"), gpulog::OnFull::kPatient, number("ring_bytes")};
  }

  /// If pause= lists this point: says so, and waits for a line on stdin.
  void pause(const std::string& point) const;

 private:
  std::map<std::string, std::string> values_;
};

struct Scenario {
  Scenario(const char* name, void (*run)(const Options&)) noexcept;
};

// NOLINTBEGIN(misc-use-anonymous-namespace): the body follows the macro.
#define SCENARIO(name)                                      \
  static void run_##name(const Options& options);           \
  static const Scenario scenario_##name{#name, run_##name}; \
  static void run_##name([[maybe_unused]] const Options& options)
// NOLINTEND(misc-use-anonymous-namespace)

/// Prints "name=value" for the test to read.
template <class T>
void report(const char* name, const T& value) {
  std::cout << name << '=' << value << '\n' << std::flush;
}

void require(bool condition, const char* what);

#ifdef __CUDACC__
inline void must(cudaError_t error) { require(error == cudaSuccess, cudaGetErrorString(error)); }

template <class Body>
__global__ void run_body(Body body) {
  const u32 block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  body(block * blockDim.x * blockDim.y * blockDim.z + threadIdx.x +
       blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}
#endif

/// Where a scenario's writers run.
class Side {
 public:
  explicit Side(const Options& options) : gpu_{options.on("gpu")}, dimensions_{options.number("dimensions", 1)} {
#ifdef __CUDACC__
    if (gpu_) must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
#else
    require(!gpu_ && dimensions_ == 1, "this build has no device code");
#endif
  }

  [[nodiscard]] bool gpu() const { return gpu_; }
  [[nodiscard]] CUstream_st* stream() const { return stream_; }

  /// Calls `body(id)` for each id below `threads`. With dimensions=2 or 3, a GPU has 4 or 8 times as many.
  template <class Body>
  void run(u32 threads, Body body) const {
#ifdef __CUDACC__
    if (gpu_) {
      const u32 block = std::min(threads, dimensions_ == 1 ? 256U : 32U);
      const u32 y = dimensions_ >= 2 ? 2 : 1;
      run_body<<<dim3{threads / block, y, dimensions_ == 3 ? 2U : 1U}, dim3{block, y, 1}, 0, stream_>>>(body);
      return must(cudaGetLastError());
    }
#endif
    if (threads == 1) return body(0);
    constexpr u32 kWorkers = 4;
    std::vector<std::thread> workers;
    workers.reserve(kWorkers);
    for (u32 first = 0; first < kWorkers; ++first) {
      workers.emplace_back([=] {
        for (u32 id = first; id < threads; id += kWorkers) body(id);
      });
    }
    for (std::thread& worker : workers) worker.join();
  }

  /// Something that repeats `work`: on a GPU, by replaying a graph of it.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): not under nvcc.
  [[nodiscard]] std::function<void()> record(const std::function<void()>& work) const {
#ifdef __CUDACC__
    if (gpu_) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t replay = nullptr;
      must(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
      work();
      must(cudaStreamEndCapture(stream_, &graph));
      must(cudaGraphInstantiate(&replay, graph, 0));
      return [replay, stream = stream_] { must(cudaGraphLaunch(replay, stream)); };
    }
#endif
    return work;
  }

  /// Whether the work succeeded.
  [[nodiscard]] bool try_finish() const {
#ifdef __CUDACC__
    if (gpu_) return cudaStreamSynchronize(stream_) == cudaSuccess;
#endif
    return !gpu_;
  }
  void finish() const { require(try_finish(), "a kernel failed"); }

  /// A zeroed word that both the writers and this thread can reach.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): not under nvcc.
  [[nodiscard]] volatile u32* shared_word() const {
    static u32 words[16];
    static u32 used = 0;
    u32* word = &words[used++];
#ifdef __CUDACC__
    if (gpu_) must(cudaHostAlloc(&word, sizeof *word, cudaHostAllocMapped));
#endif
    *word = 0;
    return word;
  }

 private:
  bool gpu_;
  u64 dimensions_;
  CUstream_st* stream_ = nullptr;
};

GPULOG_HD inline u32 read_flag(const volatile u32* flag) {
#ifdef __CUDA_ARCH__
  return *flag;
#else
  std::this_thread::yield();
  return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
#endif
}

GPULOG_HD inline void spin(u64 nanoseconds) {
  for (const u64 began = gpulog::detail::clock_ns(); gpulog::detail::clock_ns() - began < nanoseconds;) {
  }
}

/// For a minute at most.
GPULOG_HD inline void await(const volatile u32* flag) {
  for (const u64 began = gpulog::detail::clock_ns();
       read_flag(flag) == 0 && gpulog::detail::clock_ns() - began < 60'000'000'000;)
    gpulog::detail::pause();
}

/// Ways for a writer to end badly.
enum class Ending : unsigned char { kNone, kTrap, kBadAddress, kHang };
Ending ending_of(const Options& options);

GPULOG_HD inline void end_badly(Ending ending) {
  if (ending == Ending::kTrap) gpulog::detail::trap();
#ifdef __CUDA_ARCH__
  if (ending == Ending::kBadAddress) *reinterpret_cast<volatile int*>(8) = 1;
#else
  if (ending == Ending::kBadAddress) (void)std::raise(SIGKILL);
#endif
  // Bounded, so that a test that fails to kill it leaves no GPU hung.
  for (const u64 began = gpulog::detail::clock_ns();
       ending == Ending::kHang && gpulog::detail::clock_ns() - began < 60'000'000'000;)
    gpulog::detail::pause();
}
