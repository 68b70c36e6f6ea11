// The objects behind GPULOG_SPAN and GPULOG_WAIT.
#pragma once

#include "gpulog/device/totals.hpp"

namespace gpulog::detail {

using DurationValues = Fields<Scalar<'Q', u64>>;

GPULOG_INLINE void write_duration(const SiteRef& ref, const u64* step_counter, u64 duration_ns) {
  write_record(ref, step_counter, DurationValues{{duration_ns}, {}});
}

/// Times a grid from its first thread's entry to its last thread's exit. On the host, it times the calling thread.
/// It uses no barrier and no shared memory, so the kernel keeps all of both.
/// `Open` gives the SiteRef and `Step` the step counter; asking again at the end spares the kernel their registers.
template <u64 kSiteHash, class Open, class Step>
class Span {
 public:
  GPULOG_INLINE Span(bool enabled, const Open& open, const Step& step) : open_{open}, step_{step}, enabled_{enabled} {
#ifdef __CUDA_ARCH__
    if (!enabled || rank_in(active_lanes()) != 0) return;
    // Launches that meet in one slot must not add to each other's counts, so the later one takes it over.
    atomicMax(in_global_memory(&slot().threads_done[block() % abi::SpanSlot::kGroups].count), tag());
    constexpr u32 kEarlyBlocks = 256;  // One of these is the first to start, so later ones need not say when they did.
    if (first_in_block() && block() < kEarlyBlocks)
      atomicMax(in_global_memory(&slot().groups_done.inverted_start_ns), ~clock_ns());
#else
    if (enabled) start_ns_ = clock_ns();
#endif
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  GPULOG_INLINE ~Span() {
    if (enabled_) leave();
  }

 private:
  GPULOG_INLINE void leave() const {
#ifdef __CUDA_ARCH__
    constexpr u32 kGroups = abi::SpanSlot::kGroups;
    const u32 lanes = active_lanes();
    if (rank_in(lanes) != 0) return;
    const u64 end_ns = clock_ns();
    const u32 blocks = gridDim.x * gridDim.y * gridDim.z;
    const u32 group = block() % kGroups;
    u64* threads_done = &slot().threads_done[group].count;
    const u64 before = fetch_add(threads_done, count_of(lanes)) - tag();
    if (before >> kCountBits != 0) {
      fetch_add(threads_done, 0 - u64{count_of(lanes)});
      if (first_in_grid()) add_total(open_().control, abi::kUntimed, 1);
    }
    if (before + count_of(lanes) !=
        u64{(blocks - group + kGroups - 1) / kGroups} * (blockDim.x * blockDim.y * blockDim.z))
      return;
    store(threads_done, u64{0});
    abi::SpanSlot::Line& whole = slot().groups_done;
    const u64 start_ns = ~load(&whole.inverted_start_ns);
    if (blocks > 1) {
      atomicMax(in_global_memory(&whole.count), tag());
      if (fetch_add(&whole.count, 1) + 1 - tag() != (blocks < kGroups ? blocks : kGroups)) return;
    }
    store_quarter(&whole, 0, 0);
    if (start_ns > end_ns) return add_total(open_().control, abi::kUntimed, 1);
    write_duration(open_(), step_(), end_ns - start_ns);
#else
    write_duration(open_(), step_(), clock_ns() - start_ns_);
#endif
  }

#ifdef __CUDA_ARCH__
  GPULOG_INLINE static u64 launch_id() {
    u64 id;
    asm("mov.u64 %0, %%gridid;" : "=l"(id));
    return id;
  }
  static constexpr u32 kCountBits = 38;
  GPULOG_INLINE static u64 tag() { return (launch_id() + 1) << kCountBits; }
  GPULOG_INLINE static u32 block() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }
  GPULOG_INLINE abi::SpanSlot& slot() const {
    return tables_of(open_().control)->spans[(launch_id() + (kSiteHash >> 20)) % abi::kSpanSlots];
  }
#endif

  Open open_;
  Step step_;
  bool enabled_;
  u64 start_ns_ = 0;
};

template <u64 kSiteHash, class Open, class Step>
GPULOG_INLINE Span<kSiteHash, Open, Step> open_span(bool enabled, const Open& open, const Step& step) {
  return {enabled, open, step};
}

/// Keeps the calling lanes in the wait table for as long as it lives.
class WaitScope {
 public:
  WaitScope() = default;
  WaitScope(const WaitScope&) = delete;
  WaitScope& operator=(const WaitScope&) = delete;

  template <class Values>
  GPULOG_INLINE void open(const SiteRef& ref, const Values& values) {
    using Payload = Packed<Values>;
    static_assert(Payload::kStrings == 0 && Payload::kBytes <= sizeof abi::Wait::values,
                  "gpulog: a wait holds up to 32 bytes of values, and no strings");
    const u32 place = place_of(ref);
    if (id_of(place) == abi::kSiteWithoutRoom) return;
    entry_ = &tables_of(ref.control)->waits[cell_of(place)][wait_place()];
    const u32 lanes = active_lanes();
    if (rank_in(lanes) != 0) return;
    const Payload payload{values};
    const abi::Origin writer = origin();
    store(reinterpret_cast<u64*>(&entry_->site), join(id_of(place), writer.thread));
    store_quarter(&entry_->since_ns, clock_ns(), join(writer.block_x, writer.block_yz));
    GPULOG_UNROLL
    for (u32 i = 0; i != abi::round_up(Payload::kBytes, 16U) / 4; i += 4) {
      store_quarter(&entry_->values[i], join(payload.words[i], payload.words[i + 1]),
                    join(payload.words[i + 2], payload.words[i + 3]));
    }
    fetch_or(&entry_->lanes, lanes);
  }

  GPULOG_INLINE ~WaitScope() {
    if (entry_ == nullptr) return;
    const u32 lanes = active_lanes();
    if (rank_in(lanes) == 0) fetch_and(&entry_->lanes, ~u64{lanes});
  }

 private:
  abi::Wait* entry_ = nullptr;
};

}  // namespace gpulog::detail
