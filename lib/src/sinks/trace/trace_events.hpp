// The text of a trace's file.
#pragma once

#include <span>

#include "reader/decode/buffer.hpp"
#include "sinks/trace/trace.hpp"

namespace gpulog {

/// The format has processes and threads. A multiprocessor becomes a process, and a track a thread; or several, if some
/// of its slices overlap without nesting.
class TraceEvents {
 public:
  static constexpr std::string_view kStart = R"({"displayTimeUnit":"ns","otherData":{)";
  static constexpr std::size_t kMostLanes = 256;

  TraceEvents(const Trace& trace, std::vector<Track> tracks);

  [[nodiscard]] std::size_t parts() const { return parts_.size() + 2; }
  /// Several threads may call it at once.
  void append(Buffer& out, std::size_t part) const;

  struct Counts {
    u64 slices = 0;
    u64 overwritten = 0;
    u64 crowded_out = 0;  ///< Slices that would have needed more than kMostLanes.
    u64 paused_ns = 0;
  };
  [[nodiscard]] const Counts& counts() const { return counts_; }

 private:
  struct Event {
    i64 start_ns;  ///< Unix time.
    i64 end_ns;
    Track::Entry entry;
  };
  struct Row {
    Track::Key key;
    std::vector<std::vector<Event>> lanes;
    u32 process = 0;
    u32 first_thread = 0;
  };
  struct Part {
    u32 process;
    u32 thread;
    std::span<const Event> events;
  };

  [[nodiscard]] std::vector<Event> events_of(const Track& track) const;
  static std::vector<std::vector<Event>> into_lanes(const std::vector<Event>& events);
  void append_names(Buffer& out) const;

  const Trace* trace_;
  std::vector<Row> rows_;
  std::vector<Part> parts_;
  Counts counts_;
  i64 start_ns_ = 0;
};

}  // namespace gpulog
