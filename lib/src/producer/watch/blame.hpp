// Works out which module made a bad value. Where the evidence leaves a choice, it is the one that contains them all.
#pragma once

#include "tripwire_launch.hpp"

namespace gpulog::detail {

/// In a forward pass -Inf is a mask, and no fault.
GPULOG_INLINE bool is_bad(const Extremes& extremes, Part part) {
  const bool may_mask = part == Part::kOutput || part == Part::kInput;
  return extremes.positive >= kInfinityBits || extremes.negative >= kInfinityBits + (may_mask ? 1 : 0);
}

GPULOG_INLINE bool contains(const tripwire::Place* places, u32 module, u32 place) {
  return module <= place && place < places[module].end;
}

struct BadInput {
  bool exists;
  bool is_first;
  bool is_nan;
};

GPULOG_INLINE BadInput bad_input_of(const TripwireLaunch& launch, const Readings& readings, const Probe& probe) {
  BadInput input{};
  GPULOG_NO_UNROLL
  for (u32 i = 0; i < launch.count; ++i) {
    if ((probe.inputs >> i & 1) == 0 || !is_bad(readings.extremes[i], probe.part)) continue;
    input = {true, !input.exists && i == probe.first_input, readings.extremes[i].has_nan()};
  }
  return input;
}

/// The finding for the first bad probe of a pass.
GPULOG_INLINE Finding blame_probe(const TripwireLaunch& launch, const Readings& readings, u32 index,
                                  TripwireState::Pass& pass) {
  const tripwire::Place* places = launch.places;
  const Probe& probe = launch.probes[index];
  Finding finding{0, 0, probe.place, probe.place, probe.part, readings.extremes[index].has_nan(), 0, {}};
  if (probe.part == Part::kParameter) finding.module = places[probe.place].parent;
  if (probe.part == Part::kLoss && !pass.has_good_end) finding.module = 0;  // The model's output was not checked.
  for (; probe.part != Part::kPassedBack && finding.magnitudes < pass.magnitudes; ++finding.magnitudes)
    finding.before[finding.magnitudes] = pass.latest[finding.magnitudes];
  const BadInput input = bad_input_of(launch, readings, probe);
  if (!input.exists) return finding;

  // It arose in code between the last good output and this module, unless it came into the module around both.
  finding.module = places[probe.place].parent;
  while (pass.magnitudes != 0 && !contains(places, finding.module, pass.latest[0].place))
    finding.module = places[finding.module].parent;
  finding.part = Part::kInput;
  finding.is_nan = input.is_nan;
  pass.is_from_afar = !input.is_first || pass.magnitudes == 0;
  return finding;
}

/// Takes in the call of a module around a pending finding's. Returns whether that settles it.
GPULOG_INLINE bool widen_blame(const TripwireLaunch& launch, const Readings& readings, const Probe& outer,
                               TripwireState& state) {
  Finding& finding = state.suspect;
  const BadInput input = bad_input_of(launch, readings, outer);
  if (!input.exists) {
    if (state.pass.is_from_afar) finding.module = outer.place;  // Modules between the two may not be checked.
    return true;
  }
  finding.module = launch.places[outer.place].parent;
  state.pass.is_from_afar = !input.is_first;
  if (outer.place == 0) finding.tensor = 0;
  return outer.place == 0;
}

/// A backward pass went wrong in the module that has both good and bad gradients, while at most one of its children
/// has. That holds in whatever order they were made, which a compiler does not tell. `earlier` gradients are of other
/// passes.
GPULOG_INLINE u32 mixed_module(const TripwireLaunch& launch, u64 earlier) {
  constexpr u8 kGood = 1;
  constexpr u8 kBad = 2;
  Mark* marks = launch.marks;
  const u32 count = launch.places[0].end;
  GPULOG_NO_UNROLL
  for (u32 place = 0; place < count; ++place) {
    Mark& mark = marks[place];
    // Zeros prove nothing: an expert that got no token has them whatever happened.
    mark.has = mark.order <= earlier || mark.extremes.magnitude() == 0 ? 0
               : is_bad(mark.extremes, Part::kGradient)                ? kBad
                                                                       : kGood;
    mark.mixed_children = 0;
  }
  GPULOG_NO_UNROLL
  for (u32 place = count - 1; place != 0; --place) {
    Mark& parent = marks[launch.places[place].parent];
    parent.has |= marks[place].has;
    if (marks[place].has != (kGood | kBad)) continue;
    parent.mixed_children = parent.mixed_children == 0 ? 1 : 2;
    parent.mixed_child = place;
  }
  u32 module = 0;
  while (marks[module].mixed_children == 1) module = marks[module].mixed_child;
  return module;
}

/// The finding for a pass whose parameters have a bad gradient.
GPULOG_INLINE Finding blame_gradients(const TripwireLaunch& launch, const TripwireState& state) {
  const Mark* marks = launch.marks;
  const u64 earlier = state.earlier_gradients;
  Finding finding{0, 0, mixed_module(launch, earlier), 0, Part::kGradient, false, 0, {}};
  u64 order = ~0ULL;
  GPULOG_NO_UNROLL
  for (u32 place = finding.module, end = launch.places[place].end; place < end; ++place) {
    const Mark& mark = marks[place];
    if (mark.order <= earlier || mark.order > order || !is_bad(mark.extremes, Part::kGradient)) continue;
    order = mark.order;
    finding.tensor = place;
    finding.is_nan = mark.extremes.has_nan();
  }
  for (const u32 count = launch.places[0].end; finding.magnitudes < tripwire::kMagnitudes;) {
    u32 latest = kNoPlace;
    GPULOG_NO_UNROLL
    for (u32 place = 0; place < count; ++place) {
      const Mark& mark = marks[place];
      if (mark.order > (latest == kNoPlace ? earlier : marks[latest].order) && mark.order < order &&
          !is_bad(mark.extremes, Part::kGradient))
        latest = place;
    }
    if (latest == kNoPlace) break;
    order = marks[latest].order;
    finding.before[finding.magnitudes++] = {
        latest, marks[latest].extremes.magnitude() / (launch.scale != nullptr ? *launch.scale : 1)};
  }
  if (state.pass.has_suspect && contains(launch.places, finding.module, state.suspect.module)) {
    finding.module = finding.tensor = state.suspect.module;
    finding.part = Part::kPassedBack;
    finding.is_nan = state.suspect.is_nan;
  }
  return finding;
}

}  // namespace gpulog::detail
