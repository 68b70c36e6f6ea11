// The object behind GPULOG_REGION, which a GPULOG_WAIT has too. gpulog/abi/tracks.hpp has the layout.
#pragma once

#include "gpulog/device/array.hpp"
#include "gpulog/device/packing.hpp"
#include "gpulog/device/static_site.hpp"

namespace gpulog::detail {

/// Finds a site's id on a track. It has the members of a Lookup.
template <class Site>
class TrackLookup {
 public:
  static constexpr bool kIsKnown = false;

  /// `stay` is as in TrackWriter.
  GPULOG_INLINE TrackLookup(abi::Track* track, u32 stay)
      : word_{&track->sites[(kHash >> 32) % abi::kTrackSites]},
        check_{stay + static_cast<u32>(kHash)},
        seen_{load_cached(word_)} {}

  [[nodiscard]] GPULOG_INLINE bool is_known(const abi::Handle& /*handle*/) const {
    return static_cast<u32>(seen_ >> 32) == opaque(check_);
  }
  [[nodiscard]] GPULOG_INLINE Place place() const { return {static_cast<u32>(seen_)}; }

  GPULOG_INLINE void find(const abi::Handle& handle, u32 earlier) {
    seen_ = join(Lookup{Site::ref()}.resolve(handle, earlier).id(), check_);
    store_if(true, word_, seen_);
  }

 private:
  static constexpr u64 kHash = Site::hash();

  u64* word_;
  u32 check_;
  u64 seen_;
};

/// Leaves marks on the calling warp's track. The compiler can make one before a loop, and keep it in four registers.
class TrackWriter {
 public:
  /// `levels`, from levels_in(), keeps ptxas from loading the constants again at each turn.
  GPULOG_INLINE TrackWriter(const abi::Handle& handle, u32 place, u32 earlier, u32 levels = 0)
      : track_{track_at(handle.tracks, place)},
        // A graph's replays have the same launch, but not the same constant cache.
        stay_{mixed(mixed(mixed(block_number(), launch_id()), handle.stamp), handle.newest_context_ns) + levels},
        earlier_{earlier} {}

  template <class Site>
  [[nodiscard]] GPULOG_INLINE TrackLookup<Site> look_up() const {
    return {track_, stay_};
  }

  template <class Found>
  GPULOG_INLINE void write(const abi::Handle& handle, Found site, u64 value, u64 start_ns) const {
    auto* head = reinterpret_cast<u64*>(&track_->head);
    const u64 seen = load_cached(head);  // Only this warp writes it, so it stays in the multiprocessor's cache.
    const bool writes = leads(active_lanes(), earlier_);
    const u64 end_ns = clock_ns();
    auto slot = static_cast<u32>(seen);
    const u32 signature =
        mixed(mixed(mixed(mixed(stay_, high(value)), high(start_ns)), high(end_ns)), slot / abi::kSlotsPerContext);
    if (GPULOG_UNLIKELY(writes & ((signature != high(seen)) | !site.is_known(handle)))) {
      site.find(handle, earlier_);
      if (Found::kIsKnown || signature != high(seen))
        slot = write_context(handle, slot, signature, value, start_ns, end_ns);
    }
    put(writes, slot, site.place().id(), static_cast<u32>(value), static_cast<u32>(start_ns), static_cast<u32>(end_ns));
    store_if(writes, head, join(slot + 1, signature));
  }

 private:
  GPULOG_INLINE static u32 high(u64 word) { return static_cast<u32>(word >> 32); }
  GPULOG_INLINE static u32 mixed(u32 hash, u32 part) { return hash * 0x01000193 + part; }

  /// As a number, since the pointer is null until a trace is taken.
  GPULOG_INLINE static abi::Track* track_at(const abi::Tracks& tracks, u32 place) {
    return bit_cast<abi::Track*>(bit_cast<u64>(tracks.first) + u64{smaller(place, tracks.last)} * sizeof(abi::Track));
  }

  GPULOG_INLINE void put(bool wanted, u32 slot, u32 id, u32 first, u32 second, u32 third) const {
    store_if(wanted, &track_->slots[opaque(slot % abi::kTrackSlots)],
             Quarter{join(pack_halves(id, slot), first), join(second, third)});
  }

  /// Returns the slot after it.
  GPULOG_INLINE u32 write_context(const abi::Handle& handle, u32 slot, u32 signature, u64 value, u64 start_ns,
                                  u64 end_ns) const {
    put(true, slot, abi::kContextTimes, high(value), pack_halves(high(start_ns), handle.newest_context_ns),
        high(end_ns));
    put(true, slot + 1, abi::kContextPlace, block_x(), block_yz(), opaque(launch_id()));
    const u32 next = (slot + 2) % abi::kSlotCycle;
    store_if(true, &track_->head, Quarter{join(next, signature), load_cached(&track_->head.bias) + slot - next});
#ifdef __CUDA_ARCH__
    store(writable(handle, &handle.newest_context_ns), static_cast<u32>(end_ns));
#endif
    return next;
  }

  abi::Track* track_;
  u32 stay_;  ///< A hash of the session, the launch and the block.
  u32 earlier_;
};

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
  template <class Values>
  GPULOG_INLINE Beginning(u32 levels, [[maybe_unused]] const Values& values)
      : is_traced_{(levels & abi::kTracing) != 0}, start_ns_{kOnGpu || is_traced_ ? clock_ns() : 0} {
    if constexpr (kMarkedBytes<Values> != 0)
      value_ = join(word_of(values.first.bits, 0), kMarkedBytes<Values> == 8 ? word_of(values.first.bits, 1) : 0);
  }

  [[nodiscard]] GPULOG_INLINE bool is_traced() const { return is_traced_; }

  template <class Found>
  GPULOG_INLINE void end(const abi::Handle& handle, const TrackWriter& track, const Found& site) const {
    track.write(handle, site, value_, start_ns_);
  }

  /// The thread's session may have given way to another.
  template <class Site>
  GPULOG_INLINE void end_on_host(const abi::Handle& handle) const {
    if (handle.tracks.first == nullptr) return;
    const TrackWriter track{handle, warp_place(), 0};
    end(handle, track, track.look_up<Site>());
  }

 private:
  bool is_traced_;
  u64 start_ns_;
  u64 value_ = 0;
};

/// `Site` is a StaticSite. `Module` gives the handle, which costs no register when it is asked for again.
template <class Site, class Module>
class Region {
 public:
  template <class Values>
  GPULOG_INLINE explicit Region(const Values& values, u32 levels = levels_in(Module::handle()))
      :
#ifdef __CUDA_ARCH__
        track_{Module::handle(), Seat{}.warp_place, Seat{}.earlier_lanes, levels},
#endif
        beginning_{levels, values} {
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  GPULOG_INLINE ~Region() {
    if (!GPULOG_UNLIKELY(beginning_.is_traced())) return;
#ifdef __CUDA_ARCH__
    beginning_.end(Module::handle(), track_, track_.look_up<Site>());
#else
    beginning_.end_on_host<Site>(Module::handle());
#endif
  }

 private:
#ifdef __CUDA_ARCH__
  TrackWriter track_;  ///< From here the compiler can move it before a loop.
#endif
  Beginning beginning_;
};

}  // namespace gpulog::detail
