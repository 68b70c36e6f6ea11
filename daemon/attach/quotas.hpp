// What each user may make the daemon hold.
#pragma once

#include <array>
#include <memory>

#include "attach/tally.hpp"
#include "config/config.hpp"

namespace gpulog {

enum class Resource : u8 { kProducers, kRings, kMappedBytes, kCatalogBytes };

/// A user is past a limit. It has been counted.
struct OverLimit : BadSegment {
  using BadSegment::BadSegment;
};

class Quotas {
 public:
  /// Gives back what it took when it is destroyed, which must be before the Quotas are.
  class Share {
   public:
    Share(Quotas& quotas, u32 uid) : quotas_{&quotas}, uid_{uid} {}
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share();

    /// Throws OverLimit.
    void take(Resource resource, u64 amount);

   private:
    Quotas* quotas_;
    u32 uid_;
    std::array<u64, 4> taken_{};
  };

  explicit Quotas(Tally& refusals) : refusals_{&refusals} {}
  void set_limits(const Limits& limits);

 private:
  Tally* refusals_;
  std::mutex mutex_;
  std::array<u64, 4> limits_{};
  std::map<u32, std::array<u64, 4>> used_;
};

}  // namespace gpulog
