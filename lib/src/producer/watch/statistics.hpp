// What is worked out from a tensor's elements, by the kernels and by the host alike.
#pragma once

#include <cmath>

#include "../api/lane_record.hpp"
#include "gpulog/device/values.hpp"
#include "tensor.hpp"
#include "tripwire_api.hpp"

namespace gpulog::detail {

inline constexpr u64 kInfinityBits = 0x7ffULL << 52;

/// The magnitudes up to which a value rounds to zero.
inline constexpr float kUnderFp16 = 0x1p-25F;
inline constexpr float kUnderFp8 = 0x1p-10F;  ///< E4M3.

/// The figures of the finite values, and how many others there are.
struct Partial {
  double least = 1.7976931348623157e308;
  double greatest = -1.7976931348623157e308;
  double sum = 0;
  double squares = 0;
  u64 finite = 0;
  u64 zeros = 0;
  u64 under_fp16 = 0;  ///< These two include the zeros.
  u64 under_fp8 = 0;
  u64 nans = 0;
  u64 infinities = 0;

  /// `scale` is what the values have been multiplied by.
  GPULOG_INLINE void add(double value, float scale) {
    const u64 bits = bit_cast<u64>(value) << 1 >> 1;
    const auto magnitude = bit_cast<double>(bits);
    if (bits >= kInfinityBits) {
      nans += bits != kInfinityBits ? 1 : 0;
      infinities += bits == kInfinityBits ? 1 : 0;
      return;
    }
    add({value, value, value, value * value, 1, bits == 0 ? 1U : 0U, magnitude <= kUnderFp16 * scale ? 1U : 0U,
         magnitude <= kUnderFp8 * scale ? 1U : 0U, 0, 0});
  }

  GPULOG_INLINE void add(const Partial& other) {
    least = smaller(least, other.least);
    greatest = larger(greatest, other.greatest);
    sum += other.sum;
    squares += other.squares;
    finite += other.finite;
    zeros += other.zeros;
    under_fp16 += other.under_fp16;
    under_fp8 += other.under_fp8;
    nans += other.nans;
    infinities += other.infinities;
  }

  GPULOG_INLINE void unscale(double scale) {
    if (finite == 0) return;
    least /= scale;
    greatest /= scale;
    sum /= scale;
    squares /= scale * scale;
  }

  [[nodiscard]] GPULOG_INLINE u64 count() const { return finite + nans + infinities; }
};

struct FigureSites {
  static constexpr const char* kNames = "nan\ninf\nmin\nmax\nmean\nl2\nzeros\nunder_fp16\nunder_fp8";
  static constexpr const char* kSignature = "QQddddfff";
  SiteRef whole;
  SiteRef counts;  ///< With the first two fields, for a tensor that has no finite value.
};

GPULOG_INLINE void write_figures(const abi::Handle& handle, const FigureSites& sites, const Partial& whole) {
  const auto counts = fields(whole.nans, whole.infinities);
  if (whole.finite == 0) {
    write_record<Writers::kLane>(handle, sites.counts, counts);
    return;
  }
  const auto all = static_cast<double>(whole.count());
  const auto zeros = static_cast<double>(whole.zeros);
  const auto figures =
      fields(whole.least, whole.greatest, whole.sum / static_cast<double>(whole.finite), sqrt(whole.squares),
             static_cast<float>(zeros / all), static_cast<float>((static_cast<double>(whole.under_fp16) - zeros) / all),
             static_cast<float>((static_cast<double>(whole.under_fp8) - zeros) / all));
  write_record<Writers::kLane>(handle, sites.whole, concatenate(counts, figures));
}

/// The largest magnitude of each sign, as the bits of a double. Those of a NaN are the largest of all.
struct Extremes {
  u64 positive;
  u64 negative;

  [[nodiscard]] GPULOG_INLINE bool has_nan() const { return larger(positive, negative) > kInfinityBits; }
  [[nodiscard]] GPULOG_INLINE double magnitude() const { return bit_cast<double>(larger(positive, negative)); }
};

/// Finds the Extremes with two integer comparisons for each value.
template <class Real, class Signed, class Unsigned>
class ExtremesFinder {
 public:
  GPULOG_INLINE void add(Real value) {
    positive_ = larger(positive_, bit_cast<Signed>(value));
    negative_ = larger(negative_, bit_cast<Unsigned>(value));
  }

  [[nodiscard]] GPULOG_INLINE Extremes result() const {
    return {magnitude_of(bit_cast<Real>(positive_)),
            bit_cast<Signed>(negative_) < 0 ? magnitude_of(bit_cast<Real>(negative_)) : 0};
  }

 private:
  GPULOG_INLINE static u64 magnitude_of(double value) { return bit_cast<u64>(value) << 1 >> 1; }

  Signed positive_ = 0;
  Unsigned negative_ = 0;
};

GPULOG_INLINE ExtremesFinder<float, int, u32> finder_for(float /*value*/) { return {}; }
GPULOG_INLINE ExtremesFinder<double, i64, u64> finder_for(double /*value*/) { return {}; }

using tripwire::kMostProbes;

/// Where the blocks of one launch meet. A launch leaves the first two zero.
struct WatchSpace {
  u64 blocks_done;
  Extremes extremes[kMostProbes];
  Partial partials[kMaxWatchBlocks];
};

}  // namespace gpulog::detail
