// Claiming room in the event ring.
//
// A claim subtracts its size from EventCounters::room with one atomic, and learns from the result its position and
// whether it fits. The one claim that takes the room below zero knows where the claims that fit end. It alone renews
// the word from the reader's cursor, and that wipes out the claims after it, which try again. So a writer that waits or
// gives up holds no position, and the reader never meets one that nobody will write.
#pragma once

#include "gpulog/device/patience.hpp"

namespace gpulog::detail {

inline constexpr u32 kDroppedTag = 0;

/// Where the next claim starts. While the word awaits its renewal, that may lie up to one claim before this.
GPULOG_INLINE u32 position_in(u64 room) {
  return static_cast<u32>(room) - static_cast<u32>(larger(static_cast<int>(room >> 32), 0));
}

/// One lane's attempts to claim `size` quarters.
class Claim {
 public:
  /// Makes the first attempt. `control` is the handle's, from per_lane().
  GPULOG_INLINE Claim(const abi::Handle& handle, abi::EventControl* control, u32 size)
      : handle_{handle}, counters_{&control->counters}, size_{static_cast<int>(size)} {
    attempt();
  }

  [[nodiscard]] GPULOG_INLINE bool fits() const { return left_ >= size_; }

  /// If it still does not fit after this, the records must be dropped. An `urgent` claim may use the reserve.
  GPULOG_INLINE void insist(bool urgent) {
    if (fits()) return;
    go_on_to_next_lap();
    if (!fits()) wait(urgent);
  }

  [[nodiscard]] GPULOG_INLINE u32 position() const { return position_in(join(limit_, static_cast<u32>(left_))); }

 private:
  [[nodiscard]] GPULOG_INLINE bool must_renew() const { return left_ >= 0; }

  /// With less free the ring counts as full. Writers that drop start again only with more, so that gaps are few.
  [[nodiscard]] GPULOG_INLINE int low_water() const { return static_cast<int>(handle_.position_mask / 8); }

  [[nodiscard]] GPULOG_INLINE int free_at(u64 cursor) const {
    return static_cast<int>(static_cast<u32>(cursor) + handle_.position_mask + 1 - abi::kReservedQuarters - position());
  }

  GPULOG_INLINE void attempt() {
    // A host thread can lose its core for so long, with the word to renew, that the others' claims would wrap it round.
    u64 seen = kOnGpu ? 0 : load(&counters_->room);
    if (static_cast<i64>(seen) >= 0) seen = fetch_add(&counters_->room, join(0, static_cast<u32>(-size_)));
    limit_ = static_cast<u32>(seen);
    left_ = static_cast<int>(seen >> 32);
  }

  /// Goes on as if the attempt had found this much room. It is either zero or enough.
  GPULOG_INLINE void renew(int room, ReaderState reader) {
    store_quarter(counters_->reader_seen, reader.cursor, reader.patience);
    limit_ = position() + static_cast<u32>(room);
    left_ = room;
    store(&counters_->room, join(limit_, static_cast<u32>(larger(room - size_, 0))));
  }

  /// Once in each lap the word runs out although the ring has room. That must not split a warp, as wait() does.
  GPULOG_INLINE void go_on_to_next_lap() {
    if (must_renew()) {
      const auto reader = ReaderState::at(&handle_.header->progress);
      const int free = free_at(reader.cursor);
      if (free - size_ >= low_water()) renew(free, reader);
      return;
    }
    constexpr u32 kRenewalNs = 50'000;  // One read across the link, behind a burst's stores.
    const u32 began = short_clock_ns();
    // The offset stays zero for seconds. Without it, ptxas would load the word only once.
    GPULOG_NO_UNROLL
    for (u32 waited = 0; static_cast<i64>(load_uncached(&counters_->room + (waited >> 31))) < 0 && waited < kRenewalNs;)
      waited = short_clock_ns() - began;
    attempt();
  }

  GPULOG_INLINE void wait(bool urgent) {
    constexpr u32 kPauseNs = 200'000;  // Thousands of warps may be waiting, and all try the same word.
    u32 turn = 0;
    u32 spins = 0;
    GPULOG_NO_UNROLL
    do {
      const bool asks_host = must_renew() || !kOnGpu;
      const auto reader =
          asks_host ? ReaderState::at(&handle_.header->progress) : ReaderState::at(counters_->reader_seen);
      const int free = free_at(reader.cursor);
      const bool has_room = free - size_ >= (urgent              ? -int{abi::kReservedQuarters}
                                             : reader.given_up() ? low_water()
                                                                 : 0);
      if (must_renew()) renew(!has_room ? 0 : urgent ? size_ : free, reader);
      // NOLINTBEGIN(readability-implicit-bool-conversion): the operators that short-circuit cost branches.
      if (fits() | (!has_room & reader.given_up())) return;
      if (!has_room & asks_host) mark_waiting(handle_.header);
      // NOLINTEND(readability-implicit-bool-conversion)
      if (!kOnGpu && has_room && turn > kMostHostTurns && reader.given_up()) return;
      has_room && (kOnGpu || ++spins < kMostHostTurns) ? spin() : sleep_for_reader(handle_.header, kPauseNs, turn++);
      attempt();
    } while (!fits());
  }

  const abi::Handle& handle_;
  abi::EventCounters* counters_;
  int size_;
  u32 limit_ = 0;
  int left_ = 0;
};

}  // namespace gpulog::detail
