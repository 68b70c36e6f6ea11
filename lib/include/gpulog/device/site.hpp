// How a site gets its id and its cell. The compiler lays out its entry, and its first visitor copies that to the
// catalog.
#pragma once

#include "gpulog/device/platform.hpp"

namespace gpulog::detail {

/// For a macro, the compiler knows every member.
struct SiteRef {
  const Quarter* entry;
  abi::SiteState* state;
  u16 units;  ///< The entry's size.
  u16 share;  ///< Of the pool.
  abi::Pool pool;

  GPULOG_HD static constexpr SiteRef of(const Quarter* entry, abi::SiteState* state, u32 entry_bytes,
                                        abi::SiteKind kind) {
    return {entry, state, static_cast<u16>(entry_bytes / abi::kCatalogUnit), static_cast<u16>(abi::share_of(kind)),
            abi::pool_of(kind)};
  }
};

/// A site in one ring.
struct Place {
  u32 bits;

  [[nodiscard]] GPULOG_INLINE u32 id() const { return bits & 0xffff; }
  [[nodiscard]] GPULOG_INLINE u32 cell() const { return bits >> 16; }  ///< Zero if its pool was used up.
};

/// Returns the site's state once its entry is on its way to the reader, so that no trap leaves a record without one.
/// The first to arrive copies the entry. The others go through the same loops and store nothing, so no lane of a warp
/// can wait for another of it.
GPULOG_INLINE u64 describe(const abi::Handle& handle, const SiteRef& site, u32 earlier) {
  u32* used = per_lane(handle.control, earlier)->counters.used;
  const u32 entering = opaque(handle.stamp) - 1;
  const bool is_first = opaque(static_cast<u32>(fetch_max(site.state, join(0, entering)) >> 32)) < entering;
  const u32 id = fetch_add(&used[abi::kCatalogPool], is_first ? site.units : 0U);
  u32 cell = site.share == 0 ? 0 : fetch_add(&used[site.pool], is_first ? site.share : 0U);
  const bool has_room = id <= abi::kSiteWithoutRoom - site.units;
  cell = cell <= abi::size_of(site.pool) - site.share ? cell << 16 : 0;
  const u32 place = has_room ? id + cell : abi::kSiteWithoutRoom;
  u32 at = 0;
  GPULOG_NO_UNROLL
  do {
    Quarter quarter = site.entry[at];
    quarter.low = join(static_cast<u32>(quarter.low) + cell, static_cast<u32>(quarter.low >> 32));
    cell = 0;
    // NOLINTNEXTLINE(readability-implicit-bool-conversion): && would be a branch.
    send_if(is_first & has_room, reinterpret_cast<Quarter*>(handle.catalog) + (2 * id + at), quarter);
    at = opaque(at + 1);
  } while (at != 2U * site.units);
  u64 described = 0;
  u32 turn = 0;
  GPULOG_NO_UNROLL
  do {
    if (!kOnGpu && !is_first) {
      // After a second or so a host thread stops waiting. It may be in a signal handler that has interrupted the first.
      if (++turn > 80) return abi::kSiteWithoutRoom;
      pause(10'000 * turn * turn);
    }
    described = raise_and_load(site.state, join(place, entering + (is_first ? 1 : 0)));
  } while (static_cast<u32>(described >> 32) <= entering);
  // A host thread may be so late that others have entered the site in the next session's ring.
  return kOnGpu || described >> 32 == handle.stamp ? described : abi::kSiteWithoutRoom;
}

/// A site's place, as far as it is known. Its load can overlap other work.
class Lookup {
 public:
  GPULOG_INLINE explicit Lookup(const SiteRef& site) : Lookup{site, load_cached(site.state)} {}
  GPULOG_INLINE Lookup(const SiteRef& site, u64 described) : site_{site}, described_{described} {}

  [[nodiscard]] GPULOG_INLINE bool is_known(const abi::Handle& handle) const {
    return static_cast<u32>(described_ >> 32) == handle.stamp;
  }
  [[nodiscard]] GPULOG_INLINE Place place() const {
#ifdef __CUDA_ARCH__
    __builtin_assume(site_.share != 0 || static_cast<u32>(described_) <= 0xffff);
#endif
    return {static_cast<u32>(described_)};
  }

  /// For a path that is rare anyway. It does no harm if the place is known, and a GPU is spared the code of a test.
  GPULOG_INLINE void find(const abi::Handle& handle, u32 earlier) {
    if (kOnGpu || !is_known(handle)) described_ = describe(handle, site_, earlier);
  }

  GPULOG_INLINE Place resolve(const abi::Handle& handle, u32 earlier) {
    if (GPULOG_UNLIKELY(!is_known(handle))) find(handle, earlier);
    return place();
  }

 private:
  SiteRef site_;
  u64 described_;
};

/// For a record whose site has been looked up already.
struct Resolved {
  Place known;

  GPULOG_INLINE static bool is_known(const abi::Handle& /*handle*/) { return true; }
  [[nodiscard]] GPULOG_INLINE Place place() const { return known; }
  GPULOG_INLINE void find(const abi::Handle& /*handle*/, u32 /*earlier*/) {}
};

GPULOG_INLINE Lookup look_up(const SiteRef& site) { return Lookup{site}; }
GPULOG_INLINE Resolved look_up(Place place) { return {place}; }

/// A site that is on whenever a session is, and so may stand in a kernel's innermost loop. A load would hold its warp
/// up there, so on a GPU it keeps a `mirror` of its place in constant memory, unless it lacks a cell that it needs.
class SteadySite {
 public:
  GPULOG_INLINE SteadySite(const abi::Handle& ring, const SiteRef& site, const u64* mirror)
      : handle{ring}, site_{site}, mirror_{mirror}, lookup_{site, kOnGpu ? *mirror : load(mirror)} {}

  [[nodiscard]] GPULOG_INLINE bool is_open() const { return (handle.levels & abi::kSessionOpen) != 0; }

  [[nodiscard]] GPULOG_INLINE bool is_known() const { return lookup_.is_known(handle); }

  GPULOG_INLINE bool is_on() {
    // One test of both, so that it is made while the kernel's own loads are in flight.
    if (GPULOG_UNLIKELY(!(is_open() & is_known()))) {
      if (!is_open()) return false;
      find_place();
    }
    return true;
  }

  /// In a ring that is known to be there.
  GPULOG_INLINE void find_place() {
    lookup_ = Lookup{site_};
    if (lookup_.is_known(handle)) return;
    lookup_.find(handle, earlier_lanes());
#ifdef __CUDA_ARCH__
    store_if(site_.share == 0 || cell() != 0, writable(handle, mirror_), join(lookup_.place().bits, handle.stamp));
#endif
  }

  [[nodiscard]] GPULOG_INLINE u32 id() const { return lookup_.place().id(); }
  [[nodiscard]] GPULOG_INLINE u32 cell() const { return lookup_.place().cell(); }
  [[nodiscard]] GPULOG_INLINE abi::EventControl* control() const {
    return per_lane(handle.control, seat.earlier_lanes);
  }
  [[nodiscard]] GPULOG_INLINE bool leads(u32 lanes) const { return detail::leads(lanes, seat.earlier_lanes); }

  /// The calling multiprocessor's share of a total.
  [[nodiscard]] GPULOG_INLINE u64* total(u32 which) const {
    return total_at(control(), which, seat.multiprocessor % abi::kStripes);
  }

  const abi::Handle& handle;
  const Seat seat;

 private:
  SiteRef site_;
  [[maybe_unused]] const u64* mirror_;
  Lookup lookup_;
};

}  // namespace gpulog::detail
