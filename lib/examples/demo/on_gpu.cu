// The solver as a CUDA graph. The replay loop copies nothing and never synchronises, yet every step is logged.
#include <stdexcept>

#include "solver.hpp"

namespace demo {
namespace {

constexpr int kThreads = 256;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error{cudaGetErrorString(error)};
}

__device__ int own_cell() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }

__device__ void add_to(double* sum, float share) {
  GPULOG_REGION("reduce");
  for (int distance = 16; distance != 0; distance /= 2) share += __shfl_xor_sync(~0U, share, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(sum, share);
}

__global__ void restart_kernel(Plate plate) {
  if (plate.scalars->step % kStepsPerSolve == 0) add_to(&plate.scalars->rr, restart(plate, own_cell()));
}

__global__ void apply_kernel(Plate plate) {
  GPULOG_SPAN("apply");
  GPULOG_REGION("apply");
  add_to(&plate.scalars->pq, apply(plate, own_cell()));
}

__global__ void advance_kernel(Plate plate) {
  GPULOG_SPAN("advance");
  GPULOG_REGION("advance");
  add_to(&plate.scalars->next_rr, advance(plate, own_cell()));
}

__global__ void redirect_kernel(Plate plate) {
  GPULOG_SPAN("redirect");
  GPULOG_REGION("redirect");
  redirect(plate, own_cell());
}

__global__ void finish_kernel(Scalars* scalars) { finish_step(*scalars); }

template <class T>
T* zeros(std::size_t count) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  check(cudaMemset(memory, 0, count * sizeof(T)));
  return memory;
}

}  // namespace

double solve_on_gpu(gpulog::StepRing& steps, const Options& options) {
  const Plate plate{zeros<float>(kCells), zeros<float>(kCells), zeros<float>(kCells), zeros<float>(kCells),
                    zeros<Scalars>(1),    options.fault,        options.fault_step(), steps.view()};
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));

  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  steps.tick(stream);  // First in each step.
  for (auto* kernel : {restart_kernel, apply_kernel, advance_kernel, redirect_kernel})
    kernel<<<kCells / kThreads, kThreads, 0, stream>>>(plate);
  finish_kernel<<<1, 1, 0, stream>>>(plate.scalars);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&step, graph, 0));

  // Driver 580 can crash in a launch that is waiting for room in the queue when a kernel traps, so none is left to
  // wait.
  const int count = options.fault == Fault::kCrash ? options.fault_step() + 1 : options.steps;
  for (int i = 0; i < count; ++i) {
    check(cudaGraphLaunch(step, stream));
    pace(options);
  }

  Scalars scalars{};
  check(cudaMemcpy(&scalars, plate.scalars, sizeof scalars, cudaMemcpyDeviceToHost));
  return scalars.residual;
}

}  // namespace demo
