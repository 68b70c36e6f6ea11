// Fetches the marks of one ring's tracks; gpulog/abi/tracks.hpp has the layout.
#pragma once

#include <functional>
#include <optional>

#include "producer/rings/event_ring.hpp"

namespace gpulog {

class TrackReader {
 public:
  /// Is given a mark's site, by its id in the ring. It is kSiteWithoutRoom for a gap. Marks that it does not take, by
  /// returning false or by throwing, become a gap.
  using Visit = std::function<bool(u32 site, const abi::Mark&)>;

  /// It reads the tracks that the ring has now, if any.
  explicit TrackReader(std::shared_ptr<EventRing> ring);

  /// Notes how far each track has come. Returns whether any has moved since the last look.
  bool look();

  /// How many looks in a row have found that none has.
  [[nodiscard]] u32 quiet_looks() const { return quiet_looks_; }

  /// Passes over what has been written until the last look.
  void skip();

  /// Goes back to the first mark.
  void rewind();

  /// How many marks `read` would give, at most.
  [[nodiscard]] u64 unread(u32 least_slots) const;

  /// Gives the marks until the last look, of each track that has at least so many slots unread.
  void read(u32 least_slots, const Visit& visit);

  [[nodiscard]] EventRing& ring() const { return *ring_; }

 private:
  struct Context {
    abi::TrackSlot times;
    abi::TrackSlot place;
  };
  struct Cursor {
    u32 slots = 0;
    u64 marks = 0;  ///< That have been given, or counted in a gap.
    bool owes_gap = false;
    std::optional<Context> context;
    u32 thread = 0;  ///< Of the last mark.
  };

  [[nodiscard]] u32 unread_slots(u32 track) const;
  [[nodiscard]] std::vector<abi::TrackSlot> fetch(u32 track, u32 first, u32 end) const;
  void read_track(u32 track, const Visit& visit);

  std::shared_ptr<EventRing> ring_;
  abi::Tracks tracks_;
  std::vector<abi::TrackHead> heads_;
  std::vector<Cursor> cursors_;
  u32 quiet_looks_ = 0;
};

}  // namespace gpulog
