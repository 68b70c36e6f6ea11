// The reasons for which a record does not arrive whole.
#pragma once

#include <array>
#include <string_view>

#include "reader/decode/site.hpp"

namespace gpulog {

enum class Loss : u8 {
  kRingFull,
  kOverrun,
  kReplaced,
  kBadId,
  kWrongSide,
  kCatalogFull,
  kMalformed,
  kUnfinished,
  kUnwritten,
  kUnkept,
  kUntimed,
  kTruncated,
  kSeriesLimit,
  kUnshown,
};

struct LossReason {
  std::string_view name;
  std::string_view what;  ///< Follows a count.
  std::string_view cure;
  bool every_time;  ///< Marks a place in the log. The others can recur with every record, and are summed up.
  const char* event = "lost";
  Role role = Role::kLost;
};

inline constexpr std::array<LossReason, 14> kLossReasons{{
    {"ring_full", "records were dropped because the ring was full",
     "the reader was stopped or too slow, or GPULOG_ON_FULL is drop", true},
    {"overrun_steps", "steps were overwritten before they were read",
     "give StepLayout more slots, or use StepRing::tick, which waits", false},
    {"replaced", "step records were replaced by a later write in the same step",
     "tick once before each step, and give each write of a step its own record type", false},
    {"bad_id", "step records had ids outside the ring's layout", "declare those ids, or make StepLayout larger", false},
    {"wrong_side", "step records were written by a host thread to a GPU's ring", "open a host-only session for them",
     false},
    {"catalog_full", "records came from sites that found no room in the catalog",
     "use fewer sites, counters or histograms", false},
    {"malformed", "records were torn or malformed",
     "check the writer's magic and padding, and what else stores to the ring", false},
    {"unfinished", "records were never finished", "the producer ended while it wrote them", true},
    {"unwritten", "lines could not be written", "their disk was full, or their pipe or terminal was blocked", false},
    {"unkept", "records that the job read in place of a daemon could not be kept",
     "it had no file for them, or that was full or could not be written", false},
    {"untimed", "durations were not measured",
     "overlapping launches met in one slot, records were dropped, the reader changed, or there are over 255 spans",
     false},
    {"truncated", "step records were cut to 12 values", "split them over several record types", false, "truncated",
     Role::kTruncated},
    {"series_limit", "series were left out of the metrics", "raise limits.series_per_user; the lines are all written",
     false, "series_dropped", Role::kSeriesDropped},
    {"blocked", "lines were not shown here", "this output was paused or too slow; the file has them", false, "unshown",
     Role::kNone},
}};

using LossCounts = std::array<u64, kLossReasons.size()>;

constexpr const LossReason& reason_of(Loss loss) { return kLossReasons.at(static_cast<std::size_t>(loss)); }

}  // namespace gpulog
