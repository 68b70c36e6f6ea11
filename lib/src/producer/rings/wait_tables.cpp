#include "producer/rings/wait_tables.hpp"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

namespace gpulog {

void WaitTables::add_site(u32 cell) {
  if (cell <= abi::kOwnWaitTables) in_use_.insert(abi::first_wait_table(cell));
}

/// A lane can stay while others of its place come and go. Its byte has few bits, so it counts after several looks.
u64 WaitTables::Sighting::renew(const abi::WaitTable::Place& note, u64 now_ns) {
  constexpr i64 kSureNs = 1'500'000'000;
  const u64 latest = join(note.site | u32{note.entry} << 16, std::ranges::max(note.lanes));
  if (std::exchange(entry, latest) != latest) since_ns = now_ns;
  u64 oldest = since_ns;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (std::exchange(lanes[i], note.lanes[i]) != note.lanes[i]) lanes_since_ns[i] = now_ns;
    if (lanes[i] != 0 && static_cast<i64>(now_ns - lanes_since_ns[i]) >= kSureNs)
      oldest = std::min(oldest, lanes_since_ns[i]);
  }
  return oldest;
}

std::vector<abi::Wait> WaitTables::look(const abi::WaitTable* tables, u64 now_ns, const Fetch& fetch) {
  constexpr i64 kLastingNs = 100'000'000;
  std::multimap<u32, abi::Wait> by_rank;
  std::map<u16, u32> ranks;  // The next of each site.
  Sightings sightings;
  for (const u32 table : in_use_) {
    places_.resize(abi::kWarpPlaces);
    fetch(places_.data(), tables[table].places, sizeof tables[table].places);
    std::vector<abi::WaitTable::FurtherValues> further;
    for (u32 place = 0; place < abi::kWarpPlaces; ++place) {
      const abi::WaitTable::Place& note = places_[place];
      // A spare table that has been used may have sent a wait on to the next, which this loop then comes to.
      if (note.entry != 0 && table - 1 < abi::kSpareWaitTables - 1) in_use_.insert(table - 1);
      if (std::bit_cast<std::array<u64, 4>>(note.lanes) == std::array<u64, 4>{}) continue;
      has_run_out_ = has_run_out_ || table == 0;
      const auto earlier = sightings_.find({table, place});
      Sighting& sighting = sightings[{table, place}] = earlier != sightings_.end() ? earlier->second : Sighting{};
      const u64 since_ns = sighting.renew(note, now_ns);
      if (static_cast<i64>(now_ns - since_ns) < kLastingNs) continue;

      abi::Wait wait{place, note.site, since_ns, note.block_x, note.block_yz, {}};
      if (further.empty()) {
        further.resize(abi::kWarpPlaces);
        fetch(further.data(), tables[table].further, sizeof tables[table].further);
      }
      std::copy_n(further[place].words, std::size(wait.values) - std::size(note.values),
                  std::ranges::copy(note.values, wait.values).out);
      by_rank.emplace(ranks[note.site]++, wait);
    }
  }
  sightings_ = std::move(sightings);
  const auto found = by_rank | std::views::values;
  return {found.begin(), found.end()};
}

}  // namespace gpulog
