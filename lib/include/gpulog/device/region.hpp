// The object behind GPULOG_REGION, which a GPULOG_WAIT has too. gpulog/abi/tracks.hpp has the layout.
#pragma once

#include "gpulog/device/array.hpp"
#include "gpulog/device/packing.hpp"
#include "gpulog/device/static_site.hpp"

namespace gpulog::detail {

/// Leaves a mark on the calling warp's track.
GPULOG_INLINE void write_mark(const abi::Handle& handle, const Seat& seat, u32 site, u64 value, u64 start_ns,
                              u64 end_ns) {
  const auto high = [](u64 word) { return static_cast<u32>(word >> 32); };
  const u32 track = smaller(seat.warp_place, handle.tracks.last);
  auto* head = reinterpret_cast<Quarter*>(handle.tracks.heads + track);
  auto* slots = reinterpret_cast<Quarter*>(handle.tracks.slots);
  const Quarter seen = load_cached(head);  // Only this warp writes it, so it stays in the multiprocessor's cache.
  const bool writes = leads(active_lanes(), seat.earlier_lanes);
  auto slot = static_cast<u32>(seen.low);
  const auto put = [&](u32 id, u32 first, u32 second, u32 third) {
    store_if(writes, slots + (track * abi::kTrackSlots + slot % abi::kTrackSlots),
             {join(abi::track_tag(id, slot), first), join(second, third)});
    ++slot;
  };
  // A graph's replays have the same launch, but not the same constant cache.
  const u32 epoch = handle.newest_context_ns;
  u32 signature = block_number();
  const u32 parts[] = {launch_id(), epoch, high(value), high(start_ns), high(end_ns), slot / abi::kSlotsPerContext};
  GPULOG_UNROLL
  for (const u32 part : parts) signature = signature * 0x01000193 + part;
  if (GPULOG_UNLIKELY(writes & (signature != high(seen.low)))) {
    put(abi::kContextTimes, high(value), abi::pack_halves(high(start_ns), opaque(epoch)), high(end_ns));
    put(abi::kContextPlace, block_x(), block_yz(), opaque(launch_id()));
#ifdef __CUDA_ARCH__
    store(writable(handle, &handle.newest_context_ns), static_cast<u32>(end_ns));
#endif
  }
  put(site, static_cast<u32>(value), static_cast<u32>(start_ns), static_cast<u32>(end_ns));
  store_if(writes, head, {join(slot, signature), seen.high + 1});
}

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
  GPULOG_INLINE Beginning(const abi::Handle& handle, [[maybe_unused]] const Values& values)
      : is_traced_{(levels_in(handle) & abi::kTracing) != 0}, start_ns_{kOnGpu || is_traced_ ? clock_ns() : 0} {
    if constexpr (kMarkedBytes<Values> != 0)
      value_ = join(word_of(values.first.bits, 0), kMarkedBytes<Values> == 8 ? word_of(values.first.bits, 1) : 0);
  }

  /// `site_in` gives the site's id in the ring of a handle.
  template <class Module, class SiteIn>
  GPULOG_INLINE void end(const SiteIn& site_in) const {
    if (!GPULOG_UNLIKELY(is_traced_)) return;
    const u64 end_ns = clock_ns();
    const abi::Handle& handle = Module::handle();
#ifdef __CUDA_ARCH__
    write_mark(handle, seat_, site_in(handle), value_, start_ns_, end_ns);
#else  // The session may have given way to another.
    if (handle.tracks.heads != nullptr) write_mark(handle, Seat{}, site_in(handle), value_, start_ns_, end_ns);
#endif
  }

 private:
  bool is_traced_;
  u64 start_ns_;
  u64 value_ = 0;
#ifdef __CUDA_ARCH__
  Seat seat_;  ///< From here the compiler can move it before a loop.
#endif
};

/// `Site` is a StaticSite. `Module` gives the handle, which costs no register when it is asked for again.
template <class Site, class Module>
class Region {
 public:
  template <class Values>
  GPULOG_INLINE explicit Region(const Values& values) : beginning_{Module::handle(), values} {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  GPULOG_INLINE ~Region() {
    beginning_.end<Module>([](const abi::Handle& handle) { return Site::steady(handle).found_id(); });
  }

 private:
  Beginning beginning_;
};

}  // namespace gpulog::detail
