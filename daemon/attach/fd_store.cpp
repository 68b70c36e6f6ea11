#include "attach/fd_store.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

namespace gpulog {

FdStore::FdStore() {
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(1, &names);
  for (int i = 0; i < count; ++i) {
    inherited_.emplace(names[i], Fd{SD_LISTEN_FDS_START + i});
    std::free(names[i]);  // NOLINT(cppcoreguidelines-no-malloc)
  }
  std::free(static_cast<void*>(names));  // NOLINT(cppcoreguidelines-no-malloc)
}

std::map<std::string, Fd> FdStore::take(std::string_view prefix) {
  std::map<std::string, Fd> taken;
  for (auto entry = inherited_.lower_bound(std::string{prefix});
       entry != inherited_.end() && entry->first.starts_with(prefix);) {
    taken.emplace(entry->first, std::move(entry->second));
    entry = inherited_.erase(entry);
  }
  return taken;
}

Fd FdStore::take_listener(bool unix_family, int type) {
  for (auto& [name, fd] : inherited_) {
    if (fd && sd_is_socket(fd.get(), AF_UNSPEC, type, 1) > 0 &&
        (sd_is_socket(fd.get(), AF_UNIX, 0, -1) > 0) == unix_family)
      return std::move(fd);
  }
  return {};
}

bool FdStore::keep(const std::string& name, int fd, bool across_restarts) {
  if (across_restarts && name_bytes_ + name.size() >= kMostNameBytes) {
    if (!std::exchange(has_been_full_, true))
      spdlog::warn("too many sessions to keep across a restart; further ones will connect again after one");
    return false;
  }
  if (kept_.insert_or_assign(name, fd).second) name_bytes_ += name.size() + 1;
  // FDPOLL=0, or systemd would drop the connection of a producer that dies while we are down.
  if (across_restarts)
    sd_pid_notify_with_fds(0, 0, fmt::format("FDSTORE=1\nFDPOLL=0\nFDNAME={}", name).c_str(), &fd, 1);
  return true;
}

void FdStore::forget(const std::string& name) {
  if (kept_.erase(name) != 0) name_bytes_ -= name.size() + 1;
  sd_notify(0, fmt::format("FDSTOREREMOVE=1\nFDNAME={}", name).c_str());
}

void FdStore::forget_the_rest() {
  for (const auto& [name, fd] : std::exchange(inherited_, {})) {
    if (fd && !kept_.contains(name)) forget(name);
  }
}

void FdStore::exec_self(char** arguments) const {
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  if (constexpr std::string_view kReplaced = " (deleted)"; program.ends_with(kReplaced))
    program.resize(program.size() - kReplaced.size());

  // Copies go above the numbers that they will get, so that none is overwritten before its turn.
  const int end = SD_LISTEN_FDS_START + static_cast<int>(kept_.size());
  std::vector<int> copies;
  std::vector<std::string> names;
  for (const auto& [name, fd] : kept_) {
    copies.push_back(checked(fcntl(fd, F_DUPFD_CLOEXEC, end), "copy a file descriptor"));
    names.push_back(name);
  }
  for (int next = SD_LISTEN_FDS_START; const int copy : copies) checked(dup2(copy, next++), "move a file descriptor");
  for (const auto& open : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    if (const int fd = std::stoi(open.path().filename()); fd >= end) fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
  setenv("LISTEN_PID", std::to_string(getpid()).c_str(), 1);
  setenv("LISTEN_FDS", std::to_string(copies.size()).c_str(), 1);
  setenv("LISTEN_FDNAMES", fmt::format("{}", fmt::join(names, ":")).c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
  execv(program.c_str(), arguments);
  throw std::system_error{errno, std::generic_category(), "cannot run " + program};
}

}  // namespace gpulog
