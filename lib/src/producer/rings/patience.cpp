#include "producer/rings/patience.hpp"

#include <utility>

namespace gpulog {

Patience::Patience(SegmentView segment, OnFullRing on_full) : segment_{std::move(segment)}, on_full_{on_full} {
  set(on_full == OnFullRing::kDrop ? abi::kNeverWait : abi::kPatient);
}

u64 Patience::count_waiting() {
  u64 marks = 0;
  for (u8& mark : segment_.mailbox().marks) {
    if (__atomic_load_n(&mark, __ATOMIC_RELAXED) != 0 && __atomic_exchange_n(&mark, 0, __ATOMIC_ACQ_REL) != 0) ++marks;
  }
  u64* total = segment_.words(segment_.layout().totals) + abi::kWaitedNs;
  return __atomic_add_fetch(total, marks << abi::kWaitMarkShift, __ATOMIC_ACQ_REL);
}

void Patience::judge() {
  constexpr u32 kRoundsToForget = 4;  // A kernel that waits is silent while another process has the GPU.
  const std::scoped_lock lock{mutex_};
  const u64 waited_ns = count_waiting();
  if (on_full_ != OnFullRing::kPatient) return;
  const abi::Progress& progress = segment_.header().progress;
  const u64 sign = load_shared(&progress.cursor) + load_shared(&progress.heartbeat);
  const bool is_alive = std::exchange(sign_, sign) != sign;
  idle_rounds_ = std::exchange(waited_ns_, waited_ns) != waited_ns ? 0 : idle_rounds_ + 1;

  if (stuck_rounds_ > kRoundsToGiveUp && !is_alive) return;  // Writers that drop leave no marks.
  if (is_alive || idle_rounds_ >= kRoundsToForget) stuck_rounds_ = 0;
  if (idle_rounds_ == 0) ++stuck_rounds_;
  set(stuck_rounds_ > kRoundsToGiveUp ? abi::kGivenUp : abi::kPatient);
}

void Patience::end() {
  const std::scoped_lock lock{mutex_};
  on_full_ = OnFullRing::kDrop;
  set(abi::kNeverWait);
}

}  // namespace gpulog
