#pragma once

#include <optional>
#include <string>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Unix time in nanoseconds, from RFC 3339 as gpulog writes it or as another program has rewritten it. With no offset
/// it is in UTC.
std::optional<i64> parse_time(const std::string& text);

/// The same from what a person types, where no offset means local time. It may lack its seconds, its time or, for
/// today, its date; or be an age, as in "10m".
std::optional<i64> parse_typed_time(const std::string& text, i64 now_ns);

}  // namespace gpulog
