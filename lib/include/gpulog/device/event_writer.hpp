// The event ring's writer, which every kind of record shares. gpulog/abi/event_ring.hpp has the layout.
#pragma once

#include "gpulog/device/packing.hpp"
#include "gpulog/device/room.hpp"
#include "gpulog/device/site.hpp"

namespace gpulog::detail {

enum class Writers : u8 {
  kWarp,    ///< All active lanes, which are at the same site.
  kLane,    ///< Each lane by itself.
  kUrgent,  ///< Likewise, and it may use the ring's reserve.
};

/// When and where a record was written. It is read after the claim, and so takes no registers during it.
struct Here {
  GPULOG_INLINE static u64 ns() { return clock_ns(); }
  GPULOG_INLINE static u64 block() { return join(block_x(), block_yz()); }
  GPULOG_INLINE static u32 thread() { return thread_xyz(); }
  GPULOG_INLINE static u32 launch_extent() { return extent(); }
};

/// For a record that no line shows, and that may therefore have other things in those places.
struct At {
  u64 time_ns;
  u64 block_bits = 0;
  u32 thread_bits = 0;

  [[nodiscard]] GPULOG_INLINE u64 ns() const { return time_ns; }
  [[nodiscard]] GPULOG_INLINE u64 block() const { return block_bits; }
  [[nodiscard]] GPULOG_INLINE u32 thread() const { return thread_bits; }
  GPULOG_INLINE static u32 launch_extent() { return 0; }
};

inline constexpr u32 kDroppedTag = 0;

/// One lane's part in writing a group.
template <Writers kWriters>
class GroupWriter {
 public:
  /// With `same_size`, no lane wants other `quarters`.
  GPULOG_INLINE GroupWriter(const abi::Handle& handle, u32 quarters, bool same_size)
      : handle_{handle}, quarters_left_{kTogether && !same_size ? largest_over(lanes_, quarters) : quarters} {}

  /// Claims room and writes the head. `site` is a SiteRef or a Place. Returns false if the records are dropped.
  template <class Site, class Source>
  GPULOG_INLINE bool open(const Site& site, Source source, u32 earlier = earlier_lanes()) {
    if constexpr (kTogether) {
      if (leads(lanes_, earlier)) write_head(site, source, earlier);
      tag_ = from_first(lanes_, tag_);
      if (tag_ == kDroppedTag) return false;
    } else if (!write_head(site, source, earlier)) {
      return false;
    }
    next_ = as_base(head() + (kTogether ? count_of(lanes_ & earlier) : 0));
    return true;
  }

  [[nodiscard]] GPULOG_INLINE u32 tag() const { return tag_; }

  /// Once the group is open, every one of these must be put.
  [[nodiscard]] GPULOG_INLINE u32 quarters_left() const { return quarters_left_; }

  GPULOG_INLINE void put(u32 first, u32 second, u32 third) {
    store_quarter(next_ + abi::kHeadQuarters, join(tag_, first), join(second, third));
    next_ += count_;
    --quarters_left_;
  }

  /// For lanes that finish at different times. One that went on could have its next record delivered before this one.
  GPULOG_INLINE void await_other_lanes() const {
    if constexpr (kTogether) meet(lanes_);
  }

 private:
  static constexpr bool kTogether = kWriters == Writers::kWarp;
  static constexpr abi::Share kShare = kWriters == Writers::kUrgent ? abi::kUrgentShare : abi::kCommonShare;

  [[nodiscard]] GPULOG_INLINE Quarter* head() const {
    return reinterpret_cast<Quarter*>(reinterpret_cast<u64*>(handle_.quarters) + (tag_ & handle_.tag_mask));
  }

  template <class Site, class Source>
  GPULOG_INLINE bool write_head(const Site& site, Source source, u32 earlier) {
    abi::GroupShape shape{0, count_, quarters_left_, kShare};
    abi::EventControl* control = per_lane(handle_.control, earlier);
    u64* dropped = total_at(control, abi::kDropped, 0);
    const u32 size = kTogether ? opaque(shape.size() * abi::kTagUnit) : shape.size() * abi::kTagUnit;
    Claim claim{control, kShare, size};
    auto lookup = look_up(site);
    // All that is rare lies behind one branch, since each jump over it misses the instruction cache.
    if (GPULOG_UNLIKELY(!claim.fits() | !lookup.is_known(handle_))) {
      lookup.find(handle_, earlier);
      claim.insist(handle_.mailbox);
      add(dropped, claim.fits() ? 0 : u64{shape.lanes});
    }
    if (claim.has_failed()) return false;
    tag_ = fetch_add(&control->counters.next_tag, size);
    const u64 step = load(handle_.step);
    const auto dropped_before = static_cast<u32>(load(dropped));
    shape.site = lookup.place().id();
    store_quarter(head(), join(tag_, shape.word()), step);
    const u64 block = source.block();
    store_quarter(head() + 1, join(tag_, static_cast<u32>(block)), source.ns());
    store_quarter(head() + 2, join(tag_, static_cast<u32>(block >> 32)), join(dropped_before, source.launch_extent()));
    return true;
  }

  const abi::Handle& handle_;
  u32 lanes_ = kTogether ? active_lanes() : 1;
  u32 count_ = kTogether ? opaque(count_of(lanes_)) : 1;
  u32 quarters_left_;
  u32 tag_ = kDroppedTag;
  Quarter* next_ = nullptr;
};

/// Puts the elements of each run. The last run fills up what its lane has left of the group.
template <class Group>
struct RunWriter {
  Group& group;
  const u32* run_counts;
  u32 runs_left;

  template <class Other>
  GPULOG_INLINE void operator()(const Other& /*value*/) {}

  template <class Source, class Element, u32 kDimensions>
  GPULOG_INLINE void operator()(const Run<Source, Element, kDimensions>& run) {
    constexpr u32 kBytes = Layout<Element>::kBytes;
    constexpr u32 kStep = kBytes < 4 ? kBytes : 4;
    constexpr u32 kParts = kBytes / kStep;
    const u32 count = *run_counts++;
    const u32 end = (--runs_left == 0 ? group.quarters_left() : abi::quarters_of_run(count * kBytes)) *
                    (abi::kQuarterBytes / kStep);
    RunCursor<Run<Source, Element, kDimensions>> cursor{run};
    // A shift register, since an index that varies would put them in local memory.
    u32 words[3] = {unset_word(), unset_word(), unset_word()};
    u32 at = 0;
    GPULOG_NO_UNROLL
    do {
      const u32 quarter_end = at + abi::kQuarterBytes / kStep;
      GPULOG_NO_UNROLL
      do {
        words[0] = funnel(words[0], words[1], 8 * kStep);
        words[1] = funnel(words[1], words[2], 8 * kStep);
        const u32 next = at < count * kParts ? word_of(cursor.element(at / kParts).bits, at % kParts) : words[2];
        words[2] = funnel(words[2], next, 8 * kStep);
        at = opaque(at + 1);
        if (at % kParts == 0) cursor.advance();
      } while (at != quarter_end);
      group.put(words[0], words[1], words[2]);
    } while (at != end);
  }
};

/// Returns the group's tag, or kDroppedTag.
template <Writers kWriters, class Site, class Values, class Source = Here>
GPULOG_INLINE u32 write_record(const abi::Handle& handle, const Site& site, const Values& values, Source source = {},
                               u32 earlier = earlier_lanes()) {
  using Payload = Packed<Values, abi::kThreadBytes>;
  constexpr u32 kQuarters = abi::quarters_for(abi::kThreadBytes + Payload::kBytes);
  const Payload payload{values};
  GroupWriter<kWriters> group{handle, kQuarters + payload.run_quarters, Payload::kRuns == 0};
  if (!group.open(site, source, earlier)) return kDroppedTag;
  GPULOG_UNROLL
  for (u32 i = 0; i < 3 * kQuarters; i += 3) {
    if (kQuarters > 6 && i != 0 && i % 6 == 0)
      group.await_other_lanes();  // Or ptxas lays out all quarters first, in four registers each.
    group.put(i == 0 ? source.thread() : payload.words[i], payload.words[i + 1], payload.words[i + 2]);
  }
  if constexpr (Payload::kRuns != 0) {
    RunWriter<GroupWriter<kWriters>> runs{group, payload.run_counts, Payload::kRuns};
    for_each_value(values, runs);
    group.await_other_lanes();
  }
  return group.tag();
}

}  // namespace gpulog::detail
