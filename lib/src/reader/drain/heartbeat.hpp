// Tells the writers of a full ring that its reader is alive and owes them work.
#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <memory>
#include <mutex>

#include "reader/sources/segment_view.hpp"

namespace gpulog {

/// On a crowded machine a thread that decodes can go for seconds without finishing a batch. A beat takes next to no CPU
/// time, and no lock that such a thread holds over its work, so a thread that only beats is still on time.
class Heartbeat : public std::enable_shared_from_this<Heartbeat> {
 public:
  static constexpr std::chrono::milliseconds kEvery{240};
  /// Half a minute. A reader that is stuck for good must not hold writers up for good.
  static constexpr u32 kMostUnattendedBeats = 125;

  /// A reader's responsibility for one ring. It may begin before the ring has a feed, and last through several.
  class Duty {
   public:
    Duty(std::shared_ptr<Heartbeat> heartbeat, SegmentView segment);
    Duty(const Duty&) = delete;
    Duty& operator=(const Duty&) = delete;
    ~Duty();

    /// The reader has looked at the ring, or at the lines that hold it back.
    void attend() { unattended_beats_.store(0, std::memory_order_relaxed); }

    /// It has found nothing that it could do. Skipping the next beat lets writers behind an unfinished record give up.
    void note_caught_up() {
      attend();
      is_caught_up_.store(true, std::memory_order_relaxed);
    }

   private:
    friend class Heartbeat;
    std::atomic<u32> unattended_beats_{0};
    std::atomic<bool> is_caught_up_{false};
    std::shared_ptr<Heartbeat> heartbeat_;
    SegmentView segment_;
    std::list<Duty*>::iterator place_;
  };

  /// The ring gets beats while the result lives.
  std::shared_ptr<Duty> take_on(SegmentView segment) {
    return std::make_shared<Duty>(shared_from_this(), std::move(segment));
  }

  /// Call every kEvery.
  void beat();

 private:
  std::mutex mutex_;
  std::list<Duty*> duties_;
};

}  // namespace gpulog
