// Two whole programs, with the instrumentation that one would leave in them in production.
#include <cuda_pipeline_primitives.h>

#include <cmath>

#include "gpu.cuh"

using namespace bench;  // NOLINT(google-build-using-namespace)

namespace {

enum Extra : unsigned char { kBare, kProduction, kWaitInLoop };

// A tiled matrix product whose loads run a stage ahead of its arithmetic.
constexpr int kSize = 4096;
constexpr int kTile = 64;
constexpr int kDepth = 16;

template <Extra kExtra>
__device__ void multiply_tile(float* c, const float* a, const float* b) {
  __shared__ alignas(16) float left[2][kTile][kDepth];
  __shared__ alignas(16) float right[2][kDepth][kTile];
  const u32 t = threadIdx.x;
  const u32 row = blockIdx.y * kTile;
  const u32 column = blockIdx.x * kTile;
  const auto fetch = [&](u32 stage) {
    __pipeline_memcpy_async(&left[stage % 2][t / 4][t % 4 * 4], a + (row + t / 4) * kSize + stage * kDepth + t % 4 * 4,
                            16);
    __pipeline_memcpy_async(&right[stage % 2][t / 16][t % 16 * 4],
                            b + (stage * kDepth + t / 16) * kSize + column + t % 16 * 4, 16);
    __pipeline_commit();
  };
  float sums[4][4] = {};
  fetch(0);
  for (u32 stage = 0; stage < kSize / kDepth; ++stage) {
    if constexpr (kExtra == kWaitInLoop) {
      GPULOG_WAIT("stage {stage}", stage);
      __pipeline_wait_prior(0);
      __syncthreads();
    } else {
      __pipeline_wait_prior(0);
      __syncthreads();
    }
    if (stage + 1 < kSize / kDepth) fetch(stage + 1);
    for (int k = 0; k < kDepth; ++k) {
      for (u32 i = 0; i < 16; ++i)
        sums[i / 4][i % 4] += left[stage % 2][t / 16 * 4 + i / 4][k] * right[stage % 2][k][t % 16 * 4 + i % 4];
    }
  }
  float total = 0;
  for (u32 i = 0; i < 16; ++i)
    total += c[(row + t / 16 * 4 + i / 4) * kSize + column + t % 16 * 4 + i % 4] = sums[i / 4][i % 4];
  if constexpr (kExtra == kProduction) {
    GPULOG_CHECK_FINITE(total);
    GPULOG_DEBUG("tile {row} {column} sums to {total}", row, column, total);
  }
}

template <Extra kExtra>
__global__ void __launch_bounds__(256, 4) multiply(float* c, const float* a, const float* b) {
  if constexpr (kExtra == kProduction) {
    GPULOG_SPAN("multiply");
    GPULOG_WAIT("the pipeline of tile {x} {y}", blockIdx.x, blockIdx.y);
    multiply_tile<kExtra>(c, a, b);
  } else {
    multiply_tile<kExtra>(c, a, b);
  }
}

// Gravity between all pairs of particles in a box, replayed as a graph.
constexpr u32 kParticles = 33792;

struct Swarm {
  float4* position;
  float4* velocity;
  float* energy;
  gpulog::StepView steps;
};

__global__ void scatter(Swarm swarm) {
  const u32 i = thread_index();
  swarm.position[i] = {static_cast<float>(i * 7919 % 1009) / 1009, static_cast<float>(i * 104729 % 1013) / 1013,
                       static_cast<float>(i) / kParticles, 1.0F / kParticles};
  swarm.velocity[i] = {};
}

__device__ void accelerate(const Swarm& swarm) {
  __shared__ float4 others[256];
  const float4 own = swarm.position[thread_index()];
  float3 pull{};
  for (u32 first = 0; first < kParticles; first += 256) {
    __syncthreads();
    others[threadIdx.x] = swarm.position[first + threadIdx.x];
    __syncthreads();
    for (const float4& other : others) {
      const float3 d{other.x - own.x, other.y - own.y, other.z - own.z};
      const float inverse = rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + 1e-3F);
      const float strength = other.w * inverse * inverse * inverse;
      pull = {pull.x + d.x * strength, pull.y + d.y * strength, pull.z + d.z * strength};
    }
  }
  float4& v = swarm.velocity[thread_index()];
  v = {v.x + 1e-3F * pull.x, v.y + 1e-3F * pull.y, v.z + 1e-3F * pull.z, 0};
}

template <Extra kExtra>
__global__ void __launch_bounds__(256, 1) forces(Swarm swarm) {
  if constexpr (kExtra == kProduction) {
    GPULOG_SPAN("forces");
    swarm.steps.record(0, 0, *swarm.energy);
    accelerate(swarm);
  } else {
    accelerate(swarm);
  }
  if (thread_index() == 0) *swarm.energy = 0;
}

template <Extra kExtra>
__global__ void drift(Swarm swarm) {
  float4& p = swarm.position[thread_index()];
  float4& v = swarm.velocity[thread_index()];
  p = {p.x + 1e-3F * v.x, p.y + 1e-3F * v.y, p.z + 1e-3F * v.z, p.w};
  const bool bounced = p.z < 0 || p.z > 1;
  if (bounced) v.z = -v.z;
  float energy = p.w * (v.x * v.x + v.y * v.y + v.z * v.z) / 2;
  if constexpr (kExtra == kProduction) {
    GPULOG_CHECK(energy < 1e6F, "particle {i} has run away at {velocity}", thread_index(), v);
    GPULOG_COUNT("bounces", bounced);
  }
  for (int distance = 16; distance != 0; distance /= 2) energy += __shfl_xor_sync(~0U, energy, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(swarm.energy, energy);
}

}  // namespace

BENCH_CASE(matrix_product, kGpu) {
  const Daemon daemon{Daemon::Lines::kToFile};
  gpulog::Session session{"bench"};
  auto* c = device_array<float>(kSize * kSize);
  const float* a = device_array<float>(kSize * kSize);
  const auto time = [&](auto kernel) {
    return microseconds_in_graph(2, [&] { kernel<<<dim3{kSize / kTile, kSize / kTile}, 256, 0, stream()>>>(c, a, a); });
  };
  time(multiply<kBare>);
  const double bare = time(multiply<kBare>);
  report("a pipelined 4096 x 4096 product", bare, "us");
  report("a span, a wait, a check and a debug message add", 100 * (time(multiply<kProduction>) / bare - 1), "%");
  const double waiting = time(multiply<kWaitInLoop>);
  report("a wait at each stage of the pipeline adds", 100 * (waiting / bare - 1), "%");
  session.flush();
  daemon.expect_delivered(0);
  expect_equal("launches timed", daemon.total("gpulog_kernel_duration_seconds_count"), 2 * (kRuns + 1));
}

BENCH_CASE(particles, kGpu) {
  constexpr int kSteps = 20;
  const Daemon daemon{Daemon::Lines::kToFile};
  gpulog::Session session{"bench"};
  gpulog::StepRing ring{session, {{0, 0, "forces", "energy", {"kinetic"}}}};
  const Swarm swarm{device_array<float4>(kParticles), device_array<float4>(kParticles), device_array<float>(1),
                    ring.view()};
  const auto step = [&](auto first, auto second) {
    first<<<kParticles / 256, 256, 0, stream()>>>(swarm);
    second<<<kParticles / 256, 256, 0, stream()>>>(swarm);
  };
  scatter<<<kParticles / 256, 256, 0, stream()>>>(swarm);
  const auto bare = graph_of([&] { step(forces<kBare>, drift<kBare>); });
  const auto logged = graph_of([&] { ring.tick(stream()), step(forces<kProduction>, drift<kProduction>); });
  auto* energy = pinned_array<float>(1);
  const auto copied = [&] {
    bare(), must(cudaMemcpyAsync(energy, swarm.energy, sizeof *energy, cudaMemcpyDeviceToHost, stream())), finish();
  };
  const auto time = [](const std::function<void()>& one_step) {
    return median_of(kRuns, [&] {
      return 1e6 / kSteps * seconds_for([&] {
               for (int i = 0; i < kSteps; ++i) one_step();
               finish();
             });
    });
  };
  time(bare);
  const double plain = time(bare);
  report("a step of 33,792 particles", plain, "us");
  report("a tick, a step record, a span, a check and a counter add", 100 * (time(logged) / plain - 1), "%");
  report("copying one value back, with a synchronisation, adds", 100 * (time(copied) / plain - 1), "%");
  session.flush();
  daemon.expect_delivered(u64{kSteps} * kRuns);
}
