#pragma once

#include <boost/json/object.hpp>
#include <string>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Which lines `gpulog tail` shows. An empty member lets all through.
struct LineFilter {
  std::string app;  ///< A shell pattern.
  std::string rank;
  Level level = Level::kTrace;
  std::string kernel;  ///< A shell pattern for the kernel, or the function.
  std::string block;   ///< As in "3" or "3/1".
  std::string text;    ///< Part of the message, or of a step record's fields.

  [[nodiscard]] bool is_empty() const;
  [[nodiscard]] bool passes(const boost::json::object& line) const;
};

/// A line's message, or for a step record its fields as `name=value`. Not escaped.
std::string body_of(const boost::json::object& line);

Level level_of(const boost::json::object& line);

}  // namespace gpulog
