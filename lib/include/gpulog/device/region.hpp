// The object behind GPULOG_REGION, which a GPULOG_WAIT has too. gpulog/abi/tracks.hpp has the layout.
#pragma once

#include "gpulog/device/array.hpp"
#include "gpulog/device/packing.hpp"
#include "gpulog/device/static_site.hpp"

namespace gpulog::detail {

/// Only this warp writes its track, so the head can stay in the multiprocessor's cache.
GPULOG_INLINE void write_mark(const abi::Handle& handle, u32 site, u64 value, u64 start_ns, u64 end_ns) {
  const abi::Tracks& tracks = handle.tracks;
  const auto high = [](u64 word) { return static_cast<u32>(word >> 32); };
  const u32 track = smaller(warp_place(), tracks.last);
  auto* head = reinterpret_cast<Quarter*>(tracks.heads + track);
  auto* slots = reinterpret_cast<Quarter*>(tracks.slots);
  const Quarter seen = load_cached(head);
  auto slot = static_cast<u32>(seen.low);
  const auto put = [&](u32 id, u32 first, u32 second, u32 third) {
    store_cached(slots + (track * abi::kTrackSlots + slot % abi::kTrackSlots),
                 {join(abi::track_tag(id, slot), first), join(second, third)});
    ++slot;
  };
  // A graph's replays have the same launch, but not the same constant cache.
  const u32 epoch = handle.newest_context_ns;
  u32 signature = block_number();
  const u32 parts[] = {launch_id(), epoch, high(value), high(start_ns), high(end_ns), slot / abi::kSlotsPerContext};
  GPULOG_UNROLL
  for (const u32 part : parts) signature = signature * 0x01000193 + part;
  if (GPULOG_UNLIKELY(signature != high(seen.low))) {
    put(abi::kContextTimes, high(value), abi::pack_halves(high(start_ns), epoch), high(end_ns));
    put(abi::kContextPlace, block_x(), block_yz(), launch_id());
#ifdef __CUDA_ARCH__
    store(writable(handle, &handle.newest_context_ns), static_cast<u32>(end_ns));
#endif
  }
  put(site, static_cast<u32>(value), static_cast<u32>(start_ns), static_cast<u32>(end_ns));
  store_cached(head, {join(slot, signature), seen.high + 1});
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
      : is_traced_{(levels_in(handle) & abi::kTracing) != 0},
#ifdef UNCOND
        start_ns_{clock_ns()} {
#else
        start_ns_{clock_ns_if(is_traced_)} {
#endif
    if constexpr (kMarkedBytes<Values> != 0)
      value_ = join(word_of(values.first.bits, 0), kMarkedBytes<Values> == 8 ? word_of(values.first.bits, 1) : 0);
  }

  [[nodiscard]] GPULOG_INLINE bool is_traced() const { return GPULOG_UNLIKELY(is_traced_); }

  GPULOG_INLINE void mark(const abi::Handle& handle, u32 site, u64 end_ns) const {
    // On the host the session may have given way to another. A kernel's handle keeps its tracks.
    if (leads(active_lanes()) && (kOnGpu || handle.tracks.heads != nullptr))
      write_mark(handle, site, value_, start_ns_, end_ns);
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
  GPULOG_INLINE explicit Region(const Values& values) : beginning_{Module::handle(), values} {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  GPULOG_INLINE ~Region() {
    if (!beginning_.is_traced()) return;
    const u64 end_ns = clock_ns();
    if (SteadySite site = Site::steady(Module::handle()); site.is_on()) beginning_.mark(site.handle, site.id(), end_ns);
  }

 private:
  Beginning beginning_;
};

}  // namespace gpulog::detail
