// The files around a log: NAME.jsonl has NAME.1.jsonl, NAME.2.jsonl.zst and so on, and NAME.warnings.jsonl.
#pragma once

#include <string>
#include <vector>

#include "gpulog/abi/base.hpp"

namespace gpulog {

inline constexpr std::string_view kUserMark = "{user}";
inline constexpr const char* kWarningsPart = "warnings";
inline constexpr const char* kIncidentsPart = "incidents";

/// `pattern`, with the user in place of any kUserMark.
std::string log_of_user(std::string pattern, std::string user);

/// NAME.`part`.jsonl, whether or not `log` is compressed.
std::string name_beside(const std::string& log, const std::string& part);

struct RotatedCopy {
  u32 age;  ///< 1 for the newest.
  bool compressed;
  std::string path;
  u64 bytes;
  u64 inode;
  bool operator==(const RotatedCopy&) const = default;
};

std::string name_of_copy(const std::string& log, u32 age, bool compressed);

/// The newest first. A copy whose compression was interrupted at its last step appears twice, the plain one first.
/// The search ends at two missing numbers in a row, so that other files with numbers in their names are left alone.
std::vector<RotatedCopy> copies_of(const std::string& log);

/// What a file's name says of it.
struct LogName {
  static constexpr u64 kByLogrotate = 1ULL << 32;  ///< The age of NAME.jsonl.1, which counts as older than any of ours.

  std::string log;           ///< Without a number, or a suffix of compression.
  u64 age = 0;               ///< Higher for an older copy.
  std::string companion_of;  ///< The log whose warnings or incidents this one holds, if any.
};
LogName parse_log_name(const std::string& name);

}  // namespace gpulog
