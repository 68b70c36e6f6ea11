#pragma once

#include <sys/stat.h>

#include "os/fd.hpp"

namespace gpulog {

/// A descriptor that is kept in someone else's process. The program may close it, as with closefrom(3), and get its
/// number again for a file of its own. So this knows its file, and lets go of a number that leads to another.
class GuardedFd {
 public:
  GuardedFd() = default;
  /// It is empty if `fd` is, or cannot be examined.
  explicit GuardedFd(Fd fd) noexcept {
    struct stat file{};
    if (!fd || fstat(fd.get(), &file) != 0) return;
    held_ = {fd.release(), file.st_dev, file.st_ino};
  }
  GuardedFd(GuardedFd&& other) noexcept : held_{std::exchange(other.held_, {})} {}
  GuardedFd& operator=(GuardedFd other) noexcept {
    std::swap(held_, other.held_);
    return *this;
  }
  ~GuardedFd() { const Fd closing{get()}; }

  /// -1 if it is empty or the program has closed it. This takes a system call.
  [[nodiscard]] int get() const noexcept {
    struct stat file{};
    const bool is_ours =
        held_.fd >= 0 && fstat(held_.fd, &file) == 0 && file.st_dev == held_.device && file.st_ino == held_.inode;
    return is_ours ? held_.fd : -1;
  }

  /// Whether it was given a descriptor, even one that has been closed since.
  explicit operator bool() const noexcept { return held_.fd >= 0; }

 private:
  struct Held {
    int fd = -1;
    dev_t device = 0;
    ino_t inode = 0;
  };
  Held held_;
};

}  // namespace gpulog
