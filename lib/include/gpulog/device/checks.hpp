// What happens when a check or an assert fails, and the test for values that are not finite.
#pragma once

#include "gpulog/device/array.hpp"
#include "gpulog/device/event_writer.hpp"

namespace gpulog::detail {

/// In each minute, a check writes records for so many warps, and for the first failure in so many launches.
inline constexpr u32 kRation = 5;

/// A bit in the low half for the calling warp, and one in the high half for its launch.
GPULOG_INLINE u64 visitor_bits([[maybe_unused]] const u64* ration) {
#ifdef __CUDA_ARCH__
  return join(1U << (multiprocessor() * 7 + warp_slot()) % 32, 1U << launch_id() % 32);
#else  // Each failure on the host counts as a warp of its own.
  return 1U << smaller(count_of(static_cast<u32>(load(ration))), kRation);
#endif
}

/// Counts the lanes that fail together. At most one of them writes a record instead. That
/// one gets its group's tag, and any other kDroppedTag.
template <class Values>
GPULOG_INLINE u32 report_failure(const abi::Handle& handle, const SiteRef& site, const Values& values) {
  const u32 lanes = active_lanes();
  const u32 earlier = earlier_lanes();
  if (!leads(lanes, earlier)) return kDroppedTag;
  const Place place = Lookup{site}.resolve(handle, earlier);
  u64* ration = &per_lane(handle.control, earlier)->rations[place.id()];
  const u64 own = visitor_bits(ration);
  const u64 seen = fetch_or(ration, own);
  const auto is_due = [&](u32 shift) {
    const auto others = static_cast<u32>(seen >> shift);
    return (count_of(others) < kRation) & ((static_cast<u32>(own >> shift) & ~others) != 0);
  };
  const bool is_chosen = is_due(0) | is_due(32);
  add(kOnGpu ? &per_lane(handle.control, earlier)->failures[place.id()]
             : total_at(handle.control, abi::kCheckCells + place.id(), 0),
      count_of(lanes) - (is_chosen ? 1 : 0));
  return is_chosen ? write_record<Writers::kUrgent>(handle, place, values, Here{}, earlier) : kDroppedTag;
}

/// Holds back an assert's trap, with which the process may well end, until the reader has taken the group with this
/// tag, or for a second. A thread that wrote none leaves the trap to one that did, unless that takes seconds.
GPULOG_INLINE void await_delivery(const abi::Handle& handle, u32 tag) {
  u32 turns_left = tag != kDroppedTag ? 1000 : 4000;
  int ahead = 0;
  GPULOG_NO_UNROLL
  do {
    pause(1'000'000);
    ahead = static_cast<int>(tag - static_cast<u32>(load_from_host(&abi::header_of(handle.mailbox)->progress.cursor)) *
                                       abi::kTagUnit);
    // NOLINTNEXTLINE(readability-implicit-bool-conversion): && would be a branch.
  } while ((--turns_left != 0) & ((tag == kDroppedTag) | (ahead > 0)));
}

/// With no session to take an assert's record. A kernel could only print through a call.
GPULOG_INLINE void tell_of_failed_assert([[maybe_unused]] const char* file, [[maybe_unused]] u32 line,
                                         [[maybe_unused]] const char* condition) {
#ifndef __CUDA_ARCH__
  gpulog_host_assert_unheard(file, line, condition);
#endif
}

/// By the bits, so that fast math cannot assume it.
template <char kCode, class Bits>
GPULOG_INLINE bool is_finite([[maybe_unused]] Scalar<kCode, Bits> number) {
  static_assert(kCode != 'P' && kCode != 's', "GPULOG_CHECK_FINITE takes numbers");
  constexpr u64 kExponent = kCode == 'e' ? 0x7c00 : kCode == 'E' ? 0x7f80 : kCode == 'f' ? 0x7f800000 : 0x7ffULL << 52;
  if constexpr (abi::field_type(kCode).type_class == abi::TypeClass::kReal) {
    return (number.bits & static_cast<Bits>(kExponent)) != kExponent;
  } else {
    return true;
  }
}

/// Looks at a number, or at all elements of an array or a vector. `finding()` gives the values that kFormat shows.
template <class Value>
struct Finiteness {
  static_assert(sizeof(Value) == 0, "GPULOG_CHECK_FINITE takes a number, a vector or a gpulog::array");
};

template <char kCode, class Bits>
struct Finiteness<Scalar<kCode, Bits>> {
  static constexpr bool kHasIndex = false;
  Scalar<kCode, Bits> number;

  [[nodiscard]] GPULOG_INLINE bool holds() const { return is_finite(number); }
  [[nodiscard]] GPULOG_INLINE auto finding() const { return list(number); }
};

template <class Element, u32 kRows, u32 kColumns>
struct Finiteness<Block<Element, kRows, kColumns>> {
  static constexpr bool kHasIndex = true;
  Block<Element, kRows, kColumns> block;

  [[nodiscard]] GPULOG_INLINE bool holds() const {
#ifdef __CUDA_ARCH__
    // One instruction for each element: zero times it is zero unless it is not finite. Four sums overlap.
    decltype(real_of(block.items[0])) sums[4] = {};
    GPULOG_UNROLL
    for (u32 i = 0; i < block.kCount; ++i)
      sums[i % 4] = fma(real_of(block.items[i]), decltype(+sums[0]){0}, sums[i % 4]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]) == 0;
#else
    return is_finite(finding().first);
#endif
  }

  [[nodiscard]] GPULOG_INLINE auto finding() const {
    Element found = block.items[block.kCount - 1];
    u32 index = block.kCount - 1;
    GPULOG_UNROLL
    for (u32 i = block.kCount - 1; i-- != 0;) {
      if (!is_finite(block.items[i])) found = block.items[i], index = i;
    }
    return list(found, lower(index));
  }
};

template <class Element, class... Others>
struct Finiteness<Group<Signature<'('>, Fields<Element, Others...>, Signature<')'>>>
    : Finiteness<Block<Element, 0, 1 + sizeof...(Others)>> {
  static_assert(kIsScalar<Element> && (kSame<Element, Others> && ...), "GPULOG_CHECK_FINITE takes numbers of one type");

  template <class Vector>
  GPULOG_INLINE explicit Finiteness(const Vector& vector) {
    for_each_value(vector, *this);
  }
  GPULOG_INLINE void operator()(Element element) { this->block.items[filled++] = element; }
  u32 filled = 0;
};

template <class Source, class Element, u32 kDimensions>
struct Finiteness<Run<Source, Element, kDimensions>> {
  static constexpr bool kHasIndex = true;

  GPULOG_INLINE explicit Finiteness(const Run<Source, Element, kDimensions>& run) {
    found.bits = 0;  // Under -rdc, `{}` is loaded from global memory.
    const u64 count = run.rows * run.columns;
    RunCursor<Run<Source, Element, kDimensions>> cursor{run};
    GPULOG_NO_UNROLL
    for (; index < count && is_finite(found = cursor.element(index)); ++index) cursor.advance();
  }

  [[nodiscard]] GPULOG_INLINE bool holds() const { return is_finite(found); }
  [[nodiscard]] GPULOG_INLINE auto finding() const { return list(found, lower(index)); }

  Element found;
  u64 index = 0;
};

/// The start of a failure's format, which the user's own follows.
GPULOG_HD constexpr const char* finding_format(bool has_index, const char* context) {
  if (has_index) return *context == 0 ? "{value} at index {index}" : "{value} at index {index}; ";
  return *context == 0 ? "{value}" : "{value}; ";
}

}  // namespace gpulog::detail
