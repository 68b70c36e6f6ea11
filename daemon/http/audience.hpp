#pragma once

#include <optional>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Whose jobs a caller may see. By default, nobody's.
struct Audience {
  bool sees_all = false;
  std::optional<u32> uid;
  bool is_admin = false;
  bool gets_text = true;  ///< Not if the request may be that of a foreign web page in this user's browser.

  /// As the metrics show them.
  [[nodiscard]] bool sees(u32 owner) const { return sees_all || is_admin || uid == owner; }

  /// With their own words.
  [[nodiscard]] bool may_tail(u32 owner) const { return gets_text && (is_admin || uid == owner); }
};

}  // namespace gpulog
