#pragma once

#include "digest/digest.hpp"
#include "reader/drain/sink.hpp"

namespace gpulog {

/// Adds those that bring one ring's records to its run's digest.
void add_digest_sinks(const std::shared_ptr<Digest>& digest, const Ring& ring,
                      std::vector<std::unique_ptr<Sink>>& sinks);

}  // namespace gpulog
