#pragma once

#include "sinks/trace/trace.hpp"

namespace gpulog {

/// For each job, and each group of warps that pass through the same regions: each region's count, total, mean, p99, and
/// share of those warps' time. A warp's time runs from its first mark to its last in a block. Empty without marks.
std::string region_table(const Trace& trace, const std::vector<Track>& tracks);

}  // namespace gpulog
