#pragma once

#include "reader/drain/sink.hpp"
#include "sinks/lines/destination.hpp"

namespace gpulog {

/// Sends a ring's marks, steps, durations and messages as the pieces of sinks/trace/piece.hpp, for as long as
/// `destination` takes any level.
std::unique_ptr<Sink> make_trace_sink(const Ring& ring, std::shared_ptr<Destination> destination);

}  // namespace gpulog
