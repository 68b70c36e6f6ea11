// Decides when the writers of a full ring stop waiting for its reader.
#pragma once

#include <mutex>

#include "reader/sources/segment_view.hpp"

namespace gpulog {

enum class OnFullRing : u8 { kPatient, kWait, kDrop };

/// It only loads and stores host memory, so it works while every CUDA call blocks behind the waiting kernel.
class Patience {
 public:
  /// Rounds are a quarter of a second apart. Counting them, and not time, leaves out a pause of the whole job.
  static constexpr u32 kRoundsToGiveUp = 12;

  Patience(SegmentView segment, OnFullRing on_full);

  /// Gives up once writers have waited for kRoundsToGiveUp with no sign of the reader's life, until the next sign.
  void judge();

  /// Adds the time for which writers have waited to the segment's total. Returns that total.
  u64 count_waiting();

  /// From now on no writer waits.
  void end();

 private:
  void set(u64 patience) const {
    if (load_shared(&segment_.header().progress.patience) != patience) segment_.set_patience(patience);
  }

  SegmentView segment_;
  std::mutex mutex_;
  OnFullRing on_full_;
  u64 sign_ = 0;       ///< The reader's cursor plus its heartbeat, in the last round.
  u64 waited_ns_ = 0;  ///< The total, likewise.
  u32 stuck_rounds_ = 0;
  u32 idle_rounds_ = 0;
};

}  // namespace gpulog
