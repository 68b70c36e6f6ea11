// How writers wait for room. The tick and the event ring share this.
#pragma once

#include "gpulog/device/platform.hpp"

namespace gpulog::detail {

/// Lets time pass, and marks it as one in which the library's patience is tried. `gpu_ns` is odd, or zero for neither.
/// A warp spins, so as to stay whole. A host thread sleeps ever longer, up to 12 ms, since the wake-ups of a few
/// hundred would otherwise take the cores from the reader that they wait for.
GPULOG_INLINE void let_time_pass(abi::Mailbox* mailbox, u32 gpu_ns, u32 turn) {
  if (!kOnGpu && gpu_ns == 0) return;
  const u32 began = short_clock_ns();
  const auto mark = [=](u32 time_ns) {
    send_if(gpu_ns != 0, within_page(mailbox->marks, time_ns >> abi::kWaitMarkShift), gpu_ns);
  };
  mark(began);
  if constexpr (kOnGpu) {
    GPULOG_NO_UNROLL
    while (short_clock_ns() - began < gpu_ns) {
    }
  } else {
    const u32 sleep_ns = 12'000U << smaller(turn < 6 ? turn : 6 + (turn - 6) / 4, 10U);
    pause(sleep_ns);
    for (u32 since_ns = sleep_ns; since_ns >> abi::kWaitMarkShift != 0; since_ns -= 1U << abi::kWaitMarkShift)
      mark(began + since_ns);
  }
}

}  // namespace gpulog::detail
