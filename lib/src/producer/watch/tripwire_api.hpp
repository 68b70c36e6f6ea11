// The tripwire finds where a model's numbers first went wrong. This is libgpulog's side of gpulog.torch, and no public
// interface: the two are built together.
#pragma once

#include "gpulog/abi/base.hpp"
#ifndef __CUDACC__
#include "gpulog/gpulog.h"
#endif

namespace gpulog::tripwire {

inline constexpr u32 kNoPlace = ~0U;
inline constexpr u32 kMostProbes = 28;  ///< As many as fit the 4 KiB of a kernel's parameters.
inline constexpr u32 kMostNameBytes = 200;
inline constexpr u32 kMagnitudes = 3;

enum class Part : u8 {
  kOutput,
  kInput,  ///< Read only to tell whether a bad output was the module's own doing.
  kLoss,
  kGradient,    ///< Of a parameter.
  kPassedBack,  ///< The gradient of a module's input. Its inputs are the gradients of the module's outputs.
  kWeight,      ///< Read for its figures alone.
  kParameter,   ///< Checked on request, between passes.
};

enum class Group : u8 { kActivation, kEval, kGradient, kWeight, kNone };

/// A pass runs from its first check to the end of a backward pass, of a call with no gradient, or of the step.
enum Flags : u8 {
  kEndsPass = 1,
  kIsEval = 2,
  kIsShared = 4,  ///< Its gradients have been combined with those of other ranks.
};

struct Magnitude {
  u32 place;
  double value;
};

struct Finding {
  u64 step;
  u64 sequence;  ///< Orders the findings of several devices.
  u32 module;    ///< The smallest that is known to contain the cause.
  u32 tensor;    ///< Where the value was seen.
  Part part;
  bool is_nan;
  u8 magnitudes;
  Magnitude before[kMagnitudes];  ///< The latest first.
};

/// What the host can read at any time. Steps are abi::kNoStep where there is none.
struct Verdict {
  u64 last_step;
  u64 is_bad_now;
  u64 has_finding;
  Finding first;
};

/// A module or a parameter. The root is the first, and what a module contains follows it up to `end`.
struct Place {
  const char* name;
  u32 parent;
  u32 end;
  u32 summed_in;  ///< The place under whose name its figures go, or kNoPlace.
};

#ifndef __CUDACC__
/// The other probes of the same check that went into one.
struct Inputs {
  u32 bits;
  u8 first;
};

struct Probe {
  gpulog_tensor tensor;
  u32 place;
  Inputs inputs;
  Part part;
  Group group;
  bool is_lazy;        ///< Read only when figures are due, or once another probe of its check is bad.
  bool is_occasional;  ///< Some passes leave it out.
};

struct Check {
  const Probe* probes;
  u32 count;
  u32 flags;
  u64 step;            ///< As far as the host knows.
  const float* scale;  ///< A loss scaler's, where the tensors are; or null.
  CUstream_st* stream;
};

struct Options {
  const Place* places;
  u32 count;
  u32 every;          ///< Steps from one set of figures to the next. Zero for none.
  bool limits_lines;  ///< Whether a job with short steps skips some sets.
  bool on_host;
};

class Tripwire;
#endif

}  // namespace gpulog::tripwire

#ifndef __CUDACC__
extern "C" {
/// Null if nothing will be logged.
GPULOG_API gpulog::tripwire::Tripwire* gpulog_tripwire_open(gpulog_session* session,
                                                            const gpulog::tripwire::Options* options);
/// Checks that are queued or captured go on working.
GPULOG_API void gpulog_tripwire_close(gpulog::tripwire::Tripwire* tripwire);
/// From now on they write nothing.
GPULOG_API void gpulog_tripwire_silence(gpulog::tripwire::Tripwire* tripwire);
GPULOG_API void gpulog_tripwire_check(gpulog::tripwire::Tripwire* tripwire, const gpulog::tripwire::Check* check);
/// Whether a check with these flags would take figures of outputs, were it not captured.
GPULOG_API bool gpulog_tripwire_measures(gpulog::tripwire::Tripwire* tripwire, gpulog::u32 flags, gpulog::u64 step);
GPULOG_API void gpulog_tripwire_read(gpulog::tripwire::Tripwire* tripwire, gpulog::tripwire::Verdict* verdict);
}
#endif
