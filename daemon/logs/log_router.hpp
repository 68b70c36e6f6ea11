// Decides where each ring's lines go.
#pragma once

#include "config/config.hpp"
#include "logs/incident_ration.hpp"
#include "logs/log_files.hpp"
#include "logs/step_thinning.hpp"
#include "reader/drain/sink.hpp"

namespace gpulog {

/// Only the constructor touches the file system.
class LogRouter {
 public:
  /// With `text`, the lines that it lets through are also shown on standard error.
  /// Throws if the file cannot be written.
  LogRouter(LogFiles& files, LogSettings settings, std::shared_ptr<StepThinning> text);

  void add_sinks(const Ring& ring, const std::shared_ptr<IncidentRation>& ration,
                 std::vector<std::unique_ptr<Sink>>& sinks) const;

  /// Where this user's lines go, for a person to read. Empty if they are shown to that person anyway.
  [[nodiscard]] std::string describe(const Peer& peer) const;

  [[nodiscard]] bool has_log() const { return settings_.file != "none"; }

  /// Of the files that can be read back. Empty if lines go elsewhere.
  [[nodiscard]] std::string file_pattern() const;

 private:
  [[nodiscard]] std::string path_for(const Peer& peer) const;

  LogFiles* files_;
  LogSettings settings_;
  std::shared_ptr<StepThinning> text_;
  bool per_user_;
  bool has_companions_ = false;  ///< Whether there can be files of warnings and incidents beside the log.
};

}  // namespace gpulog
