#pragma once

namespace gpulog {

/// Sends spdlog's default logger to stderr, in a way that a blocked pipe cannot stop the daemon.
void start_diagnostics(bool warnings_only);

}  // namespace gpulog
