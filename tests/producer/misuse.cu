// Scenarios in which sites have no session to log to, or the job pulls something from under the library.
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "scenario.hpp"

namespace {

struct Say {
  u64 after_ns = 0;
  GPULOG_HD void operator()(u32 /*id*/) const {
    for (const u64 began = gpulog::detail::clock_ns(); gpulog::detail::clock_ns() - began < after_ns;)
      gpulog::detail::pause();
    GPULOG_INFO("said");
    GPULOG_COUNT("threads", 1);
  }
};

}  // namespace

SCENARIO(no_session) {
  const Side side{options};
  side.run(1, Say{});
  side.finish();
  GPULOG_ASSERT(!options.on("fail"));
}

SCENARIO(child_logs) {
  const gpulog::Session session{"parent", options.session()};
  if (fork() == 0) {
    for (int i = 0; i < 3; ++i) Say{}(0);
    _exit(0);
  }
  wait(nullptr);
}

/// Closes its session at once, while a kernel has yet to log.
SCENARIO(no_sync) {
  const Side side{options};
  const gpulog::Session session{"hasty", options.session()};
  side.run(1, Say{});
  side.finish();
#ifdef __CUDACC__
  run_body<<<1, 1, 0, options.on("default_stream") ? nullptr : side.stream()>>>(Say{300'000'000});
#endif
}

/// Reports how many bytes have appeared in the files that it opens after closing all others.
SCENARIO(close_from) {
  constexpr int kFiles = 16;
  {
    const gpulog::Session session{"tidy", options.session()};
    Say{}(0);
    session.flush();
    options.pause("open");
    closefrom(STDERR_FILENO + 1);
    for (int i = 0; i < kFiles; ++i) open(("own" + std::to_string(i)).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    options.pause("closed");
    std::this_thread::sleep_for(std::chrono::milliseconds{options.number("nap_ms")});
    Say{}(0);
    gpulog::StepRing ring{session, {}};
    ring.tick();
    ring.view().record(0, 0, 1.0F);
  }
  off_t bytes = 0;
  for (int i = 0; i < kFiles; ++i) {
    struct stat by_name{};
    require(stat(("own" + std::to_string(i)).c_str(), &by_name) == 0, "a file is missing");
    bytes += by_name.st_size;
  }
  int open_files = 0;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    std::error_code ignored;
    open_files += std::filesystem::read_symlink(entry, ignored).filename().string().rfind("own", 0) == 0 ? 1 : 0;
  }
  require(open_files == kFiles, "a file was closed");
  report("bytes", bytes);
}

/// Launches under a profiler, and says whether the flush worked.
SCENARIO(profiled) {
  const Side side{options};
  const gpulog::Session session{"profiled", options.session()};
  for (int i = 0; i < 2; ++i) side.run(64, Say{});
  side.finish();
  report("flushed", session.flush());
}
