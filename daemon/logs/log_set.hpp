// A log and its rotated copies, within one budget.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "logs/log_names.hpp"
#include "os/fd.hpp"

namespace gpulog {

struct LogStatus {
  std::string path;
  std::optional<i64> oldest_ns;  ///< The time of the oldest line that is kept.
  u64 deleted_bytes = 0;
  std::string write_problem;
  std::string rotation_problem;
};

/// The log's writer calls all but `status`, `set_budget` and `is_compressing`, which are for any thread.
class LogSet : public std::enable_shared_from_this<LogSet> {
 public:
  /// A rotation makes room for this share of the budget.
  static constexpr u64 kShares = 16;

  /// `reader` is a user who may read the files, besides the daemon's user and group.
  LogSet(std::string path, std::optional<uid_t> reader) : path_{std::move(path)}, reader_{reader} {}

  /// Opens one of the set's files with its permissions, making its directory if that has gone. Throws.
  [[nodiscard]] Fd open(const std::string& path, int flags) const;

  /// Makes the log the newest copy. Only then does it delete the oldest that are past the budget, and start compressing
  /// the others. If it throws, every line is where it was or in a copy with a higher number.
  void rotate();

  /// Looks at the files anew, and resumes a compression that an earlier daemon left.
  void survey();

  /// How large the log may grow while it cannot be rotated.
  [[nodiscard]] u64 room_beside_copies() const;

  enum class Task : u8 { kWriting, kRotating };
  /// The empty text means that there is none. A change is reported in the daemon's diagnostics.
  void set_problem(Task task, const std::string& problem);

  void set_budget(u64 bytes) { budget_ = bytes; }
  [[nodiscard]] u64 budget() const { return budget_; }  ///< Zero never rotates.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] LogStatus status() const;
  [[nodiscard]] bool is_compressing() const { return is_compressing_; }

 private:
  void compress_all();
  void compress(const Fd& plain);
  void delete_past_budget();

  const std::string path_;
  const std::optional<uid_t> reader_;
  std::atomic<u64> budget_{0};

  mutable std::mutex status_mutex_;  ///< Never held over a system call.
  LogStatus status_{path_};

  std::mutex names_mutex_;  ///< Held while copies are named, renamed or deleted.
  std::atomic<bool> is_compressing_{false};
};

}  // namespace gpulog
