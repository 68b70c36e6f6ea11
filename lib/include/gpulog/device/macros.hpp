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
#define GPULOG_EVERY_N(level, n, ...) \
  GPULOG_MESSAGE_(#level, kBraces, ::gpulog::detail::is_nth_visit(GPULOG_REF_, n), __VA_ARGS__)
#define GPULOG_FIRST_N(level, n, ...) \
  GPULOG_MESSAGE_(#level, kBraces, ::gpulog::detail::is_early_visit(GPULOG_REF_, n), __VA_ARGS__)

/// GPULOG_STREAM(info) << "x " << x;
/// The loops run once. They scope the site, since a static in the head of an `if` or `switch` crashes nvcc 12.0.
// NOLINTBEGIN(bugprone-macro-parentheses): the caller's text completes the expression.
#define GPULOG_STREAM(level)                                                                          \
  for (bool gpulog_once_ = true; gpulog_once_; gpulog_once_ = false)                                  \
    for (GPULOG_SITE_(kMessage, GPULOG_LEVEL_(#level), kStream, "", "");                              \
         gpulog_once_ && GPULOG_ENABLED_(gpulog_site_.severity); gpulog_once_ = false)                \
      ::gpulog::detail::StreamEnd<gpulog_site_.hash()>{GPULOG_CONTROL_, GPULOG_STEP_, gpulog_site_} & \
          ::gpulog::detail::Stream<::gpulog::detail::Fields<>> {}
// NOLINTEND(bugprone-macro-parentheses)

/// GPULOG_CHECK(condition) or GPULOG_CHECK(condition, format, values...). Reports a failure and goes on.
#define GPULOG_CHECK(...) GPULOG_WITH_FORMAT_(GPULOG_CHECK_, __VA_ARGS__)

#define GPULOG_CHECK_FINITE(x)                                                                                 \
  do {                                                                                                         \
    if constexpr (GPULOG_MIN_LEVEL < GPULOG_LEVEL_OFF) {                                                       \
      const auto gpulog_value_ = (x);                                                                          \
      GPULOG_CHECK_("isfinite(" #x ")", ::gpulog::detail::is_finite(gpulog_value_), "{value}", gpulog_value_); \
    }                                                                                                          \
  } while (false)

/// Like GPULOG_CHECK, but traps (on the host, aborts) once the record is delivered. No level turns the trap off.
#define GPULOG_ASSERT(...) GPULOG_WITH_FORMAT_(GPULOG_ASSERT_, __VA_ARGS__)

/// Adds `n` to the counter gpulog_counted_total{name="..."}. `name` is a string literal.
#define GPULOG_COUNT(name, n) GPULOG_TOTAL_(kCounter, name, count, n)

/// Adds `value` to the histogram gpulog_observed{name="..."}.
#define GPULOG_OBSERVE(name, value) GPULOG_TOTAL_(kHistogram, name, observe, static_cast<double>(value))

/// Times the rest of the scope, from the first thread's entry to the last one's exit, over the whole grid.
/// Every thread of the launch must reach it, once: put it before any early return.
#define GPULOG_SPAN(name) GPULOG_SPAN_(name, GPULOG_OWN_(gpulog_span_site_), GPULOG_OWN_(gpulog_span_))

/// GPULOG_WAIT(format, values...) marks the rest of the scope as a place where the warp may block. It logs nothing
/// unless the scope stays open for seconds.
#define GPULOG_WAIT(...)                                                                       \
  ::gpulog::detail::WaitScope GPULOG_OWN_(gpulog_wait_);                                       \
  do {                                                                                         \
    GPULOG_FORMATTED_SITE_(kWait, ::gpulog::Level::kWarn, kBraces, "", __VA_ARGS__);           \
    if constexpr (GPULOG_MIN_LEVEL < GPULOG_LEVEL_OFF) {                                       \
      if (GPULOG_HAS_(::gpulog::abi::kSessionOpen))                                            \
        GPULOG_OWN_(gpulog_wait_).open(GPULOG_REF_, ::gpulog::detail::arguments(__VA_ARGS__)); \
    }                                                                                          \
  } while (false)

// What follows is not for direct use.

#define GPULOG_PASTE_(a, b) a##b
#define GPULOG_EXPAND_AND_PASTE_(a, b) GPULOG_PASTE_(a, b)
#define GPULOG_OWN_(prefix) GPULOG_EXPAND_AND_PASTE_(prefix, __LINE__)

#define GPULOG_CONTROL_ ::gpulog::detail::from_handle(&::gpulog::abi::Handle::control)
#define GPULOG_STEP_ ::gpulog::detail::from_handle(&::gpulog::abi::Handle::step)
#define GPULOG_HAS_(bits) ((::gpulog::detail::from_handle(&::gpulog::abi::Handle::levels) & (bits)) != 0)
#define GPULOG_COMPILED_(level) (::gpulog::detail::reaches(level, GPULOG_MIN_LEVEL))
#define GPULOG_ENABLED_(level) \
  (GPULOG_COMPILED_(level) && GPULOG_UNLIKELY(GPULOG_HAS_(1U << static_cast<unsigned>(level))))
#define GPULOG_FIRST_(first, ...) first

// By its spelling, so that neither a variable called `info` nor a macro called DEBUG gets in the way.
#define GPULOG_LEVEL_(spelling) ::gpulog::detail::level_spelled<::gpulog::detail::find_level(spelling)>()

#define GPULOG_SITE_(kind, level, syntax, name, format)                                                              \
  static constexpr ::gpulog::detail::Site gpulog_site_ {                                                             \
    {::gpulog::detail::base_name(__FILE__), __func__, name, format}, __LINE__, ::gpulog::abi::SiteKind::kind, level, \
        ::gpulog::abi::Syntax::syntax                                                                                \
  }

// Declares gpulog_site_ and GpulogValues_, and checks the format against the arguments.
#define GPULOG_FORMATTED_SITE_(kind, level, syntax, name, ...)                     \
  GPULOG_SITE_(kind, level, syntax, name, GPULOG_FIRST_(__VA_ARGS__, 0));          \
  using GpulogValues_ = decltype(::gpulog::detail::arguments(__VA_ARGS__));        \
  static_assert(::gpulog::detail::report_format_error<::gpulog::abi::check_format( \
                    ::gpulog::abi::Syntax::syntax, GPULOG_FIRST_(__VA_ARGS__, 0),  \
                    ::gpulog::detail::Shape<GpulogValues_>::Codes::kText)>())

#define GPULOG_REF_ ::gpulog::detail::reference<gpulog_site_.hash(), GpulogValues_>(GPULOG_CONTROL_, gpulog_site_)
#define GPULOG_WRITE_(...)                                                                \
  ::gpulog::detail::write_record<gpulog_site_.kind != ::gpulog::abi::SiteKind::kMessage>( \
      GPULOG_REF_, GPULOG_STEP_, ::gpulog::detail::arguments(__VA_ARGS__))

#define GPULOG_MESSAGE_(level, syntax, filter, ...)                                       \
  do {                                                                                    \
    GPULOG_FORMATTED_SITE_(kMessage, GPULOG_LEVEL_(level), syntax, "", __VA_ARGS__);      \
    if constexpr (GPULOG_COMPILED_(gpulog_site_.severity)) {                              \
      if (GPULOG_ENABLED_(gpulog_site_.severity) && (filter)) GPULOG_WRITE_(__VA_ARGS__); \
    }                                                                                     \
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
#define GPULOG_FULL_(form, condition, ...) form(#condition, condition, __VA_ARGS__)

#define GPULOG_CHECK_(text, condition, ...)                                              \
  do {                                                                                   \
    GPULOG_FORMATTED_SITE_(kCheck, ::gpulog::Level::kError, kBraces, text, __VA_ARGS__); \
    if constexpr (GPULOG_COMPILED_(::gpulog::Level::kError)) {                           \
      if (GPULOG_UNLIKELY(!(condition)) && GPULOG_ENABLED_(::gpulog::Level::kError) &&   \
          ::gpulog::detail::deserves_record(GPULOG_REF_)) {                              \
        GPULOG_WRITE_(__VA_ARGS__);                                                      \
      }                                                                                  \
    }                                                                                    \
  } while (false)

#define GPULOG_ASSERT_(text, condition, ...)                                              \
  do {                                                                                    \
    GPULOG_FORMATTED_SITE_(kAssert, ::gpulog::Level::kError, kBraces, text, __VA_ARGS__); \
    if (GPULOG_UNLIKELY(!(condition))) {                                                  \
      if (GPULOG_HAS_(::gpulog::abi::kSessionOpen)) {                                     \
        if (::gpulog::detail::deserves_record(GPULOG_REF_)) {                             \
          ::gpulog::detail::await_delivery(GPULOG_CONTROL_, GPULOG_WRITE_(__VA_ARGS__));  \
          ::gpulog::detail::trap();                                                       \
        }                                                                                 \
        ::gpulog::detail::await_trap();                                                   \
      }                                                                                   \
      ::gpulog::detail::trap();                                                           \
    }                                                                                     \
  } while (false)

// Sites of one name share their series, so they have no place of their own.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPULOG_NAMED_SITE_(variable, kind, name)                                                                 \
  static_assert(::gpulog::abi::length_of(name) - 1 < ::gpulog::abi::kMaxNameBytes,                               \
                "gpulog: a name has 1 to 256 bytes");                                                            \
  static constexpr ::gpulog::detail::Site variable {                                                             \
    {"", "", name, ""}, 0, ::gpulog::abi::SiteKind::kind, ::gpulog::Level::kInfo, ::gpulog::abi::Syntax::kBraces \
  }

#define GPULOG_TOTAL_(kind, name, add, amount)                                                  \
  do {                                                                                          \
    GPULOG_NAMED_SITE_(gpulog_site_, kind, name);                                               \
    using GpulogValues_ = ::gpulog::detail::Fields<>;                                           \
    if constexpr (GPULOG_MIN_LEVEL < GPULOG_LEVEL_OFF) {                                        \
      if (GPULOG_HAS_(::gpulog::abi::kSessionOpen)) ::gpulog::detail::add(GPULOG_REF_, amount); \
    }                                                                                           \
  } while (false)

#if GPULOG_MIN_LEVEL < GPULOG_LEVEL_OFF
#define GPULOG_SPAN_(name, site, span)                                                                            \
  GPULOG_NAMED_SITE_(site, kDuration, name);                                                                      \
  const auto span = ::gpulog::detail::open_span<site.hash()>(                                                     \
      GPULOG_HAS_(::gpulog::abi::kSessionOpen),                                                                   \
      [] {                                                                                                        \
        return ::gpulog::detail::reference<site.hash(), ::gpulog::detail::DurationValues>(GPULOG_CONTROL_, site); \
      },                                                                                                          \
      [] { return GPULOG_STEP_; })
#else
#define GPULOG_SPAN_(name, site, span) static_assert(true)
#endif
// NOLINTEND(bugprone-macro-parentheses)
