// What the macros of gpulog/device/macros.hpp expand to.
#pragma once

#include "gpulog/device/checks.hpp"
#include "gpulog/device/module.hpp"
#include "gpulog/device/region.hpp"
#include "gpulog/device/span.hpp"
#include "gpulog/device/totals.hpp"
#include "gpulog/device/wait.hpp"

namespace gpulog::detail {

/// A macro cannot split a format from its arguments when there may be none, so this takes the format and ignores it.
template <class... T>
struct Arguments {
  using Values = Fields<decltype(lower(any<T>()))...>;
  GPULOG_INLINE static Values lowered(const char* /*format*/, Passed<T>... values) { return list(lower(values)...); }
};

/// For decltype alone. The types are deduced first, so that the call itself can take numbers by value.
template <class... T>
GPULOG_HD Arguments<T...> arguments(const char* format, const T&... values);

template <class T>
GPULOG_INLINE Finiteness<T> finiteness_of(const Fields<T>& value) {
  return Finiteness<T>{value.first};
}

GPULOG_HD constexpr bool reaches(Level level, int lowest) { return static_cast<int>(level) >= lowest; }

/// `text` is an argument as the preprocessor spells it.
GPULOG_HD constexpr bool is_string_literal(const char* text) { return text[abi::length_of(text) - 1] == '"'; }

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
struct LevelSpelled {
  static_assert(kLevel != Level::kOff, "gpulog: the level must be trace, debug, info, warn or error");
  static constexpr Level kValue = kLevel;
};

template <class T>
inline constexpr bool kIsNumber = kSame<Passed<T>, typename Plain<T>::Type> && !kIsPointer<typename Plain<T>::Type>;

/// Gathers the pieces of a GPULOG_STREAM statement. Each `<<` makes a new type, so the site knows them all.
template <class Values>
struct Stream {
  Values values;

  template <class T, typename When<!kIsNumber<T>>::Type* = nullptr>
  GPULOG_INLINE auto operator<<(const T& value) const {
    return with(value);
  }
  template <class T, typename When<kIsNumber<T>>::Type* = nullptr>
  GPULOG_INLINE auto operator<<(T value) const {
    return with(value);
  }

 private:
  template <class T>
  [[nodiscard]] GPULOG_INLINE auto with(const T& value) const {
    const auto longer = concatenate(values, fields(value));
    return Stream<decltype(concatenate(values, fields(value)))>{longer};
  }
};

/// Writes a stream. Its operator binds more loosely than `<<`, so it sees the whole statement.
template <class Declared>
struct StreamEnd {
  const abi::Handle& handle;

  template <class Values>
  GPULOG_INLINE void operator&(const Stream<Values>& stream) const {
    if ((handle.levels & abi::kSessionOpen) != 0)
      write_record<Writers::kWarp>(handle, StaticSite<Declared, Values>::ref(), stream.values);
  }
};

}  // namespace gpulog::detail
