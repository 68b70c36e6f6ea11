// Turns lowered values into the words of a record.
#pragma once

#include "gpulog/device/signature.hpp"

namespace gpulog::detail {

/// The 32 bits of a number from this word on, or all of a narrower one.
template <class Bits>
GPULOG_INLINE u32 word_of(Bits bits, [[maybe_unused]] u32 word) {
  if constexpr (sizeof(Bits) < 4) {
    return static_cast<u32>(bits) & ((1U << sizeof(Bits) * 8) - 1);
  } else {
    return static_cast<u32>(bits >> 32 * word);
  }
}

/// Any size above this is cut anyway.
GPULOG_INLINE u32 narrowed(u64 size) { return opaque(static_cast<u32>(smaller<u64>(size, abi::kMaxEventBytes + 1))); }

/// Visits values for Packed. Its counts are kept apart from the words, or the compiler may put all in local memory.
template <class To>
struct Packer {
  To& to;
  u32 at;
  u32 bytes_left;
  u32 runs = 0;

  template <char kCode, class Bits>
  GPULOG_INLINE void operator()(const Scalar<kCode, Bits>& value) {
    GPULOG_UNROLL
    for (u32 i = 0; i < (sizeof(Bits) + 3) / 4; ++i) add(word_of(value.bits, i), sizeof(Bits) < 4 ? sizeof(Bits) : 4);
  }

  template <class Element, u32 kRows, u32 kColumns>
  GPULOG_INLINE void operator()(const Block<Element, kRows, kColumns>& block) {
    GPULOG_UNROLL
    for (const Element& item : block.items) (*this)(item);
  }

  template <class Source, class Element, u32 kDimensions>
  GPULOG_INLINE void operator()(const Run<Source, Element, kDimensions>& run) {
    // With a zero that differs by lane, or ptxas works the product out a second time in its uniform registers.
    const u64 wanted =
        kDimensions == 2 ? narrowed(run.rows) * narrowed(run.columns) + (earlier_lanes() >> 31) : run.columns;
    const u32 room = bytes_left / Layout<Element>::kBytes;
    const u32 count = opaque(static_cast<u32>(smaller<u64>(wanted, room)));
    add(opaque(wanted > room ? room | abi::kRunCut : count), 2);
    if constexpr (kDimensions == 2) add(narrowed(run.columns), 2);
    bytes_left -= count * Layout<Element>::kBytes;
    to.run_quarters += abi::quarters_of_run(count * Layout<Element>::kBytes);
    to.run_counts[runs++] = count;
  }

  // Once inlined, `at` is a constant at each call, so the words never leave the registers.
  GPULOG_INLINE void add(u32 bits, u32 bytes) {
    to.words[at / 4] |= bits << at % 4 * 8;
    if (at % 4 + bytes > 4) to.words[at / 4 + 1] |= bits >> (32 - at % 4 * 8);
    at += bytes;
  }
};

/// A record's values, after `kStart` bytes that are left zero, and how many elements of each run fit the record.
template <class Values, u32 kStart>
struct Packed {
  static constexpr u32 kBytes = Layout<Values>::kBytes;
  static constexpr u32 kRuns = Layout<Values>::kRuns;
  static_assert(kBytes <= abi::kMaxEventBytes, "gpulog: a record holds at most 1 KiB of values");

  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): its first line does.
  GPULOG_INLINE explicit Packed(const Values& values) {
    clear(words);  // Under -rdc, a long `= {}` is loaded from global memory.
    Packer<Packed> packer{*this, kStart, abi::kMaxEventBytes - kBytes};
    for_each_value(values, packer);
  }

  u32 words[(kStart + kBytes) / 4 + 4];  ///< With zeros to the end of a quarter.
  u32 run_counts[kRuns + 1] = {};
  u32 run_quarters = 0;
};

/// Steps through a run's elements, row by row.
template <class Run>
class RunCursor {
 public:
  GPULOG_INLINE explicit RunCursor(const Run& run) : run_{run} {}

  /// `index` counts the calls of advance().
  [[nodiscard]] GPULOG_INLINE auto element(u64 index) const { return run_.source(row_, kIsGrid ? column_ : index); }
  GPULOG_INLINE void advance() {
    if (kIsGrid && (column_ = opaque(column_ + 1)) == static_cast<u32>(run_.columns)) {
      column_ = 0;
      row_ = opaque(row_ + 1);
    }
  }

 private:
  static constexpr bool kIsGrid = Layout<Run>::kBytes == 4;

  const Run& run_;
  u32 row_ = 0;
  u32 column_ = 0;
};

}  // namespace gpulog::detail
