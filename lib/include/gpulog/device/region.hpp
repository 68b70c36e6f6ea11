// The object behind GPULOG_REGION, which a GPULOG_WAIT has too. gpulog/abi/tracks.hpp has the layout.
#pragma once

#include "gpulog/device/array.hpp"
#include "gpulog/device/packing.hpp"
#include "gpulog/device/static_site.hpp"

namespace gpulog::detail {

/// What a mark keeps of its site's values: the first 8 bytes, if they begin with a number.
template <class Values>
inline constexpr u32 kMarkedBytes = 0;
template <char kCode, class Bits, class... Others>
inline constexpr u32 kMarkedBytes<Fields<Scalar<kCode, Bits>, Others...>> = sizeof(Bits) <= 8 ? sizeof(Bits) : 0;

template <class Values, u32 kNameBytes>
GPULOG_HD constexpr bool is_region() {
  static_assert(kNameBytes - 1 < abi::kMaxNameBytes, "gpulog: a name has 1 to 256 bytes");
  static_assert(Layout<Values>::kBytes == kMarkedBytes<Values>, "gpulog: a region takes one number of up to 64 bits");
  return true;
}

/// The beginning of a scope that leaves a mark, if a trace is being taken then.
class Beginning {
 public:
  Beginning() = default;
  template <class Values>
  GPULOG_INLINE Beginning(bool is_traced, [[maybe_unused]] const Values& values)
      : is_traced_{is_traced}, start_ns_{kOnGpu || is_traced_ ? clock_ns() : 0} {
    if constexpr (kMarkedBytes<Values> != 0)
      value_ = join(word_of(values.first.bits, 0), kMarkedBytes<Values> == 8 ? word_of(values.first.bits, 1) : 0);
  }

  [[nodiscard]] GPULOG_INLINE bool is_traced() const { return is_traced_; }
  [[nodiscard]] GPULOG_INLINE u64 start_ns() const { return start_ns_; }
  [[nodiscard]] GPULOG_INLINE u64 value() const { return value_; }

 private:
  bool is_traced_ = false;
  u64 start_ns_ = 0;
  u64 value_ = 0;
};

/// Leaves marks on the calling warp's track. The compiler can make one before a loop, and keep it in four registers.
///
/// What it does seldom takes few more. In a warp group that is short of registers, a spill makes ptxas work the
/// kernel's own values out anew at each turn, which costs a matrix product 2.5% even while regions are off.
class TrackWriter {
 public:
  TrackWriter() = default;
  /// `stay` is a hash of the block and the launch.
  GPULOG_INLINE TrackWriter(const abi::Handle& handle, u32 place, u32 earlier, u32 stay)
      // As a number, since the pointer is null until a trace is taken.
      : track_{bit_cast<abi::Track*>(bit_cast<u64>(handle.tracks.first) +
                                     u64{smaller(place, handle.tracks.last)} * sizeof(abi::Track))},
        // A graph's replays have the same launch, but not the same constant cache.
        stay_{mixed(stay, handle.newest_context_ns)},
        earlier_{earlier} {}

  /// One that stays where it is made, and so takes no register until then.
  GPULOG_INLINE static TrackWriter here(const abi::Handle& handle) {
    return {handle, warp_place(), earlier_lanes(), stay_of(join(block_x(), block_yz()), launch_id_here())};
  }

  GPULOG_INLINE static u32 stay_of(u64 block, u32 launch) {
    return mixed(mixed(high(block), static_cast<u32>(block)), launch);
  }

  /// A launch that is running when the first trace begins may see the level, and still have no pointer. The GPU
  /// has no memory below 4 GiB.
  [[nodiscard]] GPULOG_INLINE bool exists() const { return high(bit_cast<u64>(track_)) != 0; }

  GPULOG_INLINE void write(const abi::Handle& handle, u32 site, const Beginning& beginning) const {
    auto* head = reinterpret_cast<u64*>(&track_->head);
    const u64 seen = load_cached(head);  // Only this warp writes it, so it stays in the multiprocessor's cache.
    const bool writes = leads(active_lanes(), earlier_);
    const u64 end_ns = clock_ns();
    const u64 start_ns = beginning.start_ns();
    const u64 value = beginning.value();
    auto slot = static_cast<u32>(seen);
    const u32 signature =
        mixed(mixed(mixed(mixed(stay_, high(value)), high(start_ns)), high(end_ns)), slot / abi::kSlotsPerContext);
    if (GPULOG_UNLIKELY(writes & (signature != high(seen)))) {
      put_in_words(slot, abi::kContextTimes, high(value), pack_halves(high(start_ns), handle.newest_context_ns),
                   high(end_ns));
      put_in_words(slot + 1, abi::kContextPlace, block_x(), block_yz(), launch_id_here());
      const u64 marks = load_cached(&track_->head.bias) + slot;
      slot = (slot + 2) % abi::kSlotCycle;
      store_if(true, &track_->head, Quarter{join(slot, signature), marks - slot});
#ifdef __CUDA_ARCH__
      store(writable(handle, &handle.newest_context_ns), static_cast<u32>(end_ns));
#endif
    }
    store_if(writes, slot_at(slot),
             Quarter{join(pack_halves(site, slot), static_cast<u32>(value)),
                     join(static_cast<u32>(start_ns), static_cast<u32>(end_ns))});
    store_if(writes, head, join(slot + 1, signature));
  }

 private:
  GPULOG_INLINE static u32 high(u64 word) { return static_cast<u32>(word >> 32); }
  GPULOG_INLINE static u32 mixed(u32 hash, u32 part) { return hash * 0x01000193 + part; }

  [[nodiscard]] GPULOG_INLINE abi::TrackSlot* slot_at(u32 slot) const {
    return &track_->slots[opaque(slot % abi::kTrackSlots)];
  }

  /// The tag goes first, by which a reader of the lap before knows that the rest may have changed.
  GPULOG_INLINE void put_in_words(u32 slot, u32 id, u32 first, u32 second, u32 third) const {
    abi::TrackSlot* to = slot_at(slot);
    store(&to->tag, pack_halves(id, slot));
    store(&to->words[0], first);
    store(&to->words[1], second);
    store(&to->words[2], third);
  }

  abi::Track* track_ = nullptr;
  u32 stay_ = 0;
  u32 earlier_ = 0;
};

/// The thread's session may have given way to another since the beginning, so it asks anew.
template <class Site>
GPULOG_INLINE void mark_on_host(const abi::Handle& handle, const Beginning& beginning) {
  if (handle.tracks.first == nullptr) return;
  if (warp_place() >= handle.tracks.last) return add(&handle.tracks.first[handle.tracks.last].head.bias, u64{1});
  SteadySite site = Site::steady(handle);
  site.find_place();
  TrackWriter::here(handle).write(handle, site.id(), beginning);
}

/// `Site` is a StaticSite. `Module` gives the handle, which costs no register when it is asked for again.
template <class Site, class Module>
class Region {
 public:
  template <class Values>
  GPULOG_INLINE explicit Region(const Values& values) {
    bool is_traced = (levels_in(Module::handle()) & abi::kTracing) != 0;
#ifdef __CUDA_ARCH__
    SteadySite site = Site::steady(Module::handle());
    const Seat& seat = site.seat;
    track_ =
        TrackWriter{site.handle, seat.warp_place, seat.earlier_lanes, TrackWriter::stay_of(seat.block, launch_id())};
    is_traced &= track_.exists();
    // Here, where fewer registers are in use than at the end.
    if (GPULOG_UNLIKELY(is_traced & !site.is_known())) site.find_place();
    site_ = site.id();
#endif
    beginning_ = Beginning{is_traced, values};
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  GPULOG_INLINE ~Region() {
    if (!GPULOG_UNLIKELY(beginning_.is_traced())) return;
    if constexpr (kOnGpu)
      track_.write(Module::handle(), site_, beginning_);
    else
      mark_on_host<Site>(Module::handle(), beginning_);
  }

 private:
  TrackWriter track_;  ///< Made at the beginning, from where the compiler can move it before a loop.
  u32 site_ = 0;
  Beginning beginning_;
};

}  // namespace gpulog::detail
