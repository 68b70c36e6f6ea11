#include "logs/log_files.hpp"

#include <spdlog/spdlog.h>

#include <boost/json/parse.hpp>
#include <span>
#include <sstream>
#include <thread>

#include "logs/log_file.hpp"

namespace gpulog {
namespace {

/// The events that a log was still owed say what it lacks, so the daemon's own output gets them.
void tell_of_kept_events(const std::string& path, Output& output) {
  constexpr std::size_t kMostLines = 50;  // So that they fit a pipe.
  std::istringstream kept{output.take_kept()};
  std::vector<std::string> events;
  u64 unwritten = 0;
  for (std::string line; std::getline(kept, line);) {
    if (line.find(R"(,"event":")") == std::string::npos) continue;
    boost::json::error_code malformed;
    const boost::json::value event = boost::json::parse(line, malformed);
    const boost::json::value* reason = event.find_pointer("/fields/reason", malformed);
    const boost::json::value* count = event.find_pointer("/fields/count", malformed);
    if (reason != nullptr && *reason == "unwritten" && count != nullptr) unwritten += count->to_number<u64>(malformed);
    events.push_back(std::move(line));
  }
  if (events.empty()) return;
  const std::span newest = std::span{events}.last(std::min(events.size(), kMostLines));
  spdlog::error("{} was never told that it lacks {} lines, nor of {} events; the newest {} follow", path, unwritten,
                events.size(), newest.size());
  for (const std::string& line : newest) spdlog::error("{}", line);
}

}  // namespace

std::shared_ptr<Output> LogFiles::at(const std::string& path, u64 budget_bytes, const std::optional<Peer>& owner) {
  const std::scoped_lock lock{mutex_};
  Log& log = logs_[path];
  if (!log.output && path == kStandardOutput) log.output = std::make_shared<Output>(device_for(STDOUT_FILENO));
  if (!log.output) {
    const auto set =
        std::make_shared<LogSet>(path, owner && owner->uid != geteuid() ? std::optional{owner->uid} : std::nullopt);
    log = {set, std::make_shared<Output>(std::make_unique<LogFile>(set)), owner};
  }
  if (log.set) log.set->set_budget(budget_bytes);
  return log.output;
}

void LogFiles::open(const std::string& path) {
  std::unique_lock lock{mutex_};
  if (logs_.contains(path)) return;
  lock.unlock();
  const auto set = std::make_shared<LogSet>(path, std::nullopt);
  auto file = std::make_unique<LogFile>(set);
  file->open();
  lock.lock();
  logs_.try_emplace(path, Log{set, std::make_shared<Output>(std::move(file)), std::nullopt});
}

std::vector<LogFiles::Report> LogFiles::reports() const {
  const std::scoped_lock lock{mutex_};
  std::vector<Report> reports;
  for (const auto& [path, log] : logs_) {
    if (log.set) reports.push_back({log.set->status(), log.owner});
  }
  return reports;
}

void LogFiles::finish(Clock::time_point deadline) {
  std::unique_lock lock{mutex_};
  const std::map<std::string, Log> logs = logs_;
  lock.unlock();
  for (const auto& [path, log] : logs) {
    log.output->finish(deadline);
    tell_of_kept_events(path, *log.output);
  }
  for (const auto& [path, log] : logs) {
    while (log.set && log.set->is_compressing() && Clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
}

}  // namespace gpulog
