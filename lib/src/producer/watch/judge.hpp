// What a tripwire makes of its readings. One thread does it, on the GPU or on the host, wherever the tensors are.
#pragma once

#include "blame.hpp"
#include "finding_line.hpp"

namespace gpulog::detail {

/// Whether the probes that were left unread must be read now, to find the first bad one.
GPULOG_INLINE bool is_tripped_by(const Probe& probe, const Extremes& extremes, const TripwireState::Pass& pass) {
  return !pass.has_fault && is_bad(extremes, probe.part) &&
         (probe.part == Part::kOutput || (probe.part == Part::kPassedBack && !pass.has_suspect));
}

class Judge {
 public:
  GPULOG_INLINE Judge(const TripwireLaunch& launch, TripwireState& state, u64 step)
      : launch_{launch}, state_{state}, pass_{state.pass}, step_{step} {}

  GPULOG_INLINE void judge(const Readings& readings) {
    if (launch_.count != 0) {
      launch_.open(state_.schedule, step_);
      if (state_.step != step_) store(&launch_.board->verdict.last_step, state_.step = step_);
    }
    u32 first_bad = kMaxProbes;
    Finding finding;  // NOLINT(cppcoreguidelines-pro-type-member-init): set with `first_bad`.
    GPULOG_NO_UNROLL
    for (u32 index = 0; index < launch_.count; ++index) {
      const Probe& probe = launch_.probes[index];
      if (probe.part == Part::kInput) continue;
      if (readings.is_measured[index]) add_figures(probe, readings.figures[index]);
      if (probe.part == Part::kOutput && !probe.is_occasional && !pass_.has_fault) ++pass_.outputs;
      if (!readings.is_read[index] || !note(probe, readings.extremes[index])) continue;
      finding = blame_probe(launch_, readings, index, pass_);
      if (probe.part != Part::kPassedBack) {
        first_bad = index;
        pass_.has_fault = true;
      } else if (finding.part == Part::kPassedBack) {
        state_.suspect = finding;
        pass_.has_suspect = true;
      }
    }
    const bool ends = (launch_.flags & tripwire::kEndsPass) != 0 && state_.schedule.is_open;
    const bool is_backward_fault = ends && pass_.has_bad_gradient && !pass_.has_fault;
    if (is_backward_fault) finding = blame_gradients(launch_, state_);
    if (is_backward_fault || first_bad != kMaxProbes) report(finding);
    if (ends) end_pass();
  }

 private:
  /// A scaler that has fallen this far has halved its scale some thirty times in vain.
  static constexpr float kLeastScale = 0x1p-14F;
  /// By default a job gets 2,000 records of figures at once, and 25 a second from then on.
  static constexpr u64 kNsPerRecord = 40'000'000;
  static constexpr u64 kBurstNs = 2000 * kNsPerRecord;

  /// Returns whether the probe is to be blamed.
  GPULOG_INLINE bool note(const Probe& probe, const Extremes& extremes) {
    if (probe.part == Part::kWeight) return false;
    if (probe.part == Part::kPassedBack) return is_tripped_by(probe, extremes, pass_);
    if (probe.part == Part::kGradient) {
      launch_.marks[probe.place].order = state_.earlier_gradients + ++pass_.gradients;
      launch_.marks[probe.place].extremes = extremes;
    }
    if (!is_bad(extremes, probe.part)) {
      if (probe.part == Part::kOutput) note_good_output(probe.place, extremes);
      return false;
    }
    if (probe.part == Part::kGradient && !pass_.has_fault && launch_.scale != nullptr && *launch_.scale > kLeastScale) {
      ++state_.tally.overflows;
      return false;
    }
    ++(extremes.has_nan() ? state_.tally.nan : state_.tally.inf);
    pass_.has_bad_gradient = pass_.has_bad_gradient || probe.part == Part::kGradient;
    return probe.part != Part::kGradient && !pass_.has_fault;
  }

  GPULOG_INLINE void note_good_output(u32 place, const Extremes& extremes) {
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
    const bool follows = episode.is_on && (backward || pass_.outputs <= episode.position ||
                                           contains(launch_.places, finding.module, episode.module));
    episode = {episode.passes + 1, finding.module, pass_.outputs, true, backward, episode.was_told};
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
