// The same solver, and the same writers, on host threads.
#include <future>
#include <vector>

#include "solver.hpp"

namespace demo {
namespace {

template <class Phase>
double for_half(const Plate& plate, Phase phase, int first) {
  GPULOG_REGION("cells", first);
  double sum = 0;
  for (int cell = first; cell < first + kCells / 2; ++cell) sum += phase(plate, cell);
  return sum;
}

/// Runs a phase for every cell, on two threads, and adds up its results.
template <class Phase>
double for_all_cells(const char* name, const Plate& plate, Phase phase) {
  const gpulog::Timer timer{name};
  auto second = std::async(std::launch::async, for_half<Phase>, plate, phase, kCells / 2);
  const double sum = for_half(plate, phase, 0);
  GPULOG_REGION("reduce");
  return sum + second.get();
}

}  // namespace

double solve_on_host(gpulog::StepRing& steps, const Options& options) {
  std::vector<float> heat(kCells);
  std::vector<float> r(kCells);
  std::vector<float> p(kCells);
  std::vector<float> q(kCells);
  Scalars scalars{};
  const Plate plate{heat.data(),          r.data(),    p.data(), q.data(), &scalars, options.fault,
                    options.fault_step(), steps.view()};

  for (int i = 0; i < options.steps; ++i) {
    steps.tick();
    if (i % kStepsPerSolve == 0) scalars.rr = for_all_cells("restart", plate, restart);
    scalars.pq = for_all_cells("apply", plate, apply);
    scalars.next_rr = for_all_cells("advance", plate, advance);
    for_all_cells("redirect", plate, redirect);
    finish_step(scalars);
    pace(options);
  }
  return scalars.residual;
}

}  // namespace demo
