// A field's values over a whole run, in bounded memory.
#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Neighbouring values share a bucket, which keeps their least, their greatest and their first that is not finite. So
/// however far it is thinned, no spike and no NaN disappears. When the buckets run out, each two become one.
class History {
 public:
  struct Point {
    double x = 0;
    double y = 0;
  };
  static constexpr std::size_t kFirstBuckets = 16;
  static constexpr std::size_t kBucketBytes = 3 * sizeof(Point);

  /// `may_double` is given the number of buckets when all are full.
  void add(Point point, const auto& may_double) {
    if (room_ == 0) [[unlikely]]
      open_bucket(point, buckets_.size() == most_buckets_ && may_double(most_buckets_));
    --room_;
    ++count_;
    buckets_.back().add(last_ = point);
  }

  /// For values that came before the first step.
  void move_all_to(double x);

  /// By x, with the first and the last.
  [[nodiscard]] std::vector<Point> points() const;

  /// The least and the greatest of the finite values. The wrong way round if there are none.
  [[nodiscard]] std::pair<double, double> extremes() const;

  [[nodiscard]] std::size_t most_buckets() const { return most_buckets_; }
  [[nodiscard]] u64 count() const { return count_; }
  [[nodiscard]] Point first() const { return first_; }
  [[nodiscard]] Point last() const { return last_; }

 private:
  struct Bucket {
    Point least{0, std::numeric_limits<double>::infinity()};
    Point greatest{0, -std::numeric_limits<double>::infinity()};
    Point bad;  ///< Finite if there is none.

    void add(Point point) {
      if (!std::isfinite(point.y)) [[unlikely]] {
        if (std::isfinite(bad.y)) bad = point;
        return;
      }
      if (point.y < least.y) least = point;
      if (point.y > greatest.y) greatest = point;
    }
    void for_each(const auto& visit) const {
      if (std::isfinite(least.y)) visit(least), visit(greatest);
      if (!std::isfinite(bad.y)) visit(bad);
    }
  };
  static_assert(sizeof(Bucket) == kBucketBytes);

  void open_bucket(Point point, bool doubles);

  std::vector<Bucket> buckets_;
  std::size_t most_buckets_ = kFirstBuckets;
  u64 values_per_bucket_ = 1;
  u64 room_ = 0;  ///< In the last bucket.
  u64 count_ = 0;
  Point first_;
  Point last_;
};

}  // namespace gpulog
