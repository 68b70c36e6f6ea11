// Timing on the GPU.
#pragma once

#include <gpulog/gpulog.hpp>
#include <stdexcept>

#include "bench.hpp"

namespace bench {

inline void must(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error{cudaGetErrorString(error)};
}

inline cudaStream_t stream() {
  static cudaStream_t only = [] {
    cudaStream_t made = nullptr;
    must(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }();
  return only;
}

inline void finish() {
  must(cudaGetLastError());
  must(cudaStreamSynchronize(stream()));
}

template <class T>
T* device_array(std::size_t count) {
  T* array = nullptr;
  must(cudaMalloc(&array, count * sizeof(T)));
  must(cudaMemsetAsync(array, 0x3c, count * sizeof(T), stream()));  // As a float, about 0.0115.
  return array;
}

template <class T>
T* pinned_array(std::size_t count) {
  T* array = nullptr;
  must(cudaHostAlloc(&array, count * sizeof(T), cudaHostAllocMapped));
  return array;
}

inline std::function<void()> graph_of(const std::function<void()>& work, int times = 1) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  must(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  for (int i = 0; i < times; ++i) work();
  must(cudaStreamEndCapture(stream(), &graph));
  must(cudaGraphInstantiate(&replay, graph, 0));
  return [replay] { must(cudaGraphLaunch(replay, stream())); };
}

/// The GPU's time for `work`, which is all queued behind a gate before any of it starts. It must have run before.
inline double gated_microseconds(const std::function<void()>& work) {
  static cudaEvent_t events[2] = {};
  for (cudaEvent_t& event : events) {
    if (event == nullptr) must(cudaEventCreate(&event));
  }
  gpulog::StreamGate gate{stream()};
  must(cudaEventRecord(events[0], stream()));
  work();
  must(cudaEventRecord(events[1], stream()));
  if (!gate.release()) throw std::runtime_error{"the gate did not hold"};
  finish();
  float milliseconds = 0;
  must(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
  return milliseconds * 1e3;
}

inline constexpr int kRuns = 15;

/// The median time of one `work`, in a graph of `times` of them. It runs `times * (kRuns + 1)` times in all.
inline double microseconds_in_graph(int times, const std::function<void()>& work) {
  const auto replay = graph_of(work, times);
  replay();
  finish();
  return median_of(kRuns, [&] { return gated_microseconds(replay); }) / times;
}

__device__ inline u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

}  // namespace bench
