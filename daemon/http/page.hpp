#pragma once

#include "http/http_server.hpp"

namespace gpulog {

/// The live page at `/`, and the files that it loads. They hold no data: the page reads `/metrics`.
std::map<std::string, Route> page_routes();

}  // namespace gpulog
