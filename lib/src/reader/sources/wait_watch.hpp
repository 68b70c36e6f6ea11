// Reports GPULOG_WAIT scopes that stay open.
#pragma once

#include <set>

#include "reader/sources/site_book.hpp"

namespace gpulog {

class WaitWatch {
 public:
  WaitWatch(SegmentView segment, SiteBook& sites, Clock::duration stall_after)
      : segment_{std::move(segment)}, sites_{&sites}, stall_after_{stall_after} {}

  /// With `final`, it reports what is open however recently it last did.
  void look(Batch& batch, WriterClock& clock, Clock::time_point now, bool final);

 private:
  SegmentView segment_;
  SiteBook* sites_;
  Clock::duration stall_after_;
  Clock::time_point next_look_;
  bool any_open_ = false;
  bool is_stalled_ = false;
  std::set<u32> named_sites_;  ///< By a warning of this stall, and open ever since.
  double stalled_seconds_ = 0;
};

}  // namespace gpulog
