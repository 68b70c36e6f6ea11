#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>

#include "os/above_stdio.hpp"
#include "os/guarded_fd.hpp"
#include "producer/session/fork.hpp"

namespace gpulog {

/// Ends another thread's poll. It is a pair of sockets, because one eventfd cannot be told from another.
class Waker {
 public:
  Waker() {
    const auto held = hold_forks();
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()), "create a pair of sockets");
    sender_ = GuardedFd{above_stdio(Fd{ends[0]})};
    receiver_ = GuardedFd{above_stdio(Fd{ends[1]})};
    in_child_.emplace([this] { close(sender_.get()), close(receiver_.get()); });
  }

  void wake() const { send(sender_.get(), "", 1, MSG_NOSIGNAL); }

  /// What to poll; -1 if the program has closed it.
  [[nodiscard]] int fd() const { return sender_.get() < 0 ? -1 : receiver_.get(); }

  void clear() const {
    for (char ignored = 0; recv(receiver_.get(), &ignored, 1, 0) > 0;) {
    }
  }

 private:
  GuardedFd sender_;
  GuardedFd receiver_;
  std::optional<ChildCleanup> in_child_;
};

}  // namespace gpulog
