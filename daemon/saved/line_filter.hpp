#pragma once

#include <string>

#include "saved/line.hpp"

namespace gpulog {

/// Which lines a command takes. An empty member lets all through, and a line that lacks a key passes no test of it.
struct LineFilter {
  std::string app;  ///< A shell pattern.
  std::string run;  ///< Likewise.
  std::string rank;
  std::string pid;
  Level level = Level::kTrace;
  std::optional<i64> since_ns;
  std::optional<i64> until_ns;
  std::optional<std::pair<u64, u64>> steps;  ///< The first and the last.
  std::string kernel;                        ///< A shell pattern for the kernel, or the function.
  std::string record;                        ///< Likewise for a step record's name, or an event's.
  std::optional<std::array<u32, 3>> block;
  std::string text;  ///< Part of the message, or of a step record's fields.

  bool operator==(const LineFilter&) const = default;

  /// A line must pass all three. They are in the order in which its keys become known.
  [[nodiscard]] bool passes(const Identity& who) const;
  [[nodiscard]] bool passes(std::optional<i64> time_ns, u64 step) const {
    return (!since_ns || time_ns >= since_ns) && (!until_ns || (time_ns && time_ns <= until_ns)) &&
           (!steps || (step != abi::kNoStep && step >= steps->first && step <= steps->second));
  }
  [[nodiscard]] bool passes(const Line& line, Buffer& scratch) const;

  /// Bytes that any line which passes has after its `seq`, if it is as gpulog wrote it.
  [[nodiscard]] std::vector<std::string> needles() const;
};

/// From "7", "7-9", "7-" or "-9".
std::optional<std::pair<u64, u64>> parse_steps(std::string_view text);

/// From "3" or "3/1". Coordinates that are left out are zero.
std::optional<std::array<u32, 3>> parse_block(std::string_view text);

}  // namespace gpulog
