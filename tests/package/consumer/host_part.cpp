// Compiled by the host compiler, and linked with a main.cpp that nvcc may have compiled.
#include <gpulog/gpulog.hpp>

void host_part() {  // NOLINT(misc-use-internal-linkage)
  const gpulog::Session joined{"consumer"};
  gpulog::StepRing ring{joined, {}};
  ring.tick();
  GPULOG_INFO("from the host part");
}
