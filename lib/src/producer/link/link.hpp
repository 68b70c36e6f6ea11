// Finds a reader for each of a session's segments: a daemon if there is one that can map it, and otherwise the library.
#pragma once

#include <condition_variable>
#include <map>

#include "producer/link/connection.hpp"
#include "producer/link/custody.hpp"
#include "producer/link/local_reader.hpp"
#include "producer/link/waker.hpp"
#include "producer/session/dismissal.hpp"
#include "transport/life_sign.hpp"

namespace gpulog {

/// Makes no CUDA call, and has a thread of its own, so a hung GPU does not stop it.
class Link {
 public:
  /// With a `collector`, it never looks for a daemon. `obey` gets the daemon's orders on the link's thread, and must
  /// not wait.
  Link(Collector* collector, std::function<void(const Message&)> obey);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  /// Prints a summary of the measurements that the library read itself.
  ~Link();

  [[nodiscard]] bool daemon_takes_cuda_ipc();

  /// Waits up to a second for the daemon to map the segment. If it does not, the library reads it; or, with
  /// `daemon_only`, the segment is forgotten and the result is false.
  bool add(const std::shared_ptr<Segment>& segment, bool daemon_only);

  [[nodiscard]] bool has_daemon();
  void tell(const Message& message);

  /// Says where the records go, if that is news or the user is watching.
  void announce();

  /// Waits until all that the segments hold is delivered, for as long as their reader makes progress.
  bool flush();

  /// The durations that the daemon has read, and any that the library did.
  std::string kernel_report();

  /// Closes the segments, and forgets them once they are delivered or safely with the daemon.
  void remove(const std::vector<std::shared_ptr<Segment>>& segments);

 private:
  struct Entry {
    std::shared_ptr<Segment> segment;
    Custody custody;
    Clock::time_point since;     ///< When it came into that custody.
    std::shared_ptr<Feed> feed;  ///< The library's.
    std::unique_ptr<ClosedOnDismissal> on_dismissal;
  };
  using Lock = std::unique_lock<std::mutex>;

  void run();
  void attend();
  void wake() const;
  void receive();
  void handle(const Received& received);
  void offer(u64 id, const Entry& entry);
  void send(const Message& message, int fd = -1);
  void advance(u64 id, Entry& entry, CustodyEvent event);
  void grant(u64 id, const Entry& entry);
  void read_here(u64 id, Entry& entry);
  void tell_of_reading_here();
  [[nodiscard]] bool is_overdue(const Entry& entry) const;
  void rescue_overdue();
  bool await_delivery(Lock& lock, const std::vector<u64>& ids, Clock::duration daemon_patience);

  Collector* collector_;
  std::function<void(const Message&)> obey_;
  const RescueFile::Options rescue_file_ = RescueFile::Options::from_environment();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<u64, Entry> entries_;
  u64 last_id_ = 0;
  Connection daemon_;
  std::optional<Waker> waker_;
  std::optional<LifeSign> life_sign_;
  bool stopping_ = false;
  bool has_granted_ = false;
  std::optional<std::string> report_;
  /// What the user was last told of where records go.
  enum class Told : u8 { kTooEarly, kNothing, kHere, kOfFailure } told_ = Told::kTooEarly;
  std::unique_ptr<LocalReader> local_;
  std::thread thread_;
};

}  // namespace gpulog
