#pragma once

#include <string>

#include "reader/sources/loss.hpp"
#include "sinks/series/job_series.hpp"

namespace gpulog {

/// Each reason that the series count, with its count.
std::vector<std::pair<const LossReason*, u64>> losses_of(const JobSnapshot& job);

/// "running" or "stalled"; or its outcome, or "finished" if that is not known.
std::string state_of(const JobSnapshot& job);

/// Its app and its rank, for a terminal.
std::string title_of(const JobSnapshot& job);

/// A job's measurements as a few lines of text for a terminal. Empty if it made none.
std::string summary_of(const JobSnapshot& job);

}  // namespace gpulog
