#pragma once

#include <algorithm>
#include <chrono>

#include "gpulog/abi/event_ring.hpp"

namespace gpulog {

using Clock = std::chrono::steady_clock;

inline i64 unix_time_ns() {
  return std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
}

/// Whatever recurs at such moments shares its wake-ups.
inline Clock::time_point next_multiple(Clock::time_point now, Clock::duration interval) {
  return now + interval - now.time_since_epoch() % interval;
}

/// Turns a writer's clock into Unix time. A small correction is eased in, so that times never run backwards.
class WriterClock {
 public:
  void update(u64 offset_ns) {
    if (offset_ns == target_) return;
    constexpr i64 kLargestEasedNs = 1'000'000;
    offset_ += static_cast<u64>(eased(latest_));
    target_ = offset_ns;
    start_ = latest_;
    correction_ = static_cast<i64>(target_ - offset_);
    if (latest_ == 0 || correction_ > kLargestEasedNs || correction_ < -kLargestEasedNs) {
      offset_ = target_;
      correction_ = 0;
    }
  }

  [[gnu::always_inline]] i64 to_unix(u64 clock_ns) {
    latest_ = std::max(latest_, clock_ns);
    return static_cast<i64>(clock_ns + offset_ + static_cast<u64>(eased(clock_ns)));
  }

  /// The opposite, until the next update.
  [[nodiscard]] u64 from_unix(i64 unix_ns) const {
    const u64 uneased = static_cast<u64>(unix_ns) - offset_;
    return uneased - static_cast<u64>(eased(uneased - static_cast<u64>(eased(uneased))));
  }

  [[nodiscard]] u64 offset_ns() const { return target_; }

 private:
  [[nodiscard]] i64 eased(u64 clock_ns) const {
    if (correction_ == 0) return 0;
    const i64 allowed = std::max<i64>(static_cast<i64>(clock_ns - start_), 0) / 1024;
    return std::clamp(correction_, -allowed, allowed);
  }

  u64 offset_ = 0;
  u64 target_ = 0;
  i64 correction_ = 0;
  u64 start_ = 0;
  u64 latest_ = 0;
};

}  // namespace gpulog
