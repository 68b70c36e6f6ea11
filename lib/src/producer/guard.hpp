#pragma once

#include <exception>
#include <string>

namespace gpulog {

inline thread_local std::string last_error;

/// Keeps exceptions out of the C interface: one becomes the thread's last error, and a zero result.
template <class Body>
auto guarded(const Body& body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    last_error = error.what();
    return decltype(body())();
  }
}

}  // namespace gpulog
