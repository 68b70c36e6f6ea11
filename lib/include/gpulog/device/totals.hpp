// Sites that add up in the writers' memory, or that write only some of their records.
#pragma once

#include "gpulog/device/array.hpp"
#include "gpulog/device/site.hpp"

namespace gpulog::detail {

template <class Amount>
GPULOG_INLINE void count(const SteadySite& site, Amount given) {
  static_assert(kIsInteger<Amount>, "GPULOG_COUNT counts integers; use GPULOG_OBSERVE for other values");
  const u32 lanes = active_lanes();
  const u64 amount = at_least_zero(given);
  u64 sum = 0;
  if constexpr (kSame<Amount, bool>) {
    sum = count_of(ballot(lanes, given));
  } else {
    constexpr u32 kPartBits = 27;  // So that 32 parts add up within a word.
    GPULOG_UNROLL
    for (u32 shift = 0; shift < smaller<u32>(8 * sizeof(decltype(+given)), 64); shift += kPartBits)
      sum += u64{sum_over(lanes, static_cast<u32>(amount >> shift) % (1U << kPartBits))} << shift;
  }
  add_if(site.leads(lanes), site.total(site.cell()), site.cell() != 0 ? sum : count_of(lanes));
}

template <class Real>
GPULOG_INLINE Real power_of_two(u32 biased_exponent) {
  if constexpr (sizeof(Real) == 4)
    return bit_cast<Real>(biased_exponent << 23);
  else
    return bit_cast<Real>(u64{biased_exponent} << 52);
}

/// The sum of finite values. The GPU reduces integers in one instruction, so they become fixed-point numbers, in which
/// the largest keeps all of its precision, or of a double's nearly all.
template <class Real>
GPULOG_INLINE double real_sum_over([[maybe_unused]] u32 lanes, Real value) {
#ifdef __CUDA_ARCH__
  constexpr bool kIsFloat = sizeof(Real) == 4;
  constexpr u32 kBias = kIsFloat ? 127 : 1023;
  const auto top = static_cast<u32>(lower_real(value).bits >> (kIsFloat ? 23 : 52));
  const u32 exponent = largest_over(lanes, larger(top & (2 * kBias + 1), kIsFloat ? 24U : 64U));
  const Real scaled = value * power_of_two<Real>(2 * kBias + 24 - exponent);
  const auto high = static_cast<int>(rint(scaled));
  double sum = static_cast<int>(sum_over(lanes, static_cast<u32>(high)));
  if constexpr (!kIsFloat)
    sum +=
        static_cast<int>(sum_over(lanes, static_cast<u32>(static_cast<int>(rint((scaled - high) * 0x1p25))))) * 0x1p-25;
  return sum * power_of_two<double>(exponent - 24 + 1023 - kBias);
#else
  return value;
#endif
}

template <class Number>
GPULOG_INLINE void observe(const SteadySite& site, Number number) {
  static_assert(kIsScalar<Number>, "GPULOG_OBSERVE takes one number");
  const auto value = real_of(number);
  const u32 bucket = abi::bucket_of(lower_real(value).bits);
  const u32 lanes = active_lanes();
  const u32 peers = lanes_with_same(lanes, bucket);
  const double sum = real_sum_over(lanes, bucket == abi::kNonFiniteCell ? 0 : value);
  const u32 cell = site.cell();
  add_if(site.leads(peers), site.total(cell != 0 ? cell + bucket : 0), count_of(peers));
  add_if(site.leads(lanes) & (cell != 0), reinterpret_cast<double*>(site.total(cell + abi::kSumCell)), sum);
}

GPULOG_INLINE bool is_multiple(u32 number, u32 of) {
#ifdef __CUDA_ARCH__  // A third of the code of a division.
  u32 part = of << __clz(static_cast<int>(of));
  GPULOG_NO_UNROLL
  do {
    number = smaller(number, number - part);
  } while ((part >>= 1) >= of);
  return number == 0;
#else
  return number % of == 0;
#endif
}

/// Numbers the visits of all threads. Each chosen one takes `n` off the count, which so stays near enough to zero for a
/// division of 32 bits. One of 64 would be a call.
template <class Count>
GPULOG_INLINE bool is_nth_visit(const abi::Handle& handle, Place place, u32 earlier, Count given) {
  const u64 n = larger<u64>(at_least_zero(given), 1);
  const u32 lanes = active_lanes();
  u64* visits = &per_lane(handle.control, earlier)->visits[place.id()];
  const u64 first = leads(lanes, earlier) ? fetch_add(visits, u64{count_of(lanes)}) : 0;
  const bool is_small = n >> 31 == 0;
  const u64 number = join(from_first(lanes, static_cast<u32>(first)),
                          is_small ? 0 : from_first(lanes, static_cast<u32>(first >> 32))) +
                     count_of(lanes & earlier);
  if (is_small ? !is_multiple(static_cast<u32>(number + n), static_cast<u32>(n)) : number != 0) return false;
  add(visits, 0 - n);
  return true;
}

template <class Count>
GPULOG_INLINE bool is_early_visit(const abi::Handle& handle, Place place, u32 earlier, Count n) {
  u64* visits = &per_lane(handle.control, earlier)->visits[place.id()];
  return load_cached(visits) < at_least_zero(n) && fetch_add(visits, u64{1}) < at_least_zero(n);
}

}  // namespace gpulog::detail
