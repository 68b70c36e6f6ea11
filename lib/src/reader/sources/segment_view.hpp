// A segment as a reader sees it: memory that an untrusted process may be changing.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <string>

#include "gpulog/abi/segment.hpp"

namespace gpulog {

// Every access is atomic, since the compiler may turn a plain copy into a second read after the checks.
inline u64 load_shared(const u64* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it.
inline void store_shared(u64* word, u64 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it.
inline void replace_shared(u64* word, u64 expected, u64 value) {
  __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
}

inline void copy_shared(void* to, const u64* from, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes / 8; ++i) {
    const u64 word = load_shared(from + i);
    std::memcpy(static_cast<char*>(to) + 8 * i, &word, 8);
  }
}

class SegmentView {
 public:
  /// Copies the description, and checks that all of its parts lie within `bytes`. Throws BadSegment.
  SegmentView(std::shared_ptr<std::byte> mapping, std::size_t bytes);

  [[nodiscard]] const abi::Description& description() const { return *description_; }
  [[nodiscard]] const abi::Layout& layout() const { return layout_; }
  [[nodiscard]] abi::Header& header() const { return *reinterpret_cast<abi::Header*>(mapping_.get()); }
  [[nodiscard]] u64* words(u64 offset) const { return reinterpret_cast<u64*>(mapping_.get() + offset); }

  /// The slot that a ticket or any other position falls on.
  [[nodiscard]] u64* slot(u64 position) const { return slots_ + (position & slot_mask_) * (abi::kSlotBytes / 8); }

  [[nodiscard]] abi::Mailbox& mailbox() const { return *abi::mailbox_of(&header()); }

  /// Tells the writers of an event ring how far the cursor lets them claim.
  void grant_room() const;

  /// Changes what writers without room do. With `only_if`, unless that has changed since.
  void set_patience(u64 patience, std::optional<u64> only_if = std::nullopt) const;

  /// A copy of the catalog entry at `offset`; empty if none has been completed there. Throws BadSegment.
  [[nodiscard]] std::string catalog_entry(u64 offset) const;

 private:
  std::shared_ptr<std::byte> mapping_;
  std::shared_ptr<const abi::Description> description_;
  abi::Layout layout_{};
  u64* slots_ = nullptr;
  u64 slot_mask_ = 0;
};

}  // namespace gpulog
