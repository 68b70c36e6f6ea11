#include "saved/saved_logs.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>
#include <ranges>
#include <set>
#include <thread>

#include "logs/log_names.hpp"
#include "logs/zstd.hpp"
#include "os/file_limit.hpp"
#include "sinks/output/device.hpp"

namespace gpulog {
namespace {

namespace fs = std::filesystem;

/// The names that belong to one log.
struct NamedSet {
  std::string log;                    ///< Without a suffix of compression.
  std::map<u64, std::string> by_age;  ///< The log itself is 0.
  std::vector<std::string> companions;
};

fs::path key_of(const std::string& log) { return fs::absolute(log).lexically_normal(); }

/// A number in a name may also be a rank or a pid. It is an age only if there is a sign of the log.
LogName placed_name(const std::string& name, const std::set<fs::path>& named) {
  LogName parts = parse_log_name(name);
  const auto exists = [&named](const std::string& path) {
    std::error_code ignored;
    return named.contains(key_of(path)) || fs::exists(path, ignored);
  };
  const bool is_copy = parts.age == 0 || parts.age >= LogName::kByLogrotate || exists(parts.log) ||
                       exists(parts.log + std::string{kZstdSuffix}) ||
                       (exists(name_of_copy(parts.log, 1, false)) && exists(name_of_copy(parts.log, 2, true)));
  if (is_copy) return parts;
  return {name.substr(0, name.size() - (name.ends_with(kZstdSuffix) ? kZstdSuffix.size() : 0)), 0, parts.companion_of};
}

std::vector<NamedSet> sets_among(const std::vector<std::string>& names) {
  std::vector<NamedSet> sets;
  std::map<fs::path, std::size_t> places;
  const auto set_of = [&](const std::string& log) -> NamedSet& {
    const auto [place, is_new] = places.try_emplace(key_of(log), sets.size());
    return is_new ? sets.emplace_back(log) : sets[place->second];
  };
  std::set<fs::path> named;
  for (const std::string& name : names) named.insert(key_of(name));
  std::set<fs::path> named_logs;
  for (const std::string& name : names) {
    if (const LogName parts = placed_name(name, named); parts.age == 0 || !fs::exists(parts.log))
      named_logs.insert(key_of(parts.log));
  }
  for (const std::string& name : names) {
    const LogName parts = placed_name(name, named);
    if (!parts.companion_of.empty() && named_logs.contains(key_of(parts.companion_of))) {
      set_of(parts.companion_of).companions.push_back(name);
      continue;
    }
    // A copy is there twice while it is being compressed. A log and an archive of an earlier one are two files.
    const bool is_archive = parts.age == 0 && name != parts.log && named.contains(key_of(parts.log));
    std::string& known = set_of(is_archive ? name : parts.log).by_age[parts.age];
    if (known.empty() || name.size() < known.size()) known = name;
  }
  return sets;
}

/// All at once, since a rotation changes every name.
std::vector<SavedFile> open_set(const NamedSet& set, bool may_be_missing) {
  constexpr int kMostAttempts = 100;
  const std::string log = set.by_age.contains(0) ? set.by_age.at(0) : "";
  const auto look = [&log] { return log.empty() || log == "-" ? std::vector<RotatedCopy>{} : copies_of(log); };
  for (int attempt = 1;; ++attempt, std::this_thread::sleep_for(std::chrono::milliseconds{2})) {
    const std::vector<RotatedCopy> copies = look();
    std::map<u64, std::string> by_age = set.by_age;
    for (const RotatedCopy& copy : copies | std::views::reverse) by_age[copy.age] = copy.path;
    std::vector<SavedFile> files;
    std::optional<std::system_error> failure;
    std::string newest_line;  // The first of the newest copy that has any.
    for (const auto& [age, path] : by_age | std::views::reverse) {
      Fd fd = open_to_read(path);
      if (!fd && (errno != ENOENT || age != 0 || !may_be_missing))
        failure.emplace(errno, std::generic_category(), fmt::format("cannot open \"{}\"", path));
      SavedFile file = fd ? SavedFile{path, std::move(fd)} : SavedFile::awaited(path, newest_line);
      if (!file.first_line().empty()) newest_line = file.first_line();
      file.is_written = age == 0;
      file.log = log.empty() ? set.log : log;
      files.push_back(std::move(file));
    }
    // Between a rotation and the next line, there are copies and no log.
    if ((look() != copies || (failure && !copies.empty())) && attempt < kMostAttempts) continue;
    if (failure) throw std::system_error{*failure};
    return files;
  }
}

/// The lines of the companions that `files` lack, by time. Such lines are from before the log's first, or nearly.
SavedFile lines_lost_from(std::vector<SavedFile>& files, const std::vector<std::string>& companions) {
  constexpr i64 kDisorderNs = 60'000'000'000;
  struct Enough : std::exception {};
  LineParser parser;
  const std::vector<Line>& first = parser.parse(files.front().first_line()).lines;
  const i64 start_ns = first.empty() ? unix_time_ns() : first.front().time_ns.value_or(0);
  std::set<std::pair<i64, std::string>> lost;
  read_logs(companions, {.until_ns = start_ns + kDisorderNs},
            [&](const Line& line, const std::string&) { lost.emplace(line.time_ns.value(), line.json); });
  const auto strike_out = [&](std::span<const Line> lines, const Buffer&) {
    for (const Line& line : lines) {
      if (lost.empty() || line.time_ns > start_ns + 2 * kDisorderNs) throw Enough{};
      const auto same_time = lost.lower_bound({line.time_ns.value_or(0), ""});
      if (same_time != lost.end() && same_time->first == line.time_ns)
        lost.erase({same_time->first, std::string{line.json}});
    }
  };
  try {
    for (SavedFile& file : files) file.read(SavedFile::Reach::kSoFar, {}, {.use = strike_out});
  } catch (const Enough&) {  // NOLINT(bugprone-empty-catch): the rest can strike out nothing.
  }
  for (SavedFile& file : files) file.go_back(~0ULL);

  Fd memory{checked(memfd_create("gpulog-lines", MFD_CLOEXEC), "create a file in memory")};
  for (const auto& [time, json] : lost)
    checked(write_all(memory.get(), json + '\n') > json.size() ? 0 : -1, "write to a file in memory");
  lseek(memory.get(), 0, SEEK_SET);
  SavedFile file{companions.front(), std::move(memory)};
  file.log = files.back().log;
  return file;
}

}  // namespace

std::vector<SavedFile> open_logs(const std::vector<std::string>& names, bool may_be_missing) {
  raise_file_limit();
  std::vector<SavedFile> all;
  std::set<std::pair<u64, u64>> seen;
  for (const NamedSet& set : sets_among(names)) {
    std::vector<SavedFile> files = open_set(set, may_be_missing);
    if (!set.companions.empty()) all.push_back(lines_lost_from(files, set.companions));
    for (SavedFile& file : files) {
      if (const auto id = file.id(); !id || seen.insert(*id).second) all.push_back(std::move(file));
    }
  }
  return all;
}

std::vector<std::string> with_incidents(std::vector<std::string> names) {
  for (std::size_t i = 0, count = names.size(); i < count; ++i) {
    const std::string incidents = name_beside(names[i], kIncidentsPart);
    if (!copies_of(names[i]).empty() && access(incidents.c_str(), R_OK) == 0) names.push_back(incidents);
  }
  return names;
}

bool read_logs(const std::vector<std::string>& names, const LineFilter& filter,
               const std::function<void(const Line&, const std::string& log)>& use) {
  bool is_clean = true;
  for (SavedFile& file : open_logs(names)) {
    file.read(SavedFile::Reach::kEnd, filter, {.use = [&](std::span<const Line> lines, const Buffer&) {
                for (const Line& line : lines) use(line, file.log);
              }});
    is_clean = !file.complain() && is_clean;
  }
  return is_clean;
}

}  // namespace gpulog
