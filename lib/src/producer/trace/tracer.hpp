// Turns a session's regions on while anyone takes a trace of it, and sends their marks on their way.
#pragma once

#include "producer/session/control_thread.hpp"
#include "producer/trace/local_traces.hpp"
#include "producer/trace/track_reader.hpp"

namespace gpulog {

/// Fetching marks takes a while, so it has a thread of its own once it is needed.
class Tracer {
 public:
  /// What it needs of its session. A thread that is blocked is left behind with these.
  struct Session {
    /// The host threads' first. The kernels' is left out while no kernel has a site.
    std::function<std::vector<std::shared_ptr<EventRing>>()> rings;
    std::function<void()> apply;                    ///< Gives the writers what `is_on` says.
    std::function<void(u64 request)> on_collected;  ///< For a request of the daemon's.
  };

  /// With `is_always_on`, regions leave marks even while nobody takes a trace.
  Tracer(Session session, bool is_always_on);

  [[nodiscard]] bool is_on() const { return state_->is_on; }

  // For the daemon's requests. They do not wait.
  void set_wanted_by_daemon(bool wanted);
  void request_collection(u64 request);

  /// Returns once the writers have followed what is now wanted.
  void settle();

  /// If a trace is being taken, returns once all marks and open waits are in the host threads' ring.
  void collect();

  /// Collects for the last time.
  void stop();

 private:
  struct State {
    Session session;
    bool is_always_on;
    std::shared_ptr<LocalTraces> local = LocalTraces::of_this_process();
    std::atomic<bool> is_wanted_by_daemon{false};
    std::atomic<bool> is_on{false};
    std::atomic<bool> must_collect{false};
    std::atomic<bool> is_closing{false};
    std::atomic<u64> daemons_request{0};
    std::atomic<u64> progress{0};

    // The thread's own.
    std::vector<TrackReader> readers;
    std::optional<abi::Mark> pause;  ///< Of the last round.
    u64 rounds = 0;
    u32 wait_lists = 0;
    std::array<bool, 2> has_sent_waits{};  ///< In the last list, of the host and of the GPU.
    std::atomic<u64> collected_for{0};
    bool was_wanted = false;
    bool has_failed_to_allocate = false;

    [[nodiscard]] bool is_wanted() const { return is_wanted_by_daemon || local->any(); }
    void run_round();
    bool add_readers();
    void send(TrackReader& reader, u32 least_slots, bool with_waits);
    void collect();
    void fetch_in_passing(TrackReader& reader);
  };

  /// Null if it is not needed yet, or any more.
  std::shared_ptr<ControlThread> thread();

  std::shared_ptr<State> state_;
  std::mutex mutex_;
  std::shared_ptr<ControlThread> thread_;
  bool has_stopped_ = false;
};

}  // namespace gpulog
