#include <gpulog/gpulog.hpp>

void host_part();

namespace {

GPULOG_HD void work(gpulog::StepView steps) {
  steps.record(0, 0, 0.25F);
  GPULOG_INFO("from the main part");
}

#ifdef __CUDACC__
__global__ void kernel(gpulog::StepView steps) { work(steps); }
#endif

}  // namespace

int main() {
  const gpulog::Session session{"consumer"};
  gpulog::StepRing steps{session, {{0, 0, "main", "result", {"loss"}}}};
  host_part();
  steps.tick();
#ifdef __CUDACC__
  if (session.on_gpu()) {
    kernel<<<1, 1>>>(steps.view());
    return cudaDeviceSynchronize();
  }
#endif
  work(steps.view());
}
