// What the macros of gpulog/device/macros.hpp expand to.
#pragma once

#include "gpulog/abi/format.hpp"
#include "gpulog/device/module.hpp"
#include "gpulog/device/scopes.hpp"

namespace gpulog::detail {

// A macro cannot split a format from its arguments when there may be none, so these take the format and ignore it.
template <class... T>
GPULOG_INLINE auto arguments(const char* /*format*/, const T&... values) {
  return fields(values...);
}

template <abi::FormatError kError>
GPULOG_HD constexpr bool report_format_error() {
  using abi::FormatError;
  static_assert(kError != FormatError::kUnmatchedBrace,
                "gpulog: unmatched brace in the format; write {{ or }} for one");
  static_assert(kError != FormatError::kBadSpecification, "gpulog: the format has a malformed placeholder");
  static_assert(kError != FormatError::kTooWide, "gpulog: a width or precision is at most 1024");
  static_assert(kError != FormatError::kTooFewArguments, "gpulog: the format has more placeholders than arguments");
  static_assert(kError != FormatError::kTooManyArguments, "gpulog: the format has fewer placeholders than arguments");
  static_assert(kError != FormatError::kWrongType, "gpulog: a placeholder does not suit the type of its argument");
  static_assert(kError != FormatError::kRepeatedName, "gpulog: two placeholders have the same name");
  return true;
}

GPULOG_HD constexpr bool reaches(Level level, int lowest) { return static_cast<int>(level) >= lowest; }

GPULOG_HD constexpr bool ends_with_word(const char* text, const char* word) {
  u32 at = abi::length_of(text);
  for (u32 left = abi::length_of(word); left != 0; --left, --at) {
    if (at == 0 || (text[at - 1] | ' ') != word[left - 1]) return false;
  }
  return at == 0 || (at >= 2 && text[at - 1] == 'k' && text[at - 2] == ':');
}

/// Understands `warn`, `WARN` and `gpulog::Level::kWarn`.
GPULOG_HD constexpr Level find_level(const char* spelling) {
  u8 level = 0;
  while (Level{level} != Level::kOff && !ends_with_word(spelling, name_of(Level{level}))) ++level;
  return Level{level};
}

template <Level kLevel>
GPULOG_HD constexpr Level level_spelled() {
  static_assert(kLevel != Level::kOff, "gpulog: the level must be trace, debug, info, warn or error");
  return kLevel;
}

template <class T>
GPULOG_INLINE bool is_finite(const T& value) {
  if constexpr (kSame<typename Plain<T>::Type, double>) {
    return (bit_cast<u64>(double{value}) >> 52 & 0x7ff) != 0x7ff;  // By its bits, so that fast math cannot assume it.
  } else {
    return (bit_cast<u32>(static_cast<float>(value)) >> 23 & 0xff) != 0xff;
  }
}

template <class... T, class Last>
GPULOG_INLINE Fields<T..., Last> append([[maybe_unused]] const Fields<T...>& fields, const Last& last) {
  if constexpr (sizeof...(T) == 0) {
    return {last, {}};
  } else {
    return {fields.first, append(fields.rest, last)};
  }
}

/// Gathers the pieces of a GPULOG_STREAM statement. Each `<<` makes a new type, so the site knows them all.
template <class Values>
struct Stream {
  Values values;

  template <class T>
  GPULOG_INLINE auto operator<<(const T& value) const {
    auto longer = append(values, lower(value));
    return Stream<decltype(longer)>{longer};
  }
};

/// Writes a stream. Its operator binds more loosely than `<<`, so it sees the whole statement.
template <u64 kSiteHash>
struct StreamEnd {
  abi::EventControl* control;
  const u64* step;
  const Site& site;

  template <class Values>
  GPULOG_INLINE void operator&(const Stream<Values>& stream) const {
    write_record(reference<kSiteHash, Values>(control, site), step, stream.values);
  }
};

}  // namespace gpulog::detail
