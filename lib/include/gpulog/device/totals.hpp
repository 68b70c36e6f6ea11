// Sites that add up in the writers' memory, or that write only some of their records.
#pragma once

#include "gpulog/device/event_writer.hpp"

namespace gpulog::detail {

/// The sum of `value` over `lanes`, in the first of them.
template <class T>
GPULOG_INLINE T sum_over(u32 lanes, T value) {
  if (lanes == ~0U) {
    GPULOG_UNROLL
    for (u32 distance = 16; distance != 0; distance /= 2) value += from_lane(lanes, value, lane() ^ distance);
    return value;
  }
  T sum = 0;
  GPULOG_NO_UNROLL
  for (u32 rest = lanes; rest != 0; rest &= rest - 1) sum += from_lane(lanes, value, first_of(rest));
  return sum;
}

GPULOG_OUTLINE void find_rare_site(Call& call) {
  assume_local(call);
  find_site(call);
}

/// The site's id and first cell. A site that got no cell adds to kUncounted, which the reader reports as a loss.
GPULOG_INLINE u32 place_of(const SiteRef& ref) {
  const SiteLookup lookup{ref.control, ref.key};
  if (GPULOG_UNLIKELY(!lookup.found(ref.key))) {
    Call call;
    find_rare_site(ref.start(call));
    return call.place;
  }
  return lookup.place();
}

template <class Amount>
GPULOG_INLINE void count(const SiteRef& ref, Amount given) {
  static_assert(kIsInteger<Amount>, "GPULOG_COUNT counts integers; use GPULOG_OBSERVE for other values");
  u64 amount = given > Amount{0} ? static_cast<u64>(given) : 0;
  const u32 cell = cell_of(place_of(ref));
  u64* total = total_at(ref.control, cell == 0 ? u32{abi::kUncounted} : cell);
  const u32 lanes = active_lanes();
  const bool leads = rank_in(lanes) == 0;
  if (cell == 0) amount = 1;
  // Most sites count by one or by a condition, which needs no shuffle.
  const u64 sum = kSame<Amount, bool> || ballot(lanes, amount > 1) == 0 ? count_of(ballot(lanes, amount != 0))
                                                                        : sum_over(lanes, amount);
  if (leads && sum != 0) fetch_add(total, sum);
}

GPULOG_INLINE void observe(const SiteRef& ref, double value) {
  const u32 cell = cell_of(place_of(ref));
  const u32 bucket = abi::bucket_of(bit_cast<u64>(value));
  const u32 lanes = active_lanes();
  const u32 peers = lanes_with_same(lanes, bucket);
  const double sum = sum_over(lanes, bucket == abi::kNonFiniteCell ? 0.0 : value);
  if (rank_in(peers) == 0) add_total(ref.control, cell == 0 ? u32{abi::kUncounted} : cell + bucket, count_of(peers));
  if (rank_in(lanes) == 0 && cell != 0) add_real(total_at(ref.control, cell + abi::kSumCell), sum);
}

/// Numbers the calling thread's visit to a site, from zero, across all threads. Stops counting near `enough`.
GPULOG_OUTLINE u64 number_visit(Call& call, u64 enough) {
  assume_local(call);
  find_site(call);
  if (call.state == kNoState) return 0;  // The writer will count it as lost.
  u64* hits = &states_of(call.control)[call.state].hits;
  if (enough != ~0ULL && load_cached(hits) >= enough) return enough;
  const u32 lanes = lanes_with_same(active_lanes(), call.state);
  const u64 first = rank_in(lanes) == 0 ? fetch_add(hits, count_of(lanes)) : 0;
  return from_lane(lanes, first, first_of(lanes)) + rank_in(lanes);
}

template <class Count>
GPULOG_INLINE bool is_nth_visit(const SiteRef& ref, Count n) {
  Call call;
  return n <= 1 || number_visit(ref.start(call), ~0ULL) % static_cast<u64>(n) == 0;
}

template <class Count>
GPULOG_INLINE bool is_early_visit(const SiteRef& ref, Count n) {
  Call call;
  return n >= 1 && number_visit(ref.start(call), static_cast<u64>(n)) < static_cast<u64>(n);
}

inline constexpr u32 kFailuresPerMinute = 5;

GPULOG_OUTLINE bool ration_failure(Call& call) {
  assume_local(call);
  if (call.state == kNoState) return true;
  const u32 lanes = lanes_with_same(active_lanes(), call.state);
  u32 granted = 0;
  if (rank_in(lanes) == 0) {
    // `hits` holds the time of the minute's first failure, and in its low byte how many records the minute has had.
    u64* hits = &states_of(call.control)[call.state].hits;
    GPULOG_NO_UNROLL
    for (u64 seen = load(hits);; seen = load(hits)) {
      const u64 now = clock_ns() & ~0xffULL;
      const u64 window = seen == 0 || static_cast<i64>(now - seen) >= 60'000'000'000 ? now : seen;
      const u32 left = kFailuresPerMinute - static_cast<u32>(window & 0xff);
      granted = left < count_of(lanes) ? left : count_of(lanes);
      if (granted == 0 || compare_swap(hits, seen, window + granted) == seen) break;
    }
    const u32 cell = cell_of(call.place);
    if (granted < count_of(lanes))
      add_total(call.control, cell == 0 ? u32{abi::kUncounted} : cell, count_of(lanes) - granted);
  }
  return rank_in(lanes) < from_lane(lanes, granted, first_of(lanes));
}

/// Whether this failure of a check is among the few that get a record. If not, it is counted.
GPULOG_INLINE bool deserves_record(const SiteRef& ref) {
  Call call;
  find_rare_site(ref.start(call));
  return ration_failure(call);
}

/// Gives the reader a second to take an assert's record: the process may well end with the trap.
GPULOG_OUTLINE void await_delivery(const abi::EventControl* control, u64 ticket) {
  fence_to_host();
  const u64 began = clock_ns();
  while (ticket != kNoTicket && load_from_host(&control->header->progress.cursor) <= ticket &&
         clock_ns() - began < 1'000'000'000)
    pause();
}

/// Holds back the trap of a thread that has no record to write, until that of one that has.
GPULOG_OUTLINE void await_trap() {
  const u64 began = clock_ns();
  while (clock_ns() - began < 2 * abi::kDefaultPatienceNs) pause();
}

}  // namespace gpulog::detail
