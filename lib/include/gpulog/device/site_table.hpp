// How a site gets its id and its totals, and is entered in the catalog, when it is first reached.
#pragma once

#include "gpulog/device/call.hpp"

namespace gpulog::detail {

GPULOG_INLINE u32 home_of(u64 key) { return static_cast<u32>(key >> 40) % abi::kSiteStates; }
GPULOG_INLINE u32 id_of(u64 place) { return static_cast<u32>(place) & 0xffff; }
GPULOG_INLINE u32 cell_of(u64 place) { return (static_cast<u32>(place) >> 16) % abi::kEventCells; }

inline constexpr u32 kNoState = ~0U;
inline constexpr u32 kNewState = 1U << 31;

GPULOG_INLINE abi::EventTables* tables_of(abi::EventControl* control) {
  return reinterpret_cast<abi::EventTables*>(control + 1);
}
GPULOG_INLINE abi::SiteState* states_of(abi::EventControl* control) { return tables_of(control)->sites; }

/// Finds the key's slot in the table, or claims one and adds kNewState. kNoState if the table is too full.
GPULOG_OUTLINE u32 claim_state(abi::EventControl* control, u64 key) {
  GPULOG_NO_UNROLL
  for (u32 probe = 0; probe < 256; ++probe) {
    const u32 index = (home_of(key) + probe) % abi::kSiteStates;
    u64 holder = load(&states_of(control)[index].key);
    if (holder == 0) holder = compare_swap(&states_of(control)[index].key, 0, key);
    if (holder == 0 || holder == key) return holder == 0 ? index | kNewState : index;
  }
  return kNoState;
}

GPULOG_INLINE const char* entry_text(const Site* site, const char* signature, u32 index) {
  return index < 4 ? site->texts[index] : signature;
}

/// Takes room for the site's entry and its totals. Without room for the totals, the site gets none.
GPULOG_OUTLINE u64 place_site(abi::EventControl* control, const Site* site, const char* signature) {
  constexpr u64 kWithoutRoom = abi::kSiteWithoutRoom | abi::kPlaced | abi::kDescribed;
  u32 bytes = sizeof(abi::EntryHeader);
  GPULOG_NO_UNROLL
  for (u32 i = 0; i < 5; ++i) bytes += abi::length_of(entry_text(site, signature, i)) + 1;
  bytes = abi::round_up(bytes, abi::kCatalogUnit);
  if (bytes > abi::kMaxEntryBytes) return kWithoutRoom;
  const auto offset = static_cast<u32>(fetch_add(&control->catalog_used, bytes));
  if (offset + bytes > u32{abi::kSiteWithoutRoom} * abi::kCatalogUnit) return kWithoutRoom;
  const u32 cells = abi::cells_of(site->kind);
  u32 cell = cells == 0 ? 0 : static_cast<u32>(fetch_add(&control->cells_used, cells));
  if (cell + cells > abi::kEventCells) cell = 0;
  if (cell != 0 && cells == abi::kHistogramCells) {
    fetch_or(&control->real_cells[(cell + abi::kSumCell) / 64], 1ULL << (cell + abi::kSumCell) % 64);
  }
  if (site->kind == abi::SiteKind::kWait)
    cell = static_cast<u32>(fetch_add(&control->wait_sites, 1)) % abi::kWaitTables;
  return (offset / abi::kCatalogUnit | cell << 16) | abi::kPlaced;
}

GPULOG_OUTLINE void write_entry(const Call& call) {
  assume_local(call);
  char* entry = call.control->catalog + u64{id_of(call.place)} * abi::kCatalogUnit;
  u32 at = sizeof(abi::EntryHeader);
  u32 word = 0;
  GPULOG_NO_UNROLL
  for (u32 i = 0; i < 5; ++i) {
    const char* text = entry_text(call.site, call.signature, i);
    GPULOG_NO_UNROLL
    do {
      word |= u32{static_cast<u8>(*text)} << at % 4 * 8;
      if (at % 4 == 3 || *text == 0) store(reinterpret_cast<u32*>(entry + (at & ~3U)), word);
      if (++at % 4 == 0) word = 0;
    } while (*text++ != 0);
  }
  const Site* site = call.site;
  store(reinterpret_cast<u64*>(entry) + 1, site->line);
  fence_to_host();
  store(reinterpret_cast<u64*>(entry), join(abi::round_up(at, abi::kCatalogUnit) | cell_of(call.place) << 16,
                                            static_cast<u32>(site->kind) | static_cast<u32>(site->severity) << 8 |
                                                static_cast<u32>(site->syntax) << 16));
  fence_to_host();
}

/// Sets `call.state` and `call.place`, once the reader can see the site's entry.
/// Warps that arrive together all write the same bytes, so none depends on another to finish.
GPULOG_INLINE void enter_site(Call& call) {
  call.place = abi::kSiteWithoutRoom;
  call.state = claim_state(call.control, call.key);
  if (call.state == kNoState) return;
  const auto place = [&] { return &states_of(call.control)[call.state].place; };
  if ((call.state & kNewState) != 0) {
    call.state = call.state & ~kNewState;
    store(&states_of(call.control)[call.state].geometry, call.control->geometry);
    fence();
    const u64 fresh = place_site(call.control, call.site, call.signature);
    store(place(), fresh);
  }
  while (load(place()) == 0) pause();
  call.place = static_cast<u32>(load(place()));
  if ((load(place()) & abi::kDescribed) != 0) return;
  if (rank_in(lanes_with_same(active_lanes(), call.key)) == 0) {
    write_entry(call);
    fetch_or(place(), abi::kDescribed);
  }
  while ((load(place()) & abi::kDescribed) == 0) pause();  // For a lane of this very warp.
}

/// A first look for a site, made early so that its loads overlap other work.
class SiteLookup {
 public:
  GPULOG_INLINE SiteLookup(abi::EventControl* control, u64 key) {
    u64 place = 0;
    load_cached_pair(&states_of(control)[home_of(key)].key, key_found_, place);
    place_ = static_cast<u32>(place);
  }

  [[nodiscard]] GPULOG_INLINE bool found(u64 key) const { return key_found_ == key && (place_ & abi::kDescribed) != 0; }
  [[nodiscard]] GPULOG_INLINE u32 place() const { return place_; }

 private:
  u64 key_found_ = 0;
  u32 place_ = 0;
};

/// Like enter_site, and quick for a site that has been seen.
GPULOG_INLINE void find_site(Call& call) {
  const u64 key = call.key;
  const SiteLookup lookup{call.control, key};
  call.state = home_of(key);
  call.place = lookup.place();
  if (!lookup.found(key)) enter_site(call);
}

}  // namespace gpulog::detail
