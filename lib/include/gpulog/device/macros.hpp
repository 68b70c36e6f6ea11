// The kernel API. Every macro is a statement that works in kernels and on host threads; see docs/kernel-api.md.
#pragma once

#include "gpulog/device/forms.hpp"

#define GPULOG_LEVEL_TRACE 0
#define GPULOG_LEVEL_DEBUG 1
#define GPULOG_LEVEL_INFO 2
#define GPULOG_LEVEL_WARN 3
#define GPULOG_LEVEL_ERROR 4
#define GPULOG_LEVEL_OFF 5

/// Messages below this level leave no instructions. GPULOG_LEVEL_OFF removes everything but asserts.
#ifndef GPULOG_MIN_LEVEL
#define GPULOG_MIN_LEVEL GPULOG_LEVEL_TRACE
#endif

// Messages. `level` is trace, debug, info, warn or error, in any case, or the gpulog::Level of that name.
#define GPULOG_LOG(level, ...) GPULOG_MESSAGE_(#level, kBraces, true, __VA_ARGS__)
#define GPULOG_TRACE(...) GPULOG_LOG(trace, __VA_ARGS__)
#define GPULOG_DEBUG(...) GPULOG_LOG(debug, __VA_ARGS__)
#define GPULOG_INFO(...) GPULOG_LOG(info, __VA_ARGS__)
#define GPULOG_WARN(...) GPULOG_LOG(warn, __VA_ARGS__)
#define GPULOG_ERROR(...) GPULOG_LOG(error, __VA_ARGS__)
#define GPULOG_PRINTF(...) GPULOG_MESSAGE_("info", kPrintf, true, __VA_ARGS__)

// From the first thread of the grid, of each block, or of each warp.
#define GPULOG_GRID(level, ...) GPULOG_MESSAGE_(#level, kBraces, ::gpulog::detail::first_in_grid(), __VA_ARGS__)
#define GPULOG_BLOCK(level, ...) GPULOG_MESSAGE_(#level, kBraces, ::gpulog::detail::first_in_block(), __VA_ARGS__)
#define GPULOG_WARP(level, ...) GPULOG_MESSAGE_(#level, kBraces, ::gpulog::detail::first_in_warp(), __VA_ARGS__)

// Visits are counted over all threads and launches.
#define GPULOG_EVERY_N(level, n, ...) GPULOG_THINNED_(#level, is_nth_visit, n, __VA_ARGS__)
#define GPULOG_FIRST_N(level, n, ...) GPULOG_THINNED_(#level, is_early_visit, n, __VA_ARGS__)

/// GPULOG_STREAM(info) << "x " << x;
/// The loops run once. They scope the site's declarations.
// NOLINTBEGIN(bugprone-macro-parentheses): the caller's text completes the expression.
#define GPULOG_STREAM(level)                                                                                           \
  for (bool gpulog_once_ = GPULOG_ENABLED_(GPULOG_HANDLE_, GPULOG_LEVEL_(#level)); gpulog_once_; gpulog_once_ = false) \
    for (GPULOG_FUNCTION_; gpulog_once_; gpulog_once_ = false)                                                         \
      for ([[maybe_unused]] GPULOG_DECLARE_(kMessage, GPULOG_LEVEL_(#level), kStream, "", "", "") gpulog_site_;        \
           gpulog_once_; gpulog_once_ = false)                                                                         \
        ::gpulog::detail::StreamEnd<GpulogDeclared_>{GPULOG_HANDLE_} &                                                 \
            ::gpulog::detail::Stream<::gpulog::detail::Fields<>> {}
// NOLINTEND(bugprone-macro-parentheses)

/// GPULOG_CHECK(condition) or GPULOG_CHECK(condition, format, values...). Reports a failure and goes on.
#define GPULOG_CHECK(...) GPULOG_WITH_FORMAT_(GPULOG_CHECK_, __VA_ARGS__)

/// The same for a number, a vector or a gpulog::array, in which it names the first element that is NaN or infinite.
#define GPULOG_CHECK_FINITE(...) GPULOG_WITH_FORMAT_(GPULOG_CHECK_FINITE_, __VA_ARGS__)

/// Like GPULOG_CHECK, but traps (on the host, aborts) once the record is delivered. No level turns the trap off.
#define GPULOG_ASSERT(...) GPULOG_WITH_FORMAT_(GPULOG_ASSERT_, __VA_ARGS__)

/// Adds `n` to the counter gpulog_counted_total{name="..."}. `name` is a string literal.
#define GPULOG_COUNT(name, ...) GPULOG_TOTAL_(kCounter, name, count, (__VA_ARGS__))

/// Adds `value` to the histogram gpulog_observed{name="..."}.
#define GPULOG_OBSERVE(name, ...) GPULOG_TOTAL_(kHistogram, name, observe, GPULOG_LOWER_("", __VA_ARGS__).first)

/// Times the rest of the scope, from the first entry to the last exit of any thread in the launch.
#define GPULOG_SPAN(name) GPULOG_SPAN_(name, GPULOG_OWN_(GpulogSpan_), GPULOG_OWN_(gpulog_span_))

/// GPULOG_WAIT(format, values...) marks the rest of the scope as a place where the warp may block. It logs nothing
/// unless the scope stays open for seconds.
#define GPULOG_WAIT(...) GPULOG_WAIT_(GPULOG_OWN_(gpulog_wait_), __VA_ARGS__)

/// GPULOG_REGION(name) or GPULOG_REGION(name, number) marks the rest of the scope for the calling warp, while a trace
/// is taken. `name` is a string literal.
#define GPULOG_REGION(...) GPULOG_REGION_(GPULOG_OWN_(gpulog_region_), __VA_ARGS__)

// What follows is not for direct use.
// NOLINTBEGIN(bugprone-macro-parentheses): many of the arguments are names.

#define GPULOG_PASTE_(a, b) a##b
#define GPULOG_EXPAND_AND_PASTE_(a, b) GPULOG_PASTE_(a, b)
#define GPULOG_OWN_(prefix) GPULOG_EXPAND_AND_PASTE_(prefix, __LINE__)
#define GPULOG_FIRST_(first, ...) first

#define GPULOG_HANDLE_ ::gpulog::detail::Module::handle()
#define GPULOG_IS_OPEN_(handle) ((handle.levels & ::gpulog::abi::kSessionOpen) != 0)
#define GPULOG_COMPILED_(level) (::gpulog::detail::reaches(level, GPULOG_MIN_LEVEL))
#define GPULOG_ENABLED_(handle, level) \
  (GPULOG_COMPILED_(level) &&          \
   GPULOG_UNLIKELY((::gpulog::detail::levels_in(handle) & 1U << static_cast<unsigned>(level)) != 0))

// By its spelling, so that neither a variable called `info` nor a macro called DEBUG gets in the way.
#define GPULOG_LEVEL_(spelling) ::gpulog::detail::LevelSpelled<::gpulog::detail::find_level(spelling)>::kValue

#define GPULOG_ARGUMENTS_(...) decltype(::gpulog::detail::arguments(__VA_ARGS__))
#define GPULOG_LOWER_(...) GPULOG_ARGUMENTS_(__VA_ARGS__)::lowered(__VA_ARGS__)

// NOLINTBEGIN(readability-isolate-declaration): it must also serve as the initialiser of a statement.
#define GPULOG_FUNCTION_ \
  [[maybe_unused]] constexpr const char *gpulog_function_ = __func__, *gpulog_pretty_ = __PRETTY_FUNCTION__
// NOLINTEND(readability-isolate-declaration)
#define GPULOG_DECLARE_(...) GPULOG_DECLARE_AS_(GpulogDeclared_, gpulog_function_, gpulog_pretty_, __VA_ARGS__)
#define GPULOG_DECLARE_AS_(Declared, function, pretty, kind, level, syntax, name, format_start, format) \
  struct Declared {                                                                                     \
    GPULOG_HD static constexpr ::gpulog::abi::Entry entry() {                                           \
      return {::gpulog::abi::SiteKind::kind,                                                            \
              level,                                                                                    \
              ::gpulog::abi::Syntax::syntax,                                                            \
              ::gpulog::detail::base_name(__FILE__),                                                    \
              __LINE__,                                                                                 \
              function,                                                                                 \
              name,                                                                                     \
              format,                                                                                   \
              "",                                                                                       \
              ::gpulog::detail::instance_in(pretty),                                                    \
              format_start};                                                                            \
    }                                                                                                   \
  }

// Declares GpulogSite_, and checks the format against the values.
#define GPULOG_SITE_OF_(kind, level, syntax, name, format_start, format, ...)     \
  GPULOG_FUNCTION_;                                                               \
  GPULOG_DECLARE_(kind, level, syntax, name, format_start, format);               \
  using GpulogSite_ = ::gpulog::detail::StaticSite<GpulogDeclared_, __VA_ARGS__>; \
  static_assert(::gpulog::detail::report_format_error<GpulogSite_::format_error()>())
#define GPULOG_SITE_(kind, level, syntax, name, ...)                            \
  GPULOG_SITE_OF_(kind, level, syntax, name, "", GPULOG_FIRST_(__VA_ARGS__, 0), \
                  typename GPULOG_ARGUMENTS_(__VA_ARGS__)::Values)

#define GPULOG_WRITE_(site, ...) \
  ::gpulog::detail::write_record<::gpulog::detail::Writers::kWarp>(gpulog_handle_, site, __VA_ARGS__)

#define GPULOG_MESSAGE_(level, syntax, filter, ...)                          \
  do {                                                                       \
    GPULOG_SITE_(kMessage, GPULOG_LEVEL_(level), syntax, "", __VA_ARGS__);   \
    if constexpr (GPULOG_COMPILED_(GPULOG_LEVEL_(level))) {                  \
      if (const auto& gpulog_handle_ = GPULOG_HANDLE_;                       \
          GPULOG_ENABLED_(gpulog_handle_, GPULOG_LEVEL_(level)) && (filter)) \
        GPULOG_WRITE_(GpulogSite_::ref(), GPULOG_LOWER_(__VA_ARGS__));       \
    }                                                                        \
  } while (false)

#define GPULOG_THINNED_(level, is_chosen, n, ...)                                                               \
  do {                                                                                                          \
    GPULOG_SITE_(kMessage, GPULOG_LEVEL_(level), kBraces, "", __VA_ARGS__);                                     \
    if constexpr (GPULOG_COMPILED_(GPULOG_LEVEL_(level))) {                                                     \
      if (const auto& gpulog_handle_ = GPULOG_HANDLE_; GPULOG_ENABLED_(gpulog_handle_, GPULOG_LEVEL_(level))) { \
        const ::gpulog::u32 gpulog_earlier_ = ::gpulog::detail::earlier_lanes();                                \
        const auto gpulog_place_ =                                                                              \
            ::gpulog::detail::Lookup{GpulogSite_::ref()}.resolve(gpulog_handle_, gpulog_earlier_);              \
        if (::gpulog::detail::is_chosen(gpulog_handle_, gpulog_place_, gpulog_earlier_, n))                     \
          GPULOG_WRITE_(gpulog_place_, GPULOG_LOWER_(__VA_ARGS__), ::gpulog::detail::Here{}, gpulog_earlier_);  \
      }                                                                                                         \
    }                                                                                                           \
  } while (false)

// Supplies an empty format where a check has only a condition.
#define GPULOG_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z, chosen, ...) chosen
#define GPULOG_WITH_FORMAT_(form, ...)                                                                           \
  GPULOG_PICK_(__VA_ARGS__, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_,  \
               GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, \
               GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, \
               GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_FULL_, GPULOG_BARE_,               \
               0)(form, __VA_ARGS__)
#define GPULOG_BARE_(form, condition) form(#condition, condition, "")
#define GPULOG_SPELLING_(first, ...) #first
#define GPULOG_FULL_(form, condition, ...)                                                                       \
  do {                                                                                                           \
    static_assert(::gpulog::detail::is_string_literal(GPULOG_SPELLING_(__VA_ARGS__, 0)),                         \
                  "gpulog: put a condition that has a comma in parentheses; a format must be a string literal"); \
    form(#condition, condition, __VA_ARGS__);                                                                    \
  } while (false)

// In a constexpr function, a check that passes reaches nothing that is not constant.
#define GPULOG_ON_FAILURE_(...)                                                                              \
  if (const auto& gpulog_handle_ = GPULOG_HANDLE_; GPULOG_ENABLED_(gpulog_handle_, ::gpulog::Level::kError)) \
    ::gpulog::detail::report_failure(gpulog_handle_, GpulogSite_::ref(), __VA_ARGS__);

#define GPULOG_CHECK_(text, condition, ...)                                             \
  do {                                                                                  \
    GPULOG_SITE_(kCheck, ::gpulog::Level::kError, kBraces, text, __VA_ARGS__);          \
    if constexpr (GPULOG_COMPILED_(::gpulog::Level::kError)) {                          \
      if (GPULOG_UNLIKELY(!(condition))) GPULOG_ON_FAILURE_(GPULOG_LOWER_(__VA_ARGS__)) \
    }                                                                                   \
  } while (false)

#define GPULOG_CHECK_FINITE_(text, x, ...)                                                                    \
  do {                                                                                                        \
    using GpulogTest_ = decltype(::gpulog::detail::finiteness_of(GPULOG_LOWER_("", x)));                      \
    GPULOG_SITE_OF_(kCheck, ::gpulog::Level::kError, kBraces, "isfinite(" text ")",                           \
                    ::gpulog::detail::finding_format(GpulogTest_::kHasIndex, GPULOG_FIRST_(__VA_ARGS__, 0)),  \
                    GPULOG_FIRST_(__VA_ARGS__, 0),                                                            \
                    decltype(::gpulog::detail::concatenate(::gpulog::detail::any<GpulogTest_>().finding(),    \
                                                           GPULOG_LOWER_(__VA_ARGS__))));                     \
    if constexpr (GPULOG_COMPILED_(::gpulog::Level::kError)) {                                                \
      if (const GpulogTest_ gpulog_test_ = ::gpulog::detail::finiteness_of(GPULOG_LOWER_("", x));             \
          GPULOG_UNLIKELY(!gpulog_test_.holds()))                                                             \
        GPULOG_ON_FAILURE_(::gpulog::detail::concatenate(gpulog_test_.finding(), GPULOG_LOWER_(__VA_ARGS__))) \
    }                                                                                                         \
  } while (false)

#define GPULOG_ASSERT_(text, condition, ...)                                                                   \
  do {                                                                                                         \
    GPULOG_SITE_(kAssert, ::gpulog::Level::kError, kBraces, text, __VA_ARGS__);                                \
    if (GPULOG_UNLIKELY(!(condition))) {                                                                       \
      if (const auto& gpulog_handle_ = GPULOG_HANDLE_; GPULOG_IS_OPEN_(gpulog_handle_)) {                      \
        ::gpulog::detail::await_delivery(                                                                      \
            gpulog_handle_,                                                                                    \
            ::gpulog::detail::report_failure(gpulog_handle_, GpulogSite_::ref(), GPULOG_LOWER_(__VA_ARGS__))); \
      } else {                                                                                                 \
        ::gpulog::detail::tell_of_failed_assert(__FILE__, __LINE__, text);                                     \
      }                                                                                                        \
      ::gpulog::detail::trap();                                                                                \
    }                                                                                                          \
  } while (false)

// Sites of one name share their series, so they have no place of their own.
#define GPULOG_DECLARE_NAMED_(Declared, kind, name)                                           \
  static_assert(::gpulog::abi::length_of(name) - 1 < ::gpulog::abi::kMaxNameBytes,            \
                "gpulog: a name has 1 to 256 bytes");                                         \
  struct Declared {                                                                           \
    GPULOG_HD static constexpr ::gpulog::abi::Entry entry() {                                 \
      return {kind, ::gpulog::Level::kInfo, ::gpulog::abi::Syntax::kBraces, "", 0, "", name}; \
    }                                                                                         \
  }

#define GPULOG_TOTAL_(kind, name, add, amount)                                                     \
  do {                                                                                             \
    GPULOG_DECLARE_NAMED_(GpulogDeclared_, ::gpulog::abi::SiteKind::kind, name);                   \
    using GpulogSite_ = ::gpulog::detail::StaticSite<GpulogDeclared_, ::gpulog::detail::Fields<>>; \
    static_assert(GpulogSite_::kBytes != 0);                                                       \
    if constexpr (GPULOG_MIN_LEVEL < GPULOG_LEVEL_OFF) {                                           \
      if (auto gpulog_site_ = GpulogSite_::steady(GPULOG_HANDLE_); gpulog_site_.is_on())           \
        ::gpulog::detail::add(gpulog_site_, amount);                                               \
    }                                                                                              \
  } while (false)

// Declares the site `own##Site` in the caller's scope, where other sites may follow, and so with names of its own.
#define GPULOG_SCOPE_SITE_(own, kind, level, name, format, ...)                                                    \
  constexpr const char* GPULOG_PASTE_(own, function) = __func__;                                                   \
  constexpr const char* GPULOG_PASTE_(own, pretty) = __PRETTY_FUNCTION__;                                          \
  GPULOG_DECLARE_AS_(GPULOG_PASTE_(own, Declared), GPULOG_PASTE_(own, function), GPULOG_PASTE_(own, pretty), kind, \
                     ::gpulog::Level::level, kBraces, name, "", format);                                           \
  using GPULOG_PASTE_(own, Site) =                                                                                 \
      ::gpulog::detail::StaticSite<GPULOG_PASTE_(own, Declared), typename GPULOG_ARGUMENTS_(__VA_ARGS__)::Values>

#define GPULOG_WAIT_(own, ...)                                                                      \
  GPULOG_SCOPE_SITE_(own, kWait, kWarn, "", GPULOG_FIRST_(__VA_ARGS__, 0), __VA_ARGS__);            \
  static_assert(::gpulog::detail::report_format_error<GPULOG_PASTE_(own, Site)::format_error()>()); \
  GPULOG_SCOPE_(Wait, own, __VA_ARGS__)

#define GPULOG_REGION_(own, ...)                                                                         \
  GPULOG_SCOPE_SITE_(own, kRegion, kInfo, GPULOG_FIRST_(__VA_ARGS__, 0), "", __VA_ARGS__);               \
  static_assert(::gpulog::detail::is_region<typename GPULOG_ARGUMENTS_(__VA_ARGS__)::Values,             \
                                            ::gpulog::abi::length_of(GPULOG_FIRST_(__VA_ARGS__, 0))>()); \
  GPULOG_SCOPE_(Region, own, __VA_ARGS__)

#if GPULOG_MIN_LEVEL < GPULOG_LEVEL_OFF
#define GPULOG_SCOPE_(Scope, own, ...) \
  const ::gpulog::detail::Scope<GPULOG_PASTE_(own, Site), ::gpulog::detail::Module> own { GPULOG_LOWER_(__VA_ARGS__) }
#define GPULOG_SPAN_(name, Declared, span)                            \
  GPULOG_DECLARE_NAMED_(Declared, ::gpulog::detail::kSpanKind, name); \
  const ::gpulog::detail::Span<Declared, ::gpulog::detail::Module> span
#else
#define GPULOG_SCOPE_(Scope, own, ...) static_assert(GPULOG_PASTE_(own, Site)::kBytes != 0)
#define GPULOG_SPAN_(name, Declared, span) static_assert(true)
#endif
// NOLINTEND(bugprone-macro-parentheses)
