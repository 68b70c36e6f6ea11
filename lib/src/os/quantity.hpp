// Numbers with units, as people write them in a configuration or the environment.
#pragma once

#include <strings.h>

#include <charconv>
#include <initializer_list>
#include <optional>
#include <string>

namespace gpulog {

using Units = std::initializer_list<std::pair<const char*, double>>;

/// A plain number is in the first unit. Nothing for a negative or absurd one, or an unknown unit.
inline std::optional<double> quantity_in(const std::string& text, Units units) {
  double number = -1;
  std::string unit = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  std::erase(unit, ' ');
  if (unit.empty()) unit = units.begin()->first;
  for (const auto& [name, factor] : units) {
    if (strcasecmp(unit.c_str(), name) == 0 && number >= 0 && number * factor < 1e15) return number * factor;
  }
  return std::nullopt;
}

/// Nothing unless all of `text` is one, and it fits.
template <class T>
std::optional<T> whole_number_in(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional{number} : std::nullopt;
}

/// A plain number is in seconds.
inline std::optional<double> milliseconds_in(const std::string& text) {
  return quantity_in(text, {{"s", 1e3}, {"ms", 1}, {"m", 6e4}, {"min", 6e4}, {"h", 3.6e6}, {"d", 8.64e7}});
}

inline std::optional<double> bytes_in(const std::string& text) {
  return quantity_in(text, {{"B", 1},
                            {"kB", 1e3},
                            {"MB", 1e6},
                            {"GB", 1e9},
                            {"TB", 1e12},
                            {"KiB", 0x1p10},
                            {"MiB", 0x1p20},
                            {"GiB", 0x1p30},
                            {"TiB", 0x1p40}});
}

}  // namespace gpulog
