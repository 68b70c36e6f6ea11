#include "cli/programs.hpp"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

namespace gpulog {
namespace {

std::vector<char*> as_argv(std::vector<std::string>& arguments) {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::string installed_file(std::initializer_list<const char*> candidates) {
  const std::filesystem::path directory = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const char* candidate : candidates) {
    if (std::filesystem::exists(directory / candidate)) return (directory / candidate).lexically_normal();
  }
  throw std::runtime_error{fmt::format("{} is missing from this installation",
                                       (directory / *candidates.begin()).lexically_normal().string())};
}

pid_t Spawn::start() const {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [ours, theirs] : fds) posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (signal_mask != nullptr) posix_spawnattr_setsigmask(&attributes, signal_mask);
  posix_spawnattr_setflags(&attributes, static_cast<short>((own_process_group ? POSIX_SPAWN_SETPGROUP : 0) |
                                                           (signal_mask != nullptr ? POSIX_SPAWN_SETSIGMASK : 0)));
  std::vector<std::string> copy = arguments;
  pid_t child = 0;
  const int error = posix_spawnp(&child, copy.front().c_str(), &actions, &attributes, as_argv(copy).data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error{error, std::generic_category(), fmt::format("cannot run \"{}\"", arguments.front())};
  return child;
}

void Spawn::replace_this_process() const {
  std::vector<std::string> copy = arguments;
  execv(copy.front().c_str(), as_argv(copy).data());
  throw std::system_error{errno, std::generic_category(), fmt::format("cannot run \"{}\"", arguments.front())};
}

int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace gpulog
