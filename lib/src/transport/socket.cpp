#include "transport/socket.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <stdexcept>

#include "os/above_stdio.hpp"

namespace gpulog {

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value == nullptr ? "" : value;
}

std::string user_socket() {
  const std::string runtime = environment("XDG_RUNTIME_DIR");
  // Batch systems hand on the variable without creating the directory.
  if (!runtime.empty() && access(runtime.c_str(), W_OK) == 0) return runtime + "/gpulog/gpulog.sock";
  return fmt::format("/tmp/gpulog-{}/gpulog.sock", geteuid());
}

std::string control_socket_of(const std::string& socket) {
  return socket == kSystemSocket ? kSystemControlSocket : socket + ".control";
}

std::vector<std::string> socket_candidates() {
  std::string chosen = environment("GPULOG_SOCKET");
  if (!chosen.empty()) return {std::move(chosen)};
  return {user_socket(), kSystemSocket};
}

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    throw std::runtime_error{fmt::format("the socket path \"{}\" has {} bytes, expected 1 to {}", path, path.size(),
                                         sizeof address.sun_path - 1)};
  }
  path.copy(address.sun_path, path.size());
  return address;
}

ucred peer_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "identify the peer");
  return peer;
}

Fd connect_to(const std::string& path, int type) {
  const sockaddr_un address = address_of(path);
  const std::string action = "connect to " + path;
  Fd fd = above_stdio(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  checked(connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), action.c_str());
  const uid_t listener = peer_of(fd.get()).uid;
  if (path.starts_with(user_socket()) && listener != geteuid() && listener != 0) {
    throw std::runtime_error{fmt::format("will not {}: it belongs to uid {}, not to you", action, listener)};
  }
  return fd;
}

Fd connect_to_control(std::string& socket) {
  std::vector<std::string> failures;
  const std::string chosen = environment("GPULOG_CONTROL_SOCKET");
  for (const std::string& candidate : socket_candidates()) {
    try {
      socket = candidate;
      return connect_to(chosen.empty() ? control_socket_of(candidate) : chosen, SOCK_STREAM);
    } catch (const std::runtime_error& error) {
      failures.emplace_back(error.what());
    }
  }
  throw std::runtime_error{
      fmt::format("no daemon answers ({}); start gpulogd, or set GPULOG_SOCKET or GPULOG_CONTROL_SOCKET",
                  fmt::join(failures, "; "))};
}

}  // namespace gpulog
