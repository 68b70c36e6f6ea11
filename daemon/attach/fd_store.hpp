// File descriptors that outlive this run of the daemon: in systemd's store across a restart or a crash, and through
// exec when the daemon starts itself again.
#pragma once

#include <map>
#include <string>

#include "os/fd.hpp"

namespace gpulog {

class FdStore {
 public:
  /// Takes what systemd, or the run before, passed in.
  FdStore();

  /// Removes and returns the inherited fds whose names start with `prefix`.
  std::map<std::string, Fd> take(std::string_view prefix);

  /// An inherited listening socket of this family and type, which socket activation may have named anything.
  Fd take_listener(bool unix_family, int type);

  /// All names pass in one environment variable, and Linux refuses to start a program with one of 128 KiB.
  static constexpr std::size_t kMostNameBytes = 120 << 10;

  /// `fd` is borrowed until `forget`. Only with `across_restarts` does systemd get it too.
  /// Returns false if there is no room for the name.
  bool keep(const std::string& name, int fd, bool across_restarts);
  void forget(const std::string& name);

  /// Closes what nobody has taken, such as the connections of another release, whose jobs then connect again.
  void forget_the_rest();

  /// Replaces the process with a new run of the same program that inherits the kept fds. Throws if it cannot.
  [[noreturn]] void exec_self(char** arguments) const;

 private:
  std::multimap<std::string, Fd> inherited_;
  std::map<std::string, int> kept_;
  std::size_t name_bytes_ = 0;
  bool has_been_full_ = false;
};

}  // namespace gpulog
