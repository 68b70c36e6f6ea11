// The process's open sessions: at most one for each CUDA context, and one that is host-only.
#pragma once

#include "producer/session/session_core.hpp"

namespace gpulog {

/// Opens a session or joins its twin. Null if gpulog is disabled. Throws if it cannot work here.
std::shared_ptr<SessionCore> join_session(const Settings& settings);

/// The open session of the calling thread's GPU, or else the host-only one, or else null.
std::shared_ptr<SessionCore> current_session();

std::vector<std::shared_ptr<SessionCore>> open_sessions();

/// Whoever still uses them.
void close_all(int status);

/// The last to leave closes it.
void leave_session(const std::shared_ptr<SessionCore>& session);

}  // namespace gpulog
