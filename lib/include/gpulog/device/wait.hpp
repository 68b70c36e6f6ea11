// The object behind GPULOG_WAIT. abi::WaitTable has the layout.
#pragma once

#include "gpulog/device/region.hpp"

namespace gpulog::detail {

/// Keeps the calling lanes in a table for as long as it lives. It is a region too.
template <class Site, class Module>
class Wait {
 public:
  template <class Values>
  GPULOG_INLINE explicit Wait(const Values& values) {
    static_assert(Layout<Values>::kRuns == 0 && Layout<Values>::kBytes <= abi::kMaxWaitBytes,
                  "gpulog: a wait holds up to 32 bytes of values, and no strings");
    SteadySite site = Site::steady(Module::handle());
    is_open_ = site.is_open();
    if (!kOnGpu && !is_open_) return;
    Spot* spot = spot_at(site, abi::first_wait_table(site.cell()), site.seat.warp_place);
    if (!kOnGpu || GPULOG_UNLIKELY(is_open_ & !site.is_known())) {
      site.find_place();
      spot = take_spot(site);
    }
    site_ = site.id();
    // Before the stores, since a load of a constant that follows one costs a matrix product up to 15%. levels_in()
    // would save such a product 3%, but takes the site past 3 kB under -rdc.
    beginning_ = Beginning{(site.handle.levels & abi::kTracing) != 0, values};

    const u32 now = fast_clock() | 0x800001;
    using Note = Packed<decltype(concatenate(fields(u64{}, u32{}), values)), 0>;
    const Note note{concatenate(fields(site.seat.block, site_ | now << 16), values)};
    // Every lane stores the same words but for its values, and those of one of them stay.
    store_if(is_open_, &spot->block_x, quarter_of(note.words));
    if constexpr (Note::kBytes > 16) store_if(is_open_, &spot->values[1], quarter_of(note.words + 4));
    if constexpr (Note::kBytes > 32) store_if(is_open_, further_of(site, spot), quarter_of(note.words + 8));
    lane_ = within_page(spot->lanes, site.seat.lane);
    store_if(is_open_, lane_, now >> 16);
  }
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

  /// Lanes may leave at different times, so each takes away only itself.
  GPULOG_INLINE ~Wait() {
    store_if(is_open_, lane_, 0U);
    if (!GPULOG_UNLIKELY(beginning_.is_traced())) return;
    const abi::Handle& handle = Module::handle();
    if constexpr (kOnGpu) {
      if (const TrackWriter track = TrackWriter::here(handle); track.exists()) track.write(handle, site_, beginning_);
    } else {
      mark_on_host<Site>(handle, beginning_);
    }
  }

 private:
  using Spot = abi::WaitTable::Place;
  static constexpr u32 kTableBytes = sizeof(abi::WaitTable);

  /// As a number, since the pointer is null while no session is open.
  GPULOG_INLINE static Spot* spot_at(const SteadySite& site, u32 table, u32 place) {
    constexpr u32 kFirst = sizeof(abi::EventControl) - sizeof(abi::EventControl::waits);
    return bit_cast<Spot*>(bit_cast<u64>(site.handle.control) + kFirst + u64{table} * kTableBytes +
                           place * u32{sizeof(Spot)});
  }

  GPULOG_INLINE static void* further_of(const SteadySite& site, Spot* spot) {
    const u32 place =
        static_cast<u32>(bit_cast<u64>(spot) - bit_cast<u64>(spot_at(site, 0, 0))) % kTableBytes / u32{sizeof(Spot)};
    return &bit_cast<abi::WaitTable*>(bit_cast<u64>(spot) - place * sizeof(Spot))->further[place];
  }

#ifdef __CUDA_ARCH__
  /// Only this warp uses its place in the spare tables, so plain loads tell which is free.
  GPULOG_INLINE static Spot* take_spot(const SteadySite& site) {
    Spot* spot = nullptr;
    const u32 place = smaller(warp_place(), abi::kWarpPlaces - 1);
    u32 table = abi::first_wait_table(site.cell());
    u32 lanes = 0;
    GPULOG_NO_UNROLL
    do {
      spot = spot_at(site, table, place);
      const Quarter first = load_cached(reinterpret_cast<const Quarter*>(spot));
      const Quarter second = load_cached(reinterpret_cast<const Quarter*>(spot) + 1);
      const u64 all = first.low | first.high | second.low | second.high;
      lanes = static_cast<u32>(all) | static_cast<u32>(all >> 32);
      table = opaque(table - 1);
    } while ((lanes != 0) & (table < abi::kSpareWaitTables - 1));
    return spot;
  }
#else
  /// A thread is one lane, so it can take any free place with an atomic. It goes on to those of other threads.
  static Spot* take_spot(const SteadySite& site) {
    Spot* spot = nullptr;
    for (u32 turn = 0; turn != abi::kSpareWaitTables * abi::kWarpPlaces; ++turn) {
      spot = spot_at(site, abi::first_wait_table(0) - turn % abi::kSpareWaitTables,
                     (site.seat.warp_place + turn / abi::kSpareWaitTables) % abi::kWarpPlaces);
      if (u8 none = 0;
          __atomic_compare_exchange_n(&spot->lanes[0], &none, 1, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        break;
    }
    return spot;
  }
#endif

  Beginning beginning_;
  u32 site_ = 0;
  u8* lane_ = nullptr;
  bool is_open_ = false;
};

}  // namespace gpulog::detail
