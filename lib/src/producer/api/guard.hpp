#pragma once

#include <array>
#include <stdexcept>
#include <string_view>

#include "sinks/output/notice.hpp"

namespace gpulog {

/// Not a string, since the error may be that there is no memory.
inline thread_local std::array<char, 1024> last_error{};

inline void set_last_error(std::string_view text) noexcept {
  last_error[text.copy(last_error.data(), last_error.size() - 1)] = 0;
}

/// Keeps exceptions out of the C interface. A bad argument becomes the thread's last error, and a zero result. Any
/// other failure is printed with its `consequence`, and the job goes on with `otherwise`.
template <class Result, class Body>
Result guarded(std::string_view consequence, Result otherwise, const Body& body) noexcept {
  survive(consequence, [&] {
    try {
      otherwise = body();
    } catch (const std::invalid_argument& error) {
      set_last_error(error.what());
      otherwise = {};
    }
  });
  return otherwise;
}

/// For the C functions that write records, and return 0 for a bad argument alone.
template <class Body>
int guarded_arguments(const Body& body) noexcept {
  return guarded("some records will be missing", 1, [&] { return body(), 1; });
}

}  // namespace gpulog
