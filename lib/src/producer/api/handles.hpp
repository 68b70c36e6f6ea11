// What the opaque handles of gpulog.h hold.
#pragma once

#include "producer/session/session_core.hpp"
#include "producer/session/unheard.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): a C name.
struct gpulog_session {
  std::shared_ptr<gpulog::SessionCore> core;  ///< Null if nothing will be logged.
  gpulog::u64 generation = gpulog::fork_generation();
};

namespace gpulog {

/// What a forked child inherited is inert, and is never destroyed there: its threads do not exist.
inline bool is_own(const gpulog_session& session) { return session.generation == fork_generation(); }

inline SessionCore* core_of(const gpulog_session* session) {
  if (session == nullptr) return nullptr;
  if (is_own(*session)) return session->core.get();
  note_unheard();
  return nullptr;
}

}  // namespace gpulog
