// Conjugate gradients for the heat in a square plate. Each phase is one function, which runs as a kernel on the GPU
// and as a call on host threads. The lines that mention gpulog are all the logging there is.
#pragma once

#include <cmath>
#include <gpulog/gpulog.hpp>

namespace demo {

enum KernelId : unsigned char { kAdvance, kRedirect };
enum RecordType : unsigned char { kProgress };

/// Names are declared once. They reach the daemon with the ring, and become labels and JSON keys.
inline gpulog::StepRing declare_records(const gpulog::Session& session) {
  return {session,
          {{kAdvance, kProgress, "advance", "progress", {"alpha"}},
           {kRedirect, kProgress, "redirect", "progress", {"residual", "beta"}}}};
}

constexpr int kSide = 256;
constexpr int kCells = kSide * kSide;
constexpr int kStepsPerSolve = 400;  ///< Then the heater moves, and the solver starts again.

enum class Fault : unsigned char { kNone, kNan, kHang, kCrash };

struct Scalars {
  double rr;       ///< r.r before this step.
  double next_rr;  ///< And after it.
  double pq;
  double residual;
  int step;
  int flag;  ///< Nobody ever sets it: --fault hang waits for it.
};

struct Plate {
  float* heat;
  float* r;  ///< The residual.
  float* p;  ///< The search direction.
  float* q;  ///< The Laplacian of p.
  Scalars* scalars;
  Fault fault;
  int fault_step;
  gpulog::StepView steps;  ///< Small, and passed by value.

  [[nodiscard]] GPULOG_HD bool strikes(Fault which) const { return fault == which && scalars->step == fault_step; }
};

/// Starts a solve, with a heater whose place depends on the step. Returns the cell's share of r.r.
GPULOG_HD inline float restart(const Plate& plate, int cell) {
  const int solve = plate.scalars->step / kStepsPerSolve;
  const int dx = cell % kSide - (64 + solve * 37 % 128);
  const int dy = cell / kSide - 100;
  plate.heat[cell] = 0;
  plate.r[cell] = plate.p[cell] = dx * dx + dy * dy < 100 ? 1.0F : 0.0F;
  if (cell == 0) GPULOG_INFO("starting solve {solve} with {cells} cells", solve, int{kCells});
  return plate.r[cell];
}

/// q = A p. Returns the cell's share of p.q.
GPULOG_HD inline float apply(const Plate& plate, int cell) {
  const int x = cell % kSide;
  const float* p = plate.p;
  plate.q[cell] = 4 * p[cell] - (x > 0 ? p[cell - 1] : 0) - (x + 1 < kSide ? p[cell + 1] : 0) -
                  (cell >= kSide ? p[cell - kSide] : 0) - (cell + kSide < kCells ? p[cell + kSide] : 0);
  return p[cell] * plate.q[cell];
}

/// Moves along p. Returns the cell's share of the new r.r.
GPULOG_HD inline float advance(const Plate& plate, int cell) {
  const auto alpha = static_cast<float>(plate.scalars->rr / plate.scalars->pq);
  if (cell == 0) plate.steps.record(kAdvance, kProgress, alpha);
  plate.heat[cell] += alpha * plate.p[cell];
  plate.r[cell] -= alpha * plate.q[cell];

  if (plate.strikes(Fault::kNan) && cell == 12345) plate.r[cell] = std::sqrt(-1.0F - std::fabs(alpha));
  GPULOG_CHECK(std::fabs(plate.r[cell]) < 1e30F, "cell {cell} has the residual {r}", cell, plate.r[cell]);
  GPULOG_ASSERT(!plate.strikes(Fault::kCrash) || cell != 4321, "cell {cell} was told to crash", cell);
  if (plate.strikes(Fault::kHang) && cell == 777) {
    GPULOG_WAIT("cell {cell} waits for a flag", cell);
    while (*static_cast<volatile int*>(&plate.scalars->flag) == 0) {
    }
  }
  return plate.r[cell] * plate.r[cell];
}

/// Chooses the next direction.
GPULOG_HD inline float redirect(const Plate& plate, int cell) {
  const auto beta = static_cast<float>(plate.scalars->next_rr / plate.scalars->rr);
  if (cell == 0) plate.steps.record(kRedirect, kProgress, std::sqrt(plate.scalars->next_rr), beta);
  plate.p[cell] = plate.r[cell] + beta * plate.p[cell];
  return 0;
}

GPULOG_HD inline void finish_step(Scalars& scalars) {
  const int next = scalars.step + 1;
  scalars = {next % kStepsPerSolve == 0 ? 0 : scalars.next_rr, 0, 0, std::sqrt(scalars.next_rr), next, 0};
}

struct Options {
  int steps = 2000;
  int steps_per_second = 0;  ///< Zero for as fast as it goes.
  Fault fault = Fault::kNone;

  /// Counted from zero, where gpulog counts from one.
  [[nodiscard]] int fault_step() const { return steps < 200 ? (steps - 1) / 2 : 99; }
};

/// Sleeps so as to keep to the chosen pace.
void pace(const Options& options);

// Both return the last residual.
double solve_on_gpu(gpulog::StepRing& steps, const Options& options);
double solve_on_host(gpulog::StepRing& steps, const Options& options);

}  // namespace demo
