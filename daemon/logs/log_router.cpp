#include "logs/log_router.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "logs/log_file.hpp"
#include "sinks/lines/json_format.hpp"
#include "sinks/lines/line_sink.hpp"
#include "sinks/lines/text_format.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {

namespace fs = std::filesystem;

LogRouter::LogRouter(LogFiles& files, LogSettings settings, std::shared_ptr<StepThinning> text)
    : files_{&files},
      settings_{std::move(settings)},
      text_{std::move(text)},
      per_user_{settings_.file.find(kUserMark) != std::string::npos} {
  if (settings_.file == "none" || settings_.file == LogFiles::kStandardOutput) return;
  settings_.file = fs::absolute(settings_.file).lexically_normal();
  if (per_user_) {
    const fs::path directory = fs::path{settings_.file}.parent_path();
    std::error_code ignored;
    fs::create_directories(directory, ignored);
    checked(access(directory.c_str(), W_OK), fmt::format("write to \"{}\"", directory.string()).c_str());
  } else {
    files.open(settings_.file);
  }
  has_companions_ = !is_stream_path(settings_.file);
}

std::string LogRouter::path_for(const Peer& peer) const {
  return per_user_ ? log_of_user(settings_.file, peer.user) : settings_.file;
}

std::string LogRouter::file_pattern() const { return has_companions_ ? settings_.file : ""; }

std::string LogRouter::describe(const Peer& peer) const {
  if (text_) return "";
  return fmt::format("{}; `gpulog tail` shows them", settings_.file == "none" ? "metrics only"
                                                     : settings_.file == LogFiles::kStandardOutput
                                                         ? "gpulogd's standard output"
                                                         : path_for(peer));
}

void LogRouter::add_sinks(const Ring& ring, const std::shared_ptr<IncidentRation>& ration,
                          std::vector<std::unique_ptr<Sink>>& sinks) const {
  const auto add_file = [&](const std::string& path, u64 budget_bytes, LineSink::Options options) {
    auto output = files_->at(path, budget_bytes, per_user_ ? std::optional{ring.peer} : std::nullopt);
    sinks.push_back(
        std::make_unique<LineSink>(std::make_unique<JsonFormat>(ring), std::move(output), std::move(options)));
  };
  const std::string path = path_for(ring.peer);
  if (has_log()) add_file(path, settings_.budget_bytes, {});
  if (has_companions_ && settings_.warnings_budget_bytes != 0) {
    add_file(name_beside(path, kWarningsPart), settings_.warnings_budget_bytes,
             {.takes_site = [](const Site& site) { return site.level >= Level::kWarn; }, .loss = std::nullopt});
  }
  if (has_companions_ && settings_.incidents_budget_bytes != 0) {
    add_file(name_beside(path, kIncidentsPart), settings_.incidents_budget_bytes,
             {.takes_site = [](const Site& site) { return site.routes.incident; },
              .takes_record = [ration](const Record& record,
                                       Clock::time_point now) { return ration->admits(*record.site, now); },
              .loss = std::nullopt});
  }
  if (!text_) return;
  LineSink::Options shown = text_->options_for_ring();
  shown.loss = has_log() ? Loss::kUnshown : Loss::kUnwritten;
  sinks.push_back(std::make_unique<LineSink>(std::make_unique<TextFormat>(ring, wants_colour(STDERR_FILENO)),
                                             standard_error(), std::move(shown)));
}

}  // namespace gpulog
