#pragma once

#include <boost/json/object.hpp>

#include "logs/log_set.hpp"
#include "sinks/series/job_series.hpp"

namespace gpulog {

/// A job as `gpulog status --json` shows it.
boost::json::object status_of(const JobSnapshot& job, double steps_per_second);

/// Likewise a log, which `owner` has alone.
boost::json::object status_of(const LogStatus& log, const std::optional<Peer>& owner);

}  // namespace gpulog
