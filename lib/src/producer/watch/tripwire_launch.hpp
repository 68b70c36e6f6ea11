// One check of a tripwire, and the memory that lasts from one to the next.
#pragma once

#include "schedule.hpp"
#include "statistics.hpp"
#include "tripwire_api.hpp"

namespace gpulog::detail {

using tripwire::Finding;
using tripwire::kNoPlace;
using tripwire::Part;

inline constexpr u16 kNoSlot = 0xffff;

struct Probe {
  Tensor tensor;
  u32 place;
  u32 inputs;
  u16 slot;  ///< Where its figures add up.
  Part part;
  bool is_lazy;
  bool is_occasional;
  u8 first_input;

  [[nodiscard]] GPULOG_INLINE bool is_measured(const Schedule& schedule) const {
    return slot != kNoSlot && (part == Part::kOutput ? schedule.measures_outputs : schedule.measures_gradients);
  }
};

/// How many tensors had each.
struct Tally {
  u32 nan;
  u32 inf;
  u32 minus_inf;
  u32 overflows;  ///< Gradients that a loss scaler will skip.
};

/// It starts as zeros.
struct TripwireState {
  struct Pass {
    u32 outputs;    ///< So far, of those that every pass has.
    u32 masked;     ///< One more than the last place whose output had -Inf.
    u32 first_bad;  ///< The place of the probe that made the fault.
    u32 gradients;
    u32 slots;
    u8 magnitudes;
    bool has_fault;
    bool has_bad_gradient;
    bool has_suspect;
    bool is_pending;    ///< The fault was seen in an input, and the inputs of the modules around it are yet to come.
    bool is_from_afar;  ///< That input need not have come from the last good output, so it may have been made anywhere.
    bool is_excusing;   ///< Bad outputs follow one that has proved harmless.
    bool has_good_end;  ///< The model's output, or the loss.
    bool has_bad_end;
    tripwire::Magnitude latest[tripwire::kMagnitudes];
  };
  /// The passes from a fault to the next in which all is finite.
  struct Episode {
    u64 passes;
    u32 module;
    u32 position;  ///< Among the outputs of its pass.
    bool is_on;
    bool is_backward;
    bool was_told;
  };

  Schedule schedule;
  Pass pass;
  Episode episode;
  Tally tally;
  /// One that is pending; or the module that first passed a bad gradient back, which counts if a parameter's is bad.
  Finding suspect;
  u64 earlier_gradients;
  u64 step;
  u64 paid_until_ns;  ///< When the figures so far will have been earned.
  bool has_tallied;
  bool has_finding;
};

/// What is kept for each place.
struct Mark {
  u64 order;  ///< Numbers the gradients of all passes from one.
  Extremes extremes;
  u32 faults;
  u32 mixed_child;
  u8 mixed_children;
  u8 has;
  bool is_harmless;  ///< A bad value in its output has come to nothing.
};

/// The figures of one name, until the end of the pass.
struct Slot {
  Partial sum;
  u16 next;  ///< In the nth slot, the one that this pass has used nth.
  bool is_used;
  bool is_gradient;
};

/// In host memory.
struct TripwireBoard {
  tripwire::Verdict verdict;
  u64 is_closed;
  SiteRef findings[tripwire::kMagnitudes + 1];  ///< By the number of magnitudes.
  SiteRef recovery;
  SiteRef harmless;
  SiteRef tally;
};

/// In the device's.
struct TripwireMemory {
  u32 lock;
  TripwireState state;
  char line[2 * abi::kMaxEventBytes];
};

struct TripwireLaunch {
  abi::Handle handle;
  TripwireMemory* memory;
  Mark* marks;
  Slot* slots;
  TripwireBoard* board;
  const tripwire::Place* places;
  const FigureSites* sites;  ///< By slot.
  WatchSpace* space;
  const float* scale;
  u64 sequence;
  u32 every;
  u32 flags;
  u32 count;
  bool limits_lines;
  Probe probes[kMostProbes];

  GPULOG_INLINE void open(Schedule& schedule, u64 step) const {
    schedule.open((flags & tripwire::kIsEval) != 0, step, every);
  }
  [[nodiscard]] GPULOG_INLINE float scale_of(const Probe& probe) const {
    return scale != nullptr && probe.part == Part::kGradient ? *scale : 1;
  }
};
static_assert(sizeof(TripwireLaunch) <= 4096);

/// What has been read of each probe.
struct Readings {
  Extremes extremes[kMostProbes];
  Partial figures[kMostProbes];
  bool is_read[kMostProbes];
  bool is_measured[kMostProbes];
};

}  // namespace gpulog::detail
