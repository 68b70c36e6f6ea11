// Says so when sites have no session to log to.
#pragma once

namespace gpulog {

/// A host thread has reached a site, or used a handle, without a session of this process. A forked child is told at
/// once. Any other program may yet open one, and is told at its exit if it never did.
void note_unheard() noexcept;

/// A source file with sites has been loaded.
void note_kernel_sites() noexcept;

/// The program has asked for a session, whatever came of that. With `for_gpu`, kernels could log to it.
void note_session_asked(bool for_gpu) noexcept;

}  // namespace gpulog
