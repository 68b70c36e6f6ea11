#include "digest/history.hpp"

#include <algorithm>
#include <bit>

namespace gpulog {

void History::open_bucket(Point point, bool doubles) {
  if (count_ == 0) first_ = point;
  if (doubles) most_buckets_ *= 2;
  if (buckets_.size() == most_buckets_) {
    for (std::size_t i = 0; i < buckets_.size(); i += 2) {
      Bucket both = buckets_[i];
      buckets_[i + 1].for_each([&both](Point each) { both.add(each); });
      buckets_[i / 2] = both;
    }
    buckets_.resize(buckets_.size() / 2);
    values_per_bucket_ *= 2;
  }
  buckets_.emplace_back();
  room_ = values_per_bucket_;
}

void History::move_all_to(double x) {
  for (Bucket& bucket : buckets_) bucket.least.x = bucket.greatest.x = bucket.bad.x = x;
  first_.x = last_.x = x;
}

std::vector<History::Point> History::points() const {
  if (count_ == 0) return {};
  std::vector<Point> all{first_};
  for (const Bucket& bucket : buckets_) bucket.for_each([&all](Point each) { all.push_back(each); });
  all.push_back(last_);
  std::ranges::stable_sort(all, {}, &Point::x);
  const auto bits = [](Point each) { return std::pair{each.x, std::bit_cast<u64>(each.y)}; };
  all.erase(std::ranges::unique(all, {}, bits).begin(), all.end());
  return all;
}

std::pair<double, double> History::extremes() const {
  Bucket all;
  for (const Bucket& bucket : buckets_) bucket.for_each([&all](Point each) { all.add(each); });
  return {all.least.y, all.greatest.y};
}

}  // namespace gpulog
