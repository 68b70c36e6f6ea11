// A job's durations as a table, the largest total first.
#pragma once

#include <string>

#include "sinks/series/job_series.hpp"

namespace gpulog {

/// Its series of Durations that have any.
std::vector<const Sample*> timed_kernels_of(const JobSnapshot& job);

/// Every one. Empty if it has none.
std::string kernel_report_of(const JobSnapshot& job);

/// Where a profiler has timed its kernels: the first few, the sums of their classes, and how long the GPU was idle.
/// Otherwise the same.
std::string kernel_overview_of(const JobSnapshot& job);

/// If `fd` is a terminal, cuts each line to its width, but leaves room for a name.
std::string fitted_to_terminal(std::string_view table, int fd);

/// For a column of a table.
std::string duration_text(double seconds);

}  // namespace gpulog
