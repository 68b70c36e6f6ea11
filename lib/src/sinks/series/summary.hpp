#pragma once

#include <string>

#include "reader/sources/loss.hpp"
#include "sinks/series/job_series.hpp"

namespace gpulog {

/// Each reason that the series count, with its count.
std::vector<std::pair<const LossReason*, u64>> losses_of(const JobSnapshot& job);

/// "running" or "stalled"; or its outcome, or "finished" if that is not known.
std::string state_of(const JobSnapshot& job);

/// Its series of Durations that have any, the largest total first.
std::vector<const Sample*> timed_kernels_of(const JobSnapshot& job);

/// A job's measurements as a few lines of text for a terminal. Empty if it made none.
std::string summary_of(const JobSnapshot& job);

/// Its durations as a table, the largest total first. Empty if it has none.
std::string kernel_report_of(const JobSnapshot& job);

/// For a column of a table.
std::string duration_text(double seconds);

}  // namespace gpulog
