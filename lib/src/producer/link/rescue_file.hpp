// The file in which the library keeps the lines that no daemon takes.
#pragma once

#include <mutex>
#include <string>

#include "os/guarded_fd.hpp"
#include "sinks/output/device.hpp"

namespace gpulog {

/// It is made with its first line, for its owner alone, and never in place of a file that exists.
class RescueFile final : public Device {
 public:
  struct Options {
    std::string wanted;  ///< A file, a directory, or empty.
    std::string temporary_directory;
    u64 most_bytes = 1'000'000'000;

    /// From GPULOG_LOG_FILE and TMPDIR.
    static Options from_environment();
  };

  explicit RescueFile(Options options) : options_{std::move(options)} {}

  std::size_t write(std::string_view lines) override;
  void take_back() override;

  /// Empty until it has been made. Any thread may ask.
  [[nodiscard]] std::string path() const;

 private:
  void create();
  void complain(const std::string& problem);

  const Options options_;
  GuardedFd file_;
  u64 size_ = 0;
  std::size_t last_write_ = 0;
  bool is_full_ = false;
  std::string last_problem_;
  mutable std::mutex mutex_;
  std::string path_;
};

}  // namespace gpulog
