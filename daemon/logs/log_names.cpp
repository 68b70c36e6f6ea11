#include "logs/log_names.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "gpulog/abi/format.hpp"
#include "logs/zstd.hpp"
#include "os/quantity.hpp"

namespace gpulog {

std::string log_of_user(std::string pattern, std::string user) {
  // Neither a path, nor the name of one of another user's files.
  std::ranges::replace(user, '/', '_');
  const std::string_view last = std::string_view{user}.substr(user.rfind('.') + 1);
  if (last.size() != user.size() &&
      (last == kWarningsPart || last == kIncidentsPart || std::ranges::all_of(last, abi::is_digit)))
    user += '_';
  const std::size_t mark = pattern.rfind(kUserMark);
  return mark == std::string::npos ? pattern : pattern.replace(mark, kUserMark.size(), user);
}

std::string name_beside(const std::string& log, const std::string& part) {
  std::filesystem::path path{log};
  if (log.ends_with(kZstdSuffix)) path.replace_extension();
  return path.parent_path() / (path.stem().string() + '.' + part + path.extension().string());
}

std::string name_of_copy(const std::string& log, u32 age, bool compressed) {
  return name_beside(log, std::to_string(age)).append(compressed ? kZstdSuffix : "");
}

std::vector<RotatedCopy> copies_of(const std::string& log) {
  std::vector<RotatedCopy> copies;
  for (u32 age = 1; age <= (copies.empty() ? 0 : copies.back().age) + 2; ++age) {
    for (const bool compressed : {false, true}) {
      std::string path = name_of_copy(log, age, compressed);
      if (struct stat file{}; stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode))
        copies.push_back({age, compressed, std::move(path), static_cast<u64>(file.st_size), file.st_ino});
    }
  }
  return copies;
}

LogName parse_log_name(const std::string& name) {
  std::filesystem::path path{name};
  const auto take_number = [&path]() -> u64 {
    const u64 number = path.has_extension() ? whole_number_in<u32>(path.extension().string().substr(1)).value_or(0) : 0;
    if (number != 0) path.replace_extension();
    return number;
  };
  if (path.extension() == kZstdSuffix || path.extension() == ".gz") path.replace_extension();
  const u64 outer = take_number();
  const std::string extension = path.extension();
  path.replace_extension();
  const u64 inner = take_number();
  // The copies of a log with no extension end in their numbers.
  LogName parts{path.string() + extension, extension.empty() ? outer : outer * LogName::kByLogrotate + inner};
  if (const std::string part = path.extension();
      !part.empty() && (part.substr(1) == kWarningsPart || part.substr(1) == kIncidentsPart))
    parts.companion_of = path.replace_extension().string() + extension;
  return parts;
}

}  // namespace gpulog
