#pragma once

#include "producer/rings/wait_tables.hpp"
#include "producer/rings/writer_side.hpp"

namespace gpulog {

/// The writers' side of an event ring.
class EventRing final : public WriterSide {
 public:
  EventRing(RingContext context, u32 slots);

  /// `step` is where the writers find the current step; null for nowhere.
  [[nodiscard]] abi::Handle handle(const u64* step, u32 levels) const;

  void note_fault() override;
  void note_reset() override { store_shared(&segment_->status().open_waits, 0); }

  [[nodiscard]] bool is_on_gpu() const { return gpu_ != nullptr; }
  [[nodiscard]] u64 clock_ns() const;  ///< The writers', as far as it is known.
  [[nodiscard]] std::optional<Gpu::ClockPoint> clock_point() const;

  /// Until it has them, its handles do not trace.
  void add_tracks();
  /// To a later ring, when this one closes.
  void pass_tracks_on();
  [[nodiscard]] abi::Tracks tracks() const;
  [[nodiscard]] std::vector<abi::TrackHead> fetch_heads(const abi::Tracks& tracks) const;

  /// As of the last look, each with its site's id.
  [[nodiscard]] std::vector<std::pair<u32, abi::Mark>> open_waits() const;

  /// A copy of the writers' memory.
  void fetch_to(void* to, const void* from, std::size_t bytes) const;

 private:
  /// A site that has a share of the writers' tables.
  struct Owner {
    abi::SiteKind kind;
    u32 cell;
  };

  bool fetch_totals() override;
  void find_owners();
  bool fetch_cells();
  bool fetch_failures();
  void fetch_waits();
  void fetch_spans();
  void renew_rations();

  template <class T>
  std::vector<T> fetch(const T* from, std::size_t count) const;

  abi::Handle handle_{};
  abi::EventControl* control_;  ///< As the writers address it.
  std::vector<Owner> owners_;
  std::vector<u32> checks_;  ///< Their ids, ascending.
  u64 catalog_read_ = 0;
  WaitTables waits_;
  Clock::time_point rations_renewed_ = Clock::now();

  mutable std::mutex mutex_;  ///< For what the tracer shares.
  abi::Tracks tracks_{};
  std::vector<std::pair<u32, abi::Mark>> open_waits_;
};

}  // namespace gpulog
