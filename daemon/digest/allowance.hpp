#pragma once

#include <atomic>
#include <memory>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// The memory that the digests of one user, or of one report, may take together.
class Allowance {
 public:
  explicit Allowance(u64 bytes) : limit_{bytes} {}

  [[nodiscard]] double used_share() const { return static_cast<double>(used_) / static_cast<double>(limit_); }

  /// One digest's part, which it gives back at its end.
  class Part {
   public:
    explicit Part(std::shared_ptr<Allowance> whole) : whole_{std::move(whole)} {}
    Part(const Part&) = delete;
    Part& operator=(const Part&) = delete;
    ~Part() { give_back(bytes_); }

    /// Only while less than `share` of the whole is used, so that what matters less leaves room for the rest.
    bool take(u64 bytes, double share) {
      if (whole_->used_share() >= share) return false;
      whole_->used_ += bytes;
      bytes_ += bytes;
      return true;
    }

    void give_back(u64 bytes) {
      whole_->used_ -= bytes;
      bytes_ -= bytes;
    }

   private:
    std::shared_ptr<Allowance> whole_;
    u64 bytes_ = 0;
  };

 private:
  u64 limit_;
  std::atomic<u64> used_{0};
};

}  // namespace gpulog
