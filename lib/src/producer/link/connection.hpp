// A session's socket to the daemon, and what is known of why there is none.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "os/guarded_fd.hpp"
#include "producer/session/fork.hpp"
#include "reader/decode/clock.hpp"
#include "transport/protocol.hpp"

namespace gpulog {

/// Why no daemon reads.
struct Absence {
  enum class Cause : u8 {
    kNeverSeen,  ///< There has been no sign that this machine has one.
    kUnreachable,
    kSilent,
    kGone,
    kClosedByProgram,
    kRefusedRing,
    kRefusedSession,
  };
  Cause cause = Cause::kNeverSeen;
  std::string text = "no daemon is running";
};

/// Nothing here blocks. Its owner guards it.
class Connection {
 public:
  /// `sockets` are tried in order.
  explicit Connection(std::vector<std::string> sockets);

  /// Each hello from now on carries this.
  void set_life_sign(Fd sign);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Says hello with a new token, unless it is too soon to try again. Returns whether it is now connected.
  bool connect(Clock::time_point now);

  /// What the socket has no room for is sent later, in order. `fd` is copied.
  void send(const Message& message, int fd = -1);
  void send_backlog();

  /// The next message, which it has taken note of. At the connection's end it is `kClosed`, once.
  Received receive();

  /// The daemon has missed a deadline. Until it speaks again, nobody waits for it.
  void note_silence() { silent_ = true; }

  /// Returns true, having taken note, if the program has closed `fd`.
  bool note_if_closed(int fd);

  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  [[nodiscard]] bool is_worth_waiting_for() const { return is_open() && !silent_; }
  [[nodiscard]] bool has_backlog() const { return !backlog_.empty(); }
  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] u64 token() const { return token_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const std::optional<Message>& welcome() const { return welcome_; }
  [[nodiscard]] const Absence& absence() const { return absence_; }

 private:
  void close(std::string why);
  void note(const Message& message);

  std::vector<std::string> sockets_;
  GuardedFd socket_;
  GuardedFd life_sign_;
  std::string path_;
  u64 token_ = 0;
  std::optional<Message> welcome_;
  bool silent_ = false;
  Absence absence_;
  Clock::time_point next_attempt_;
  std::deque<std::pair<Message, GuardedFd>> backlog_;
  std::optional<ChildCleanup> in_child_;
};

}  // namespace gpulog
