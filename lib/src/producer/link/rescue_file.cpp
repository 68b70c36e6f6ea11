#include "producer/link/rescue_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>

#include "os/above_stdio.hpp"
#include "os/private_file.hpp"
#include "reader/decode/ring.hpp"
#include "sinks/output/notice.hpp"
#include "transport/launcher.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

namespace fs = std::filesystem;

Fd create_in(const fs::path& directory, std::string& path) {
  return create_private_file(directory / "gpulog.jsonl", path);
}

Fd create_at(const fs::path& wanted, std::string& path) {
  std::error_code ignored;
  fs::create_directories(wanted.parent_path(), ignored);
  if (fs::is_directory(wanted, ignored)) return create_in(wanted, path);
  path = wanted;
  Fd file{open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600)};
  return !file && errno == EEXIST ? create_private_file(wanted, path) : std::move(file);
}

/// Throws if it is not the name of a plain file or a directory.
std::string expanded(const std::string& wanted) {
  std::error_code ignored;
  if (wanted == "-" || wanted.starts_with("/dev/std") || wanted.starts_with('~') || wanted.ends_with(".zst") ||
      fs::is_other(wanted, ignored)) {
    throw std::runtime_error{
        fmt::format("GPULOG_LOG_FILE is \"{}\", expected a plain file or a directory, spelt without ~; "
                    "`gpulog run --log-file` takes streams and .zst",
                    wanted)};
  }
  const Peer self = wanted.find('{') == std::string::npos ? Peer{} : Peer::of(geteuid());
  return expand_file_pattern(wanted, "GPULOG_LOG_FILE", self.host, self.user);
}

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

RescueFile::Options RescueFile::Options::from_environment() {
  // The job may change its directory before the first line.
  const auto absolute = [](const std::string& path) {
    std::error_code ignored;
    return path.empty() ? path : fs::absolute(path, ignored).string();
  };
  Options options{"", absolute(gpulog::temporary_directory())};
  try {
    if (const std::string wanted = environment("GPULOG_LOG_FILE"); !wanted.empty())
      options.wanted = absolute(expanded(wanted));
  } catch (const std::runtime_error& error) {
    options.wanted = options.temporary_directory;
    notice(fmt::format("{}; using {}", error.what(), options.wanted));
  }
  return options;
}

void RescueFile::complain(const std::string& problem) {
  if (std::exchange(last_problem_, problem) != problem) notice(problem);
}

void RescueFile::create() {
  std::string path;
  std::string problems;
  const auto keep = [&](Fd file, const std::string& place) {
    file_ = GuardedFd{above_stdio(std::move(file))};
    if (!file_) problems += fmt::format("cannot create a file at \"{}\": {}; ", place, last_error());
  };
  if (!options_.wanted.empty() && options_.wanted != options_.temporary_directory)
    keep(create_at(options_.wanted, path), options_.wanted);
  if (!file_) keep(create_in(options_.temporary_directory, path), options_.temporary_directory);
  if (!file_) return complain(problems + "set TMPDIR or GPULOG_LOG_FILE to keep this job's records");
  {
    const std::scoped_lock lock{mutex_};
    path_ = path;
  }
  notice(fmt::format("{}keeping records as JSON lines in {}", problems, path));
}

std::size_t RescueFile::write(std::string_view lines) {
  last_write_ = 0;
  if (file_.get() < 0) file_ = {};  // The program may have closed it.
  if (!file_) create();
  if (!file_ || is_full_) return 0;
  is_full_ = size_ + lines.size() > options_.most_bytes;
  if (is_full_) {
    lines = lines.substr(0, options_.most_bytes - size_);
    lines = lines.substr(0, lines.rfind('\n') + 1);
  }
  size_ += last_write_ = append_lines(file_.get(), lines);
  if (last_write_ != lines.size()) {
    complain(fmt::format("cannot write to {}: {}; counting further records as lost", path(), last_error()));
  } else if (is_full_) {
    complain(fmt::format("{} has reached {} bytes; counting further records as lost", path(), options_.most_bytes));
  }
  return last_write_;
}

void RescueFile::take_back() {
  remove_appended(file_.get(), last_write_);
  size_ -= std::exchange(last_write_, 0);
}

std::string RescueFile::path() const {
  const std::scoped_lock lock{mutex_};
  return path_;
}

}  // namespace gpulog
