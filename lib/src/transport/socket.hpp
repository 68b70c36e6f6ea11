// Where the daemon's sockets are, and how to reach them safely.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string>
#include <vector>

#include "os/fd.hpp"

namespace gpulog {

inline constexpr const char* kSystemSocket = "/run/gpulog/gpulog.sock";
inline constexpr const char* kSystemControlSocket = "/run/gpulog-control/gpulog.sock";

/// The value of an environment variable, or the empty string.
std::string environment(const char* name);

/// The socket of a daemon that this user runs, in a directory that only they should own.
std::string user_socket();

/// The socket for `status`, `tail` and `level` that belongs to a producers' socket.
std::string control_socket_of(const std::string& socket);

/// An empty file that a daemon leaves in place of its socket when it stops.
inline std::string stop_note_of(const std::string& socket) { return socket + ".stopped"; }

/// GPULOG_SOCKET if it is set; otherwise the user's own socket, and then the system's.
std::vector<std::string> socket_candidates();

/// Throws if the path is too long for a socket.
sockaddr_un address_of(const std::string& path);

ucred peer_of(int socket);

/// Connects a non-blocking socket of the given type, or throws the reason.
/// At the user's default path, which may lie in /tmp, it accepts only a listener of the same user or of root.
Fd connect_to(const std::string& path, int type);

/// Connects to the control socket of the first daemon that takes it, and sets `socket` to that daemon's other one.
/// Throws the reasons.
Fd connect_to_control(std::string& socket);

}  // namespace gpulog
