// Room in the event ring.
//
// A writer adds its size to what has been claimed, and compares the sum with what the reader has granted. Only if that
// covers it does it take a position. So a writer that waits or gives up holds none, and the reader never meets one that
// nobody will write. A claim that fails is taken back at once. Until then it makes later ones seem to end later than
// they do, which is safe, and they try again.
#pragma once

#include "gpulog/device/patience.hpp"

namespace gpulog::detail {

/// One lane's claim to `size` of a ring's room, in the unit of tags.
class Claim {
 public:
  /// Makes the first attempt, by the grant that a writer last saw. `control` is the handle's, from per_lane().
  GPULOG_INLINE Claim(abi::EventControl* control, abi::Share share, u32 size)
      : control_{control}, share_{share}, size_{size}, start_{fetch_add(claimed(), size_)} {
    left_ = left_of(load(granted()));
  }

  [[nodiscard]] GPULOG_INLINE bool fits() const { return left_ >= 0; }

  /// Asks the reader and tries again, for as long as the library is patient.
  GPULOG_INLINE void insist(abi::Mailbox* mailbox) {
    const auto* grants =
        within_page(reinterpret_cast<u8*>(mailbox), static_cast<u32>(start_) % abi::kPageBytes / 128 * 128);
    const abi::Grant* grant = &reinterpret_cast<const abi::Mailbox*>(grants)->grants[0].shares[share_];
    const Amount undo = 0 - size_;
    add(claimed(), undo);
    u32 pause_ns = 0;
    u32 turn = 0;
    GPULOG_NO_UNROLL
    do {
      fence_from_host();
      const Quarter seen = load_cached(reinterpret_cast<const Quarter*>(grant));
      store(granted(), static_cast<Amount>(seen.low));
      left_ = static_cast<Difference>(static_cast<Amount>(seen.low) - add_and_load(claimed(), size_));
      add(claimed(), fits() ? 0 : undo);
      const Difference lacking = left_ & static_cast<Difference>(seen.high);
      // The attempts of a whole GPU must neither fill the smallest ring, nor come faster than one word is added to.
      pause_ns = opaque(lacking < 0 ? static_cast<u32>(size_) * 2048 + 200'001 : 0);
      let_time_pass(mailbox, pause_ns, turn++);
    } while (pause_ns != 0);
  }

  /// Whether it does not fit. The compiler cannot tell that this is known, and so does not jump here from elsewhere.
  [[nodiscard]] GPULOG_INLINE bool has_failed() const { return opaque(left_) < 0; }

 private:
  [[nodiscard]] GPULOG_INLINE abi::Claims& claims() const { return control_->counters.claims[share_]; }
  [[nodiscard]] GPULOG_INLINE Amount* claimed() const { return reinterpret_cast<Amount*>(&claims().claimed); }
  [[nodiscard]] GPULOG_INLINE Amount* granted() const { return reinterpret_cast<Amount*>(&claims().granted); }
  [[nodiscard]] GPULOG_INLINE Difference left_of(Amount limit) const {
    return static_cast<Difference>(limit - start_ - size_);
  }

  abi::EventControl* control_;
  abi::Share share_;
  Amount size_;
  Amount start_;
  Difference left_ = 0;
};

}  // namespace gpulog::detail
