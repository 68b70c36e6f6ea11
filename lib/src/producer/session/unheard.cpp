#include "producer/session/unheard.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "producer/session/settings.hpp"
#include "sinks/output/notice.hpp"
#include "transport/cuda_driver.hpp"

namespace gpulog {
namespace {

std::atomic<pid_t> asked_by{0};
std::atomic<bool> asked_for_gpu{false};
std::atomic<bool> has_unheard_sites{false};
std::atomic<bool> has_kernel_sites{false};

void tell_at_exit() {
  static const pid_t kWatched = getpid();
  static const int kRegistered = std::atexit([] {
    survive("nothing was logged", [] {
      const bool kernels_unheard = has_kernel_sites && !asked_for_gpu && cuda::is_loaded();
      if (getpid() != kWatched || Settings::is_disabled() ||
          (!kernels_unheard && (!has_unheard_sites || asked_by != 0)))
        return;
      notice(
          kernels_unheard
              ? "no session was opened for a GPU, so kernels logged nothing, and a failed GPULOG_ASSERT gave no text; "
                "create a gpulog::Session, or call gpulog.init once the GPU is chosen (GPULOG_DISABLE=1 hides this)"
              : "no session was opened, so nothing was logged; create a gpulog::Session, or call gpulog.init "
                "(GPULOG_DISABLE=1 hides this)");
    });
  });
  (void)kRegistered;
}

}  // namespace

void note_unheard() noexcept {
  static std::atomic<pid_t> told{0};
  if (asked_by == 0) {
    has_unheard_sites = true;
    tell_at_exit();
  } else if (const pid_t self = getpid(); asked_by != self && told.exchange(self) != self) {
    survive("a forked child logs nothing", [] {
      if (!Settings::is_disabled())
        notice(
            "a forked child cannot log to its parent's session; create a gpulog::Session in the child, after the fork");
    });
  }
}

void note_kernel_sites() noexcept {
  has_kernel_sites = true;
  tell_at_exit();
}

void note_session_asked(bool for_gpu) noexcept {
  asked_by = getpid();
  if (for_gpu) asked_for_gpu = true;
}

}  // namespace gpulog
