#pragma once

#include <sys/resource.h>

namespace gpulog {

/// Lets this process open as many files as it may. Not for the library, whose process is the job's.
inline void raise_file_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace gpulog
