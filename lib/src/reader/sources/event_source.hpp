// Reads the event ring; gpulog/abi/event_ring.hpp has the layout.
#pragma once

#include "reader/sources/source.hpp"
#include "reader/sources/span_joiner.hpp"
#include "reader/sources/wait_watch.hpp"

namespace gpulog {

class EventSource final : public Source {
 public:
  EventSource(const SegmentView& segment, Ring ring, const ReadOptions& options);

  [[nodiscard]] Probe probe() const override;

 private:
  void begin(Batch& batch) override;
  void set_goal(const Pass& pass) override;
  bool read(Batch& batch, const Pass& pass) override;

  bool read_groups(Batch& batch, const Pass& pass);
  [[nodiscard]] u64* quarter(u64 position) const { return quarters_ + 2 * (position & (capacity_ - 1)); }
  [[nodiscard]] u32 tag_at(u64 position) const { return static_cast<u32>(load_shared(quarter(position))); }
  u32 take(Batch& batch, u64 position, const Pass& pass);
  void add_records(Batch& batch, const abi::GroupHead& head, u64 position, const Site& site, char* lanes);
  void advance(Batch& batch, u32 size);
  void release(Batch& batch) const;
  void skip_unfinished(Batch& batch, const Pass& pass);
  bool deliver_past_hole(Batch& batch, const Pass& pass);
  [[nodiscard]] u64 claimed_ahead() const;

  WaitWatch waits_;
  SpanJoiner spans_;
  u64* quarters_;
  u64 capacity_;
  u64 next_;             ///< The first position not yet read. The segment's cursor follows as batches are committed.
  u64 urgent_quarters_;  ///< Before `next_`.
  abi::Share last_share_ = abi::kCommonShare;  ///< Of the group that was last taken.
  u64 goal_ = 0;
  u32 dropped_ = 0;                        ///< As in the last head.
  u64 overhang_ = abi::kMaxGroupQuarters;  ///< How much of it may have tags.
  Clock::time_point stuck_since_;
  std::optional<u64>
      abandoned_end_;  ///< Once the writers are gone: the end of the last quarter that any of them wrote.
};

}  // namespace gpulog
