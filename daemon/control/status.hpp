#pragma once

#include <boost/json/object.hpp>

#include "digest/digest.hpp"
#include "logs/log_set.hpp"
#include "sinks/series/job_series.hpp"

namespace gpulog {

/// A job as `gpulog status --json` shows it.
boost::json::object status_of(const JobSnapshot& job);
void add_status(boost::json::object& status, const JobSnapshot& job, const Digest& digest);

/// Likewise a log, which `owner` has alone.
boost::json::object status_of(const LogStatus& log, const std::optional<Peer>& owner);

}  // namespace gpulog
