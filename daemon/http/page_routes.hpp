#pragma once

#include "attach/pipeline.hpp"
#include "http/http_server.hpp"

namespace gpulog {

/// The live page at `/`, the files that it loads, and its data.
std::map<std::string, Route> page_routes(const Pipeline& pipeline);

}  // namespace gpulog
