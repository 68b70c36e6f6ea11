// The error line of a tripwire.
#pragma once

#include "tripwire_launch.hpp"

namespace gpulog::detail {

/// A site has the first of these, the next for as many magnitudes as there are, and then one bare string.
inline constexpr const char* kFindingFormats[] = {
    "first {value} in {module} ({direction}): seen in the {part} of {tensor}",
    "; largest magnitudes before it: {before_1} {magnitude_1:.3g}", ", {before_2} {magnitude_2:.3g}",
    ", {before_3} {magnitude_3:.3g}"};

class LineBuilder : public LaneBuilder {
 public:
  GPULOG_INLINE LineBuilder(char* bytes, u32 value_bytes) : LaneBuilder{bytes, value_bytes} {}

  template <class T>
  GPULOG_INLINE void add_value(T value) {
    add_values(&value, sizeof value);
  }

  /// Of a longer `text`, the end is kept.
  GPULOG_INLINE void add_text(const char* text, u32 most = tripwire::kMostNameBytes, const char* prefix = "") {
    const u32 length = abi::length_of(text);
    extend_run(prefix, abi::length_of(prefix));
    extend_run(text + length - smaller(length, most), smaller(length, most));
    add_value(static_cast<u16>(run_size()));
    end_run();
  }
};

GPULOG_HD constexpr bool is_backward(Part part) { return part == Part::kGradient || part == Part::kPassedBack; }

GPULOG_HD constexpr const char* name_of(Part part) {
  switch (part) {
    case Part::kOutput: return "output";
    case Part::kInput: return "input";
    case Part::kGradient: return "gradient";
    case Part::kPassedBack: return "input gradient";
    default: return "value";
  }
}

/// `masked` is the last place before it whose output had -Inf, or kNoPlace.
GPULOG_INLINE void write_finding(const TripwireLaunch& launch, const Finding& finding, u32 masked) {
  constexpr u32 kShort = 120;  // So that the record stays within its limit.
  const tripwire::Place* places = launch.places;
  LineBuilder line{launch.memory->line, 6 * 2 + finding.magnitudes * 10U};
  line.add_text(finding.is_nan ? "NaN" : "Inf");
  line.add_text(places[finding.module].name);
  line.add_text(finding.part == Part::kParameter ? "update" : is_backward(finding.part) ? "backward" : "forward");
  line.add_text(name_of(finding.part));
  line.add_text(places[finding.tensor].name);
  GPULOG_NO_UNROLL
  for (u32 i = 0; i < finding.magnitudes; ++i) {
    line.add_text(places[finding.before[i].place].name, kShort);
    line.add_value(finding.before[i].value);
  }
  if (finding.part == Part::kGradient && (launch.flags & tripwire::kIsShared) != 0) {
    line.add_text("; ranks share gradients, so look for an earlier line of another rank");
  } else if (masked != kNoPlace && !is_backward(finding.part)) {
    line.add_text(places[masked].name, kShort, "; it follows -Inf in ");
  } else {
    line.add_text("");
  }
  line.write(launch.handle, launch.board->findings[finding.magnitudes]);
}

}  // namespace gpulog::detail
