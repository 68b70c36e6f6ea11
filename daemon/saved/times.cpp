#include "saved/times.hpp"

#include <cmath>
#include <ctime>

#include "os/quantity.hpp"

namespace gpulog {
namespace {

constexpr i64 kSecond = 1'000'000'000;

/// `rest` is what follows the date, which is in `parts`: nothing, or a time of day and perhaps an offset.
std::optional<i64> time_on(std::tm parts, const char* rest, bool is_local) {
  parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
  if (*rest != 0 && (rest = strptime(rest, "%H:%M", &parts)) == nullptr) return std::nullopt;
  if (*rest == ':' && (rest = strptime(rest, ":%S", &parts)) == nullptr) return std::nullopt;
  i64 fraction_ns = 0;
  if (*rest == '.' || *rest == ',') {
    ++rest;
    for (i64 unit = kSecond; *rest >= '0' && *rest <= '9'; ++rest) fraction_ns += (unit /= 10) * (*rest - '0');
  }
  std::tm zone{};
  const bool has_zone = *rest != 0;
  if (has_zone && strcasecmp(rest, "z") != 0 && strcasecmp(rest, " UTC") != 0 &&
      ((rest = strptime(rest, "%z", &zone)) == nullptr || *rest != 0))
    return std::nullopt;
  parts.tm_isdst = -1;
  const int day = parts.tm_mday;
  const i64 seconds = has_zone || !is_local ? timegm(&parts) - zone.tm_gmtoff : std::mktime(&parts);
  // Both calls would take 30 February for a day in March.
  if (parts.tm_mday != day || std::abs(seconds) >= std::numeric_limits<i64>::max() / kSecond - 3600)
    return std::nullopt;
  return seconds * kSecond + fraction_ns;
}

std::optional<i64> dated_time(const std::string& text, bool is_local) {
  std::tm parts{};
  const char* rest = strptime(text.c_str(), "%F", &parts);
  if (rest == nullptr || (*rest != 0 && *rest != ' ' && std::toupper(*rest) != 'T')) return std::nullopt;
  return time_on(parts, *rest == 0 ? rest : rest + 1, is_local);
}

}  // namespace

std::optional<i64> parse_time(const std::string& text) { return dated_time(text, false); }

std::optional<i64> parse_typed_time(const std::string& text, i64 now_ns) {
  if (const auto dated = dated_time(text, true)) return dated;
  if (text.find(':') == std::string::npos) {
    const bool has_unit = !text.empty() && std::isalpha(static_cast<unsigned char>(text.back())) != 0;
    const auto age = has_unit ? milliseconds_in(text) : std::nullopt;
    return age ? std::optional{now_ns - std::llround(std::min(*age * 1e6, 4e18))} : std::nullopt;
  }
  std::tm today{};
  const std::time_t now = now_ns / kSecond;
  return time_on(*localtime_r(&now, &today), text.c_str(), true);
}

}  // namespace gpulog
