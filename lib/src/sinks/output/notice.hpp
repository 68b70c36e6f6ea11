// The process's standard error, for people.
#pragma once

#include <atomic>
#include <string_view>

#include "sinks/output/output.hpp"

namespace gpulog {

/// It raises no signal. While a pager or Ctrl-S blocks it, text is kept in memory, up to 16 MiB.
/// If it is still blocked at exit, a terminal gets 10 s more. Then the text goes to a file, which is named if there is
/// any way to.
std::shared_ptr<Output> standard_error();

/// Prints "gpulog: `text`". It waits for that only briefly.
void notice(std::string_view text) noexcept;

/// Prints "gpulog: what went wrong; `consequence`".
void notice(const std::exception& error, std::string_view consequence) noexcept;

/// For work that must not throw into the job or out of a thread. Each place tells of its first failure alone.
template <class Body>
void survive(std::string_view consequence, const Body& body) noexcept {
  static std::atomic<bool> told{false};
  try {
    body();
  } catch (const std::exception& error) {
    if (!told.exchange(true)) notice(error, consequence);
  }
}

/// The same for whole lines that are already laid out and safe.
void print_raw(std::string_view lines) noexcept;

}  // namespace gpulog
