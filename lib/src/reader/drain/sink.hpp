// A sink consumes the batches of one ring.
#pragma once

#include <array>
#include <memory>

#include "reader/drain/commit_window.hpp"
#include "reader/sources/site_book.hpp"

namespace gpulog {

/// No call may wait for a destination. All but those of a Work come from one thread at a time.
class Sink {
 public:
  /// What is left to do for a batch, with whatever state it needs. It runs while the batch is valid, and beside the
  /// calls and the work for later batches.
  using Work = std::function<void()>;

  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  /// Once for each site, before any record refers to it.
  virtual void prepare(const Site& site) = 0;

  /// Takes each batch, in order. To hold the commit back, it keeps `delivery`. The result may be empty.
  virtual Work accept(const Batch& batch, const std::shared_ptr<const Delivery>& delivery) = 0;

  /// Whether this ring's lines have to queue. It then gets one small batch at a time.
  [[nodiscard]] virtual bool is_congested() const { return false; }

  /// A call or a Work has thrown. Lets go of each delivery that it has not passed on.
  virtual void break_off() {}

  /// Called a few times a second while a batch is incomplete, so that a destination can be given up.
  virtual void supervise(Clock::time_point /*now*/) {}
};

/// What a sink has prepared for each site. Adding an element never moves one that another thread is reading.
template <class T>
class PerSite {
 public:
  T& add(const Site& site) {
    auto& page = pages_.at(site.index / kPageSize);
    if (!page) page = std::make_unique<std::array<std::unique_ptr<T>, kPageSize>>();
    return *((*page)[site.index % kPageSize] = std::make_unique<T>());
  }
  T& operator[](const Site& site) const { return *(*pages_[site.index / kPageSize])[site.index % kPageSize]; }

 private:
  static constexpr u32 kPageSize = 512;
  std::array<std::unique_ptr<std::array<std::unique_ptr<T>, kPageSize>>, SiteBook::kMaxSites / kPageSize> pages_;
};

}  // namespace gpulog
