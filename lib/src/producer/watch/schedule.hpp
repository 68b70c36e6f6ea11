// Which of a tripwire's passes take figures. The device decides, since the host is not there when a graph is replayed.
#pragma once

#include "gpulog/abi/event_ring.hpp"
#include "gpulog/device/platform.hpp"

namespace gpulog::detail {

/// It starts as zeros.
struct Schedule {
  /// Training and evaluation take turns of their own. Without steps, passes are counted.
  struct Turns {
    u64 passes;
    u64 next;
    bool has_steps;
  };
  static constexpr u32 kMostPassesInStep = 1024;

  Turns training;
  Turns eval;
  u64 measured_step;
  u32 passes_in_step;
  bool is_open;
  bool is_over_budget;
  bool owes_gradients;  ///< The last that were due had overflowed.
  bool measures_outputs;
  bool measures_gradients;

  /// Begins a pass, unless one is open. Outputs are measured in the first of a step, and gradients in each.
  GPULOG_INLINE void open(bool is_eval, u64 step, u32 every) {
    if (is_open) return;
    is_open = true;
    Turns turns = is_eval ? eval : training;
    const bool has_steps = step != abi::kNoStep && step != 0;
    const u64 now = has_steps ? step : ++turns.passes;
    const bool is_time = every != 0 && (has_steps != turns.has_steps || now >= turns.next || now + every < turns.next);
    if (is_time) turns = {turns.passes, now + every, has_steps};
    eval = is_eval ? turns : eval;
    training = is_eval ? training : turns;
    measures_outputs = is_time && !is_over_budget;
    if (measures_outputs) {
      measured_step = now;
      passes_in_step = 0;
    }
    const bool is_in_step = now == measured_step && passes_in_step < kMostPassesInStep;
    passes_in_step += is_in_step ? 1 : 0;
    measures_gradients = is_in_step || owes_gradients;
  }
};

}  // namespace gpulog::detail
