#pragma once

#include <optional>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Whose jobs a caller may see. By default, nobody's.
struct Audience {
  bool sees_all = false;
  std::optional<u32> uid;
  bool is_admin = false;

  /// As the metrics show them.
  [[nodiscard]] bool sees(u32 owner) const { return sees_all || may_tail(owner); }

  /// With their own words.
  [[nodiscard]] bool may_tail(u32 owner) const { return is_admin || uid == owner; }
};

}  // namespace gpulog
