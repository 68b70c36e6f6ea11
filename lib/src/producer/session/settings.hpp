// What the program's options and its environment ask of a session.
#pragma once

#include <optional>

#include "gpulog/abi/control.hpp"
#include "gpulog/gpulog.h"
#include "producer/rings/patience.hpp"
#include "reader/decode/ring.hpp"

namespace gpulog {

struct Settings {
  bool disabled = false;
  bool host_only = false;
  bool collect = false;
  bool separate = false;
  bool traces_always = false;
  std::optional<int> gpu;
  Level level = Level::kInfo;
  OnFullRing on_full = OnFullRing::kPatient;
  u32 gpu_slots = 1U << 18;
  u32 host_slots = 1U << 16;
  u32 line_every = 0;  ///< If set, overrides each StepLayout's.
  Labels labels;

  static bool is_disabled();

  /// Throws std::invalid_argument for a bad argument. A bad variable gets a notice and is ignored.
  static Settings read(const char* app, const gpulog_session_options& options);
};

}  // namespace gpulog
