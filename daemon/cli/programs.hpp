// Finding and starting the programs that come with the tool.
#pragma once

#include <spawn.h>

#include <filesystem>
#include <string>
#include <vector>

namespace gpulog {

/// A file that is installed with the tool, by its path from the tool's directory. Throws if it is not there.
std::string installed_file(std::initializer_list<const char*> candidates);

struct Spawn {
  std::vector<std::string> arguments;
  std::vector<std::pair<int, int>> fds = {};  ///< Ours, and the number that it gets.
  bool own_process_group = false;
  const sigset_t* signal_mask = nullptr;

  /// Searches PATH. Throws std::system_error.
  [[nodiscard]] pid_t start() const;

  [[noreturn]] void replace_this_process() const;
};

/// The wait status.
int wait_for(pid_t child);

}  // namespace gpulog
