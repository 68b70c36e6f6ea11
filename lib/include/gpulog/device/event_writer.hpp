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

// A record's time. The present is read after the claim, and so takes no registers during it.
struct Now {
  GPULOG_INLINE static u64 ns() { return clock_ns(); }
};
struct At {
  u64 time_ns;
  [[nodiscard]] GPULOG_INLINE u64 ns() const { return time_ns; }
};

/// One lane's part in writing a group.
template <Writers kWriters>
class GroupWriter {
 public:
  /// Claims room and writes the head. `site` is a SiteRef or a Place. With `same_size`, no lane wants other `quarters`.
  template <class Site, class Time>
  GPULOG_INLINE GroupWriter(const abi::Handle& handle, const Site& site, Time time, u32 quarters, bool same_size)
      : handle_{handle}, quarters_left_{quarters} {
    constexpr bool kTogether = kWriters == Writers::kWarp;
    const u32 lanes = kTogether ? active_lanes() : 1;
    const u32 rank = kTogether ? count_of(lanes & earlier_lanes()) : 0;
    const u32 count = kTogether ? count_of(lanes) : 1;
    if (kTogether && !same_size) quarters_left_ = largest_over(lanes, quarters);
    abi::GroupShape shape{0, count, quarters_left_};
    Leader leader;
    if (rank == 0) leader = claim_room(site, shape);
    if constexpr (kTogether) tag_ = from_lane(lanes, tag_, first_of(lanes));
    Quarter* head = as_base(reinterpret_cast<Quarter*>(handle_.quarters) + (tag_ / 2 & handle_.position_mask));
    if (rank == 0 && tag_ != kDroppedTag) {
      shape.site = leader.place.id();
      store_quarter(head, join(tag_, shape.word()), leader.step);
      store_quarter(head + 1, join(tag_, block_x()), time.ns());
      store_quarter(head + 2, join(tag_, block_yz()), join(leader.dropped, extent()));
    }
    lanes_ = lanes;
    stride_ = count;
    next_ = as_base(head + rank) + abi::kHeadQuarters;
  }

  [[nodiscard]] GPULOG_INLINE u32 tag() const { return tag_; }

  /// Unless the tag is kDroppedTag, every one of these must be put.
  [[nodiscard]] GPULOG_INLINE u32 quarters_left() const { return quarters_left_; }

  GPULOG_INLINE void put(u32 first, u32 second, u32 third) {
    store_quarter(next_, join(tag_, first), join(second, third));
    next_ += stride_;
    --quarters_left_;
  }

  /// For lanes that finish at different times. One that went on could have its next record delivered before this one.
  GPULOG_INLINE void await_other_lanes() const {
    if constexpr (kWriters == Writers::kWarp) meet(lanes_);
  }

 private:
  /// What the first lane loads for the head.
  struct Leader {
    u64 step = 0;
    u32 dropped = 0;
    Place place{0};
  };

  template <class Site>
  GPULOG_INLINE Leader claim_room(const Site& site, abi::GroupShape shape) {
    // The claim's atomic and these three loads are all in flight at once.
    abi::EventControl* control = per_lane(handle_.control);
    u64* dropped = total_at(control, abi::kDropped, 0);
    Claim claim{handle_, control, shape.size()};
    Leader leader{load(handle_.step), static_cast<u32>(load(dropped))};
    auto lookup = look_up(site);
    // All that is rare lies behind one branch, since each jump over it misses the instruction cache.
    if (GPULOG_UNLIKELY(!(claim.fits() & lookup.is_known(handle_)))) {
      claim.insist(kWriters == Writers::kUrgent);
      lookup = look_up(site);  // Loading these again frees their registers meanwhile.
      lookup.resolve(handle_);
      leader = {load(handle_.step), static_cast<u32>(load(dropped))};
      if (!claim.fits()) add(dropped, shape.lanes);
    }
    tag_ = claim.fits() ? abi::tag_of(claim.position()) : kDroppedTag;
    leader.place = lookup.place();
    return leader;
  }

  const abi::Handle& handle_;
  u32 quarters_left_;
  u32 tag_ = kDroppedTag;
  Quarter* next_ = nullptr;
  u32 lanes_ = 0;
  u32 stride_ = 0;
};

/// Puts the elements of each run. The last run fills up what its lane has left of the group.
template <class Group>
struct RunWriter {
  Group& group;
  const u32* run_bytes;
  u32 runs_left;

  template <class Other>
  GPULOG_INLINE void operator()(const Other& /*value*/) {}

  template <class Source, class Element, u32 kDimensions>
  GPULOG_INLINE void operator()(const Run<Source, Element, kDimensions>& run) {
    constexpr u32 kBytes = Layout<Element>::kBytes;
    constexpr u32 kStep = kBytes < 4 ? kBytes : 4;
    const u32 bytes = *run_bytes++;
    const u32 end = (--runs_left == 0 ? group.quarters_left() : abi::quarters_for(bytes)) * abi::kQuarterBytes;
    RunCursor<Run<Source, Element, kDimensions>> cursor{run};
    u32 words[3] = {};  // A shift register, since an index that varies would put them in local memory.
    GPULOG_NO_UNROLL
    for (u32 at = 0, quarter_end = abi::kQuarterBytes; at != end;) {
      const u32 next = at < bytes ? word_of(cursor.element().bits, at % kBytes / 4) : 0;
      words[0] = static_cast<u32>(join(words[0], words[1]) >> 8 * kStep);
      words[1] = static_cast<u32>(join(words[1], words[2]) >> 8 * kStep);
      words[2] = static_cast<u32>(join(words[2], next) >> 8 * kStep);
      at += kStep;
      if (at % kBytes == 0) cursor.advance();
      if (at == quarter_end) {
        group.put(words[0], words[1], words[2]);
        quarter_end += abi::kQuarterBytes;
      }
    }
  }
};

/// Returns the group's tag, or kDroppedTag.
template <Writers kWriters, class Site, class Values, class Time = Now>
GPULOG_INLINE u32 write_record(const abi::Handle& handle, const Site& site, const Values& values, Time time = {}) {
  using Payload = Packed<Values, abi::kThreadBytes>;
  constexpr u32 kQuarters = abi::quarters_for(abi::kThreadBytes + Payload::kBytes);
  const Payload payload{values};
  GroupWriter<kWriters> group{handle, site, time, kQuarters + payload.run_quarters, Payload::kRuns == 0};
  if (group.tag() == kDroppedTag) return kDroppedTag;
  GPULOG_UNROLL
  for (u32 i = 0; i < 3 * kQuarters; i += 3) {
    if (kQuarters > 4 && i != 0 && i % 6 == 0)
      group.await_other_lanes();  // Or ptxas lays out all quarters first, in four registers each.
    group.put(i == 0 ? thread_xyz() : payload.words[i], payload.words[i + 1], payload.words[i + 2]);
  }
  if constexpr (Payload::kRuns != 0) {
    RunWriter<GroupWriter<kWriters>> runs{group, payload.run_bytes, Payload::kRuns};
    for_each_value(values, runs);
    group.await_other_lanes();
  }
  return group.tag();
}

}  // namespace gpulog::detail
