// What a tripwire makes of its readings. One thread does it, on the GPU or on the host, wherever the tensors are.
#pragma once

#include "blame.hpp"
#include "finding_line.hpp"

namespace gpulog::detail {

GPULOG_INLINE bool is_awaited(const TripwireLaunch& launch, const TripwireState& state, const Probe& probe) {
  return state.pass.is_pending && probe.part == Part::kOutput &&
         contains(launch.places, probe.place, state.suspect.module);
}

/// For a bad probe. What the model returns is never excused.
GPULOG_INLINE bool is_excused(const TripwireLaunch& launch, const TripwireState& state, const Probe& probe) {
  return probe.part == Part::kOutput && probe.place != 0 && !state.pass.has_fault &&
         (state.pass.is_excusing || launch.marks[probe.place].is_harmless);
}

/// Whether the probes that were left unread must be read now, to place the first bad one.
GPULOG_INLINE bool is_tripped_by(const TripwireLaunch& launch, const TripwireState& state, const Probe& probe,
                                 const Extremes& extremes) {
  if (state.pass.has_fault) return is_awaited(launch, state, probe);
  return is_bad(extremes, probe.part) && !is_excused(launch, state, probe) &&
         (probe.part == Part::kOutput || (probe.part == Part::kPassedBack && !state.pass.has_suspect));
}

class Judge {
 public:
  GPULOG_INLINE Judge(const TripwireLaunch& launch, TripwireState& state, u64 step)
      : launch_{launch}, state_{state}, pass_{state.pass}, step_{step} {}

  GPULOG_INLINE void judge(const Readings& readings) {
    if (launch_.count != 0 && launch_.probes[0].part != Part::kParameter) {
      launch_.open(state_.schedule, step_);
      if (state_.step != step_) store(&launch_.board->verdict.last_step, state_.step = step_);
    }
    bool is_settled = false;
    GPULOG_NO_UNROLL
    for (u32 index = 0; index < launch_.count; ++index) {
      if (launch_.probes[index].part != Part::kInput) is_settled = take(readings, index) || is_settled;
    }
    const bool ends = (launch_.flags & tripwire::kEndsPass) != 0 && state_.schedule.is_open;
    const bool is_backward_fault = ends && pass_.has_bad_gradient && !pass_.has_fault;
    if (is_backward_fault) state_.suspect = blame_gradients(launch_, state_);
    if (is_settled || is_backward_fault || (ends && pass_.is_pending)) report(state_.suspect);
    if (ends) end_pass();
  }

 private:
  /// A scaler that has fallen this far has halved its scale some thirty times in vain.
  static constexpr float kLeastScale = 0x1p-14F;
  /// By default a job gets 2,000 records of figures at once, and 25 a second from then on.
  static constexpr u64 kNsPerRecord = 40'000'000;
  static constexpr u64 kBurstNs = 2000 * kNsPerRecord;

  /// Returns whether this probe settles the pass's finding.
  GPULOG_INLINE bool take(const Readings& readings, u32 index) {
    const Probe& probe = launch_.probes[index];
    if (readings.is_measured[index]) add_figures(probe, readings.figures[index]);
    if (probe.part == Part::kOutput && !probe.is_occasional && !pass_.has_fault) ++pass_.outputs;
    const bool is_blamed = readings.is_read[index] && note(probe, readings.extremes[index]);
    if (is_awaited(launch_, state_, probe)) {
      pass_.is_pending = !widen_blame(launch_, readings, probe, state_);
      return !pass_.is_pending;
    }
    if (!is_blamed) return false;
    const Finding finding = blame_probe(launch_, readings, index, pass_);
    if (probe.part == Part::kPassedBack && finding.part != Part::kPassedBack) return false;
    state_.suspect = finding;
    pass_.has_suspect = probe.part == Part::kPassedBack;
    if (pass_.has_suspect) return false;
    pass_.has_fault = true;
    pass_.first_bad = probe.place;
    pass_.is_pending = finding.part == Part::kInput && probe.place != 0;
    return !pass_.is_pending;
  }

  /// Returns whether the probe is to be blamed.
  GPULOG_INLINE bool note(const Probe& probe, const Extremes& extremes) {
    if (probe.part == Part::kWeight) return false;
    if (probe.part == Part::kPassedBack) return is_tripped_by(launch_, state_, probe, extremes);
    if (probe.part == Part::kGradient) {
      launch_.marks[probe.place].order = state_.earlier_gradients + ++pass_.gradients;
      launch_.marks[probe.place].extremes = extremes;
    }
    const bool is_end = probe.part == Part::kLoss || (probe.part == Part::kOutput && probe.place == 0);
    if (!is_bad(extremes, probe.part)) {
      pass_.has_good_end = pass_.has_good_end || is_end;
      if (probe.part == Part::kOutput) note_good_output(probe.place, extremes);
      return false;
    }
    if (probe.part == Part::kGradient && !pass_.has_fault && launch_.scale != nullptr && *launch_.scale > kLeastScale) {
      ++state_.tally.overflows;
      return false;
    }
    if (is_excused(launch_, state_, probe)) {
      pass_.is_excusing = true;
      return false;
    }
    pass_.has_bad_end = pass_.has_bad_end || is_end || probe.part == Part::kGradient;
    ++(extremes.has_nan() ? state_.tally.nan : state_.tally.inf);
    pass_.has_bad_gradient = pass_.has_bad_gradient || probe.part == Part::kGradient;
    return probe.part != Part::kGradient && !pass_.has_fault;
  }

  GPULOG_INLINE void note_good_output(u32 place, const Extremes& extremes) {
    pass_.is_excusing = false;
    if (extremes.negative == kInfinityBits) {
      ++state_.tally.minus_inf;
      if (!pass_.has_fault) pass_.masked = place + 1;
    }
    for (u32 i = tripwire::kMagnitudes - 1; i != 0; --i) pass_.latest[i] = pass_.latest[i - 1];
    pass_.latest[0] = {place, extremes.magnitude()};
    if (pass_.magnitudes < tripwire::kMagnitudes) ++pass_.magnitudes;
  }

  GPULOG_INLINE void add_figures(const Probe& probe, Partial figures) {
    Slot& slot = launch_.slots[probe.slot];
    figures.unscale(launch_.scale_of(probe));
    if (slot.is_used) return slot.sum.add(figures);
    slot.sum = figures;
    slot.is_used = true;
    slot.is_gradient = probe.part == Part::kGradient;
    launch_.slots[pass_.slots++].next = probe.slot;
  }

  [[nodiscard]] GPULOG_INLINE bool may_write(Level level) const {
    return (launch_.handle.levels >> static_cast<u32>(level) & 1) != 0 && !is_closed();
  }
  [[nodiscard]] GPULOG_INLINE bool is_closed() const { return load_from_host(&launch_.board->is_closed) != 0; }

  /// Bad weights or caches spoil the next pass at the same place or before it, so only a later one is a new fault.
  GPULOG_INLINE void report(Finding& finding) {
    TripwireState::Episode& episode = state_.episode;
    const bool backward = is_backward(finding.part);
    const bool is_update = finding.part == Part::kParameter;
    const bool follows = episode.is_on && (backward || is_update || pass_.outputs <= episode.position ||
                                           contains(launch_.places, finding.module, episode.module));
    episode = {episode.passes + 1, finding.module, is_update ? ~0U : pass_.outputs, true, backward, episode.was_told};
    pass_.has_fault = true;
    if (follows) return;

    tripwire::Verdict& verdict = launch_.board->verdict;
    finding.step = step_;
    finding.sequence = launch_.sequence;
    if (!state_.has_finding) verdict.first = finding;
    state_.has_finding = true;
    fence_to_host();
    store(&verdict.is_bad_now, 1);
    store(&verdict.has_finding, 1);
    const u32 faults = ++launch_.marks[finding.module].faults;
    if ((faults > 5 && (faults & (faults - 1)) != 0) || !may_write(Level::kError)) return;
    write_finding(launch_, finding, pass_.masked - 1);
    episode.was_told = true;
  }

  /// A model may make NaNs and mask them in each step. Those must not hide a real fault.
  GPULOG_INLINE void excuse() {
    launch_.marks[pass_.first_bad].is_harmless = true;
    store(&launch_.board->verdict.is_bad_now, 0);
    if (state_.episode.was_told && may_write(Level::kInfo)) {
      LineBuilder line{launch_.memory->line, 2};
      line.add_text(launch_.places[pass_.first_bad].name);
      line.write(launch_.handle, launch_.board->harmless);
    }
    state_.episode = {};
  }

  GPULOG_INLINE void end_pass() {
    const Tally tally = state_.tally;
    TripwireState::Episode& episode = state_.episode;
    // The first goes before any figures, so that its series are there however many those are.
    if (!state_.has_tallied || pass_.has_fault || tally.overflows != 0 || (pass_.slots != 0 && tally.minus_inf != 0)) {
      if (!is_closed())
        write_record<Writers::kLane>(launch_.handle, launch_.board->tally,
                                     fields(tally.nan, tally.inf, tally.minus_inf, tally.overflows));
      state_.has_tallied = true;
      state_.tally = {};
    }
    if (pass_.has_fault && pass_.has_good_end && !pass_.has_bad_end && state_.suspect.part != Part::kParameter)
      excuse();
    if (episode.is_on && !pass_.has_fault && tally.overflows == 0 && (!episode.is_backward || pass_.gradients != 0)) {
      store(&launch_.board->verdict.is_bad_now, 0);
      if (episode.was_told && may_write(Level::kInfo))
        write_record<Writers::kLane>(launch_.handle, launch_.board->recovery, fields(episode.passes));
      episode = {};
    }
    Schedule& schedule = state_.schedule;
    if (pass_.gradients != 0) schedule.owes_gradients = schedule.measures_gradients && tally.overflows != 0;
    publish_figures(tally.overflows == 0);
    schedule.is_open = false;
    state_.earlier_gradients += pass_.gradients;
    pass_ = {};
  }

  GPULOG_INLINE void publish_figures(bool with_gradients) {
    const bool is_wanted = pass_.slots != 0 && !is_closed();
    GPULOG_NO_UNROLL
    for (u32 i = 0; i < pass_.slots; ++i) {
      const u16 index = launch_.slots[i].next;
      Slot& slot = launch_.slots[index];
      slot.is_used = false;
      if (is_wanted && (with_gradients || !slot.is_gradient))
        write_figures(launch_.handle, launch_.sites[index], slot.sum);
    }
    const u64 now = clock_ns();
    state_.paid_until_ns = larger(state_.paid_until_ns, now) + pass_.slots * kNsPerRecord;
    state_.schedule.is_over_budget = launch_.limits_lines && state_.paid_until_ns > now + kBurstNs;
  }

  const TripwireLaunch& launch_;
  TripwireState& state_;
  TripwireState::Pass& pass_;
  u64 step_;
};

}  // namespace gpulog::detail
