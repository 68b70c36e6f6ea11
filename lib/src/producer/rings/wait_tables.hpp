// Finds the lasting waits in the writers' tables; abi::WaitTable has the layout.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <vector>

#include "gpulog/abi/control.hpp"

namespace gpulog {

class WaitTables {
 public:
  using Fetch = std::function<void(void* to, const void* from, std::size_t bytes)>;

  /// `cell` is zero for a site with no table of its own.
  void add_site(u32 cell);

  /// Lists the waits that an earlier look saw too. Younger ones may be changing as they are read, and matter to nobody.
  /// The sites take turns in the list, so that each shows if not all of it is used.
  std::vector<abi::Wait> look(const abi::WaitTable* tables, u64 now_ns, const Fetch& fetch);

  /// Whether a wait has been seen in the last spare table, where a kernel's next one takes its place.
  [[nodiscard]] bool has_run_out() const { return has_run_out_; }

 private:
  /// A place that had lanes inside at the last look.
  struct Sighting {
    u64 entry;
    u64 since_ns;
    std::array<u8, 32> lanes;
    std::array<u64, 32> lanes_since_ns;

    /// Returns since when someone has been in the place without a break.
    u64 renew(const abi::WaitTable::Place& note, u64 now_ns);
  };
  using Sightings = std::map<std::pair<u32, u32>, Sighting>;  ///< By table and place.

  std::set<u32, std::greater<>> in_use_;
  Sightings sightings_;
  std::vector<abi::WaitTable::Place> places_;  ///< Room for a copy of one table.
  bool has_run_out_ = false;
};

}  // namespace gpulog
