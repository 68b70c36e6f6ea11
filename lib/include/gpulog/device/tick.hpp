// The tick, which starts a step. The library runs it as a one-thread kernel, or as a call in a host-only session.
#pragma once

#include "gpulog/device/patience.hpp"

namespace gpulog::detail {

GPULOG_INLINE void wait_for_step(abi::StepControl& control, u64 step) {
  for (u32 turn = 0;; ++turn) {
    const Quarter seen = load(reinterpret_cast<const Quarter*>(&control.header->progress));
    control.known_cursor = seen.low;
    if (step - seen.low < control.lap || seen.high != abi::kPatient) return;
    let_time_pass(abi::mailbox_of(control.header), 2001, turn);
  }
}

GPULOG_INLINE void tick(abi::StepControl& control) {
  const u64 step = load(&control.counter) + 1;
  abi::StepHead* head = &control.header->head;
  // The reader takes the news of this step to mean that the last one's records have arrived.
  fence_to_host();
  if (step - control.known_cursor >= control.lap) {
    store(&head->announced, step);
    wait_for_step(control, step);
  }
  store_quarter(&control.ticks[step & control.tick_mask], step, clock_ns());
  store_quarter(head, step, step);
  store(&control.counter, step);
}

}  // namespace gpulog::detail
