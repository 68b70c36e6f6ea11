// The socket between `gpulog run` and its private daemon. If the tool dies, the daemon takes that for kEnd.
#pragma once

#include <sys/socket.h>

#include <optional>

namespace gpulog {

/// What `gpulog run` prints besides messages and its verdict.
struct Shown {
  bool all_records = false;
  bool details = false;
  bool kernels = false;
};

/// The tool's requests only ever rise. The daemon's verdict is all that follows its kReady.
enum class Lifeline : char {
  kReady,   ///< From the daemon.
  kLinger,  ///< The command has ended and left processes behind, which may yet open sessions.
  kEnd,     ///< Stop once no session is open.
  kStop,    ///< Stop now, and leave open sessions to their own readers.
};

inline void send_on_lifeline(int socket, Lifeline message) { send(socket, &message, 1, MSG_NOSIGNAL); }

/// Nothing at the connection's end, or if there is no message and it must not `wait`.
inline std::optional<Lifeline> receive_on_lifeline(int socket, bool wait) {
  Lifeline message{};
  return recv(socket, &message, 1, wait ? 0 : MSG_DONTWAIT) == 1 ? std::optional{message} : std::nullopt;
}

}  // namespace gpulog
