// A trace while it is gathered, and its slices sorted onto tracks.
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <optional>

#include "reader/decode/clock.hpp"
#include "sinks/trace/piece.hpp"

namespace gpulog {

/// Turns one ring's clock into Unix time, keeping the order of its readings.
class TraceClock {
 public:
  /// A measured offset. It replaces any guess.
  void add_point(u64 clock_ns, u64 offset_ns);
  void guess(u64 offset_ns) { guess_ns_ = offset_ns; }

  [[nodiscard]] i64 to_unix(u64 clock_ns) const;

 private:
  std::map<u64, u64> points_;
  u64 guess_ns_ = 0;
};

/// The slices of one row of the picture, in the order of their arrival.
struct Track {
  struct Key {
    u64 session;
    u32 group;  ///< kWholeJob, kHostThreads, or kFirstMultiprocessor and up.
    SliceKind kind;
    u64 number;  ///< A warp's place, a thread, a ring, or a GPU above a stream.

    auto operator<=>(const Key&) const = default;
  };
  enum Group : u8 { kWholeJob, kHostThreads, kFirstMultiprocessor };

  struct Entry {
    const Slice* slice;
    const Piece* piece;

    [[nodiscard]] const std::string& name() const { return piece->texts[slice->name]; }
  };

  Key key;
  std::vector<Entry> entries;
};

/// Any thread may add to it. The rest is for when they have finished.
class Trace {
 public:
  /// Of the file before compression. The oldest pieces give way.
  static constexpr u64 kMaxFileBytes = 2'000'000'000;

  explicit Trace(u64 max_file_bytes = kMaxFileBytes) : max_file_bytes_{max_file_bytes} {}

  /// Takes the whole pieces at the start of `bytes`, and returns their size. Throws if they are malformed.
  std::size_t add(std::string_view bytes);

  /// Call it before the last marks are asked for. The pause in which they are fetched is then not taken for a hole.
  void note_end();

  struct Job {
    std::string title;
    std::string gpu;
    std::array<TraceClock, 2> clocks;  ///< Of the host and of the GPU.
    std::array<u32, 2> wait_lists{};   ///< Likewise the number of the newest.
  };
  [[nodiscard]] const Job& job(u64 session) const { return jobs_.at(session); }

  /// In the order of their keys.
  [[nodiscard]] std::vector<Track> tracks() const;

  [[nodiscard]] u64 skipped() const { return skipped_; }  ///< Because the daemon could not pass them on in time.
  [[nodiscard]] u64 evicted() const { return evicted_; }
  /// Empty until the last piece has come from a daemon.
  [[nodiscard]] std::optional<u32> unanswered() const { return unanswered_; }

 private:
  void keep(Piece piece);

  u64 max_file_bytes_;
  i64 start_ns_ = unix_time_ns();
  i64 end_ns_ = std::numeric_limits<i64>::max();
  std::mutex mutex_;
  std::deque<Piece> pieces_;
  std::map<u64, Job> jobs_;
  u64 file_bytes_ = 0;
  u64 skipped_ = 0;
  u64 evicted_ = 0;
  std::optional<u32> unanswered_;
};

}  // namespace gpulog
