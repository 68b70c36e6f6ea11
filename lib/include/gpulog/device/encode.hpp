// Turns a site's arguments into a signature, at compile time, and into bytes.
#pragma once

#include "gpulog/abi/field_type.hpp"
#include "gpulog/device/call.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
struct __half;
struct __nv_bfloat16;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace gpulog {

/// Specialise this to log a struct of your own:
///
///   template <>
///   struct gpulog::Loggable<Particle> {
///     static constexpr char kNames[] = "mass position";
///     GPULOG_HD static auto fields(const Particle& p) { return gpulog::fields(p.mass, p.position); }
///   };
template <class T>
struct Loggable {};

/// Text that need not end in NUL.
struct Text {
  const char* data;
  u64 size;
};

namespace detail {

template <class T>
GPULOG_HD const T& any();

template <bool kCondition>
struct When {};
template <>
struct When<true> {
  using Type = void;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression)
#define GPULOG_DETECT(name, ...)      \
  template <class T, class = void>    \
  inline constexpr bool name = false; \
  template <class T>                  \
  inline constexpr bool name<T, typename When<(sizeof(__VA_ARGS__) > 0)>::Type> = true
GPULOG_DETECT(kIsLoggable, Loggable<T>::kNames);
GPULOG_DETECT(kHasX, any<T>().x);
GPULOG_DETECT(kHasY, any<T>().y);
GPULOG_DETECT(kHasZ, any<T>().z);
GPULOG_DETECT(kHasW, any<T>().w);
GPULOG_DETECT(kIsStringClass, Text{any<T>().data(), any<T>().length()});
GPULOG_DETECT(kIsInteger, any<T>() % 2);
#undef GPULOG_DETECT
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression)

template <char... kCodes>
struct Signature {
  static constexpr char kText[] = {kCodes..., 0};
  /// The same, where device code can read it.
  GPULOG_INLINE static const char* text() {
    static constexpr char kCopy[] = {kCodes..., 0};
    return kCopy;
  }
};

template <char... kLeft, char... kRight>
GPULOG_HD Signature<kLeft..., kRight...> operator+(Signature<kLeft...>, Signature<kRight...>);

/// Values of any types, in order.
template <class... T>
struct Fields {};
template <class First, class... Rest>
struct Fields<First, Rest...> {
  First first;
  Fields<Rest...> rest;
};

GPULOG_INLINE Fields<> list() { return {}; }
template <class First, class... Rest>
GPULOG_INLINE Fields<First, Rest...> list(const First& first, const Rest&... rest) {
  return {first, list(rest...)};
}

template <char kCode, class Bits>
struct Scalar {
  Bits bits;
};

/// A string's bytes. kUntilNul in `size` makes the rest of `size` an upper bound.
struct String {
  const char* data;
  u32 size;
};
inline constexpr u32 kUntilNul = 1U << 31;

GPULOG_INLINE String string_of(const char* data, u64 size, u32 flags) {
  if (data == nullptr) return {"(null)", (flags & kUntilNul) != 0 ? 6U : 0U};
  return {data, (size <= abi::kMaxEventBytes ? static_cast<u32>(size) : abi::kMaxEventBytes + 1) | flags};
}

template <class Open, class Members, class Close>
struct Group {
  Members members;
};

template <class T, u32 kAt = 0, char... kSoFar>
GPULOG_HD auto member_names() {
  constexpr char kNext = Loggable<T>::kNames[kAt];
  static_assert(kNext != ':' && kNext != ',', "separate the names in gpulog::Loggable<T>::kNames with spaces");
  if constexpr (kNext == 0) {
    return Signature<'{', kSoFar..., ':'>{};
  } else {
    return member_names<T, kAt + 1, kSoFar..., kNext>();
  }
}

template <class T>
struct NameCount {
  GPULOG_HD static constexpr u32 count() {
    u32 names = 0;
    for (u32 i = 0; Loggable<T>::kNames[i] != 0; ++i) {
      if (Loggable<T>::kNames[i] != ' ' && (i == 0 || Loggable<T>::kNames[i - 1] == ' ')) ++names;
    }
    return names;
  }
};

template <class T, class... Members>
GPULOG_INLINE auto struct_of(const Fields<Members...>& members) {
  static_assert(NameCount<T>::count() == sizeof...(Members), "gpulog::Loggable<T> needs one name for each field");
  return Group<decltype(member_names<T>()), Fields<Members...>, Signature<'}'>>{members};
}

template <class T>
struct Plain {
  using Type = T;
};
template <class T>
struct Plain<volatile T> {
  using Type = T;
};

template <class T>
inline constexpr bool kIsPointer = kSame<T, decltype(nullptr)>;
template <class T>
inline constexpr bool kIsPointer<T*> = true;

template <u64 kSize>
GPULOG_INLINE String lower(const char (&text)[kSize]) {
  if constexpr (kSize <= 96) {  // Unrolled, so that a literal is measured by the compiler.
    GPULOG_UNROLL
    for (u32 i = 0; i < kSize; ++i) {
      if (text[i] == 0) return {text, i};
    }
    return {text, kSize};
  } else {
    return string_of(text, kSize, kUntilNul);
  }
}

template <class T>
GPULOG_INLINE auto lower(const T& argument);

template <class T, u64 kSize>
GPULOG_INLINE auto lower(const T (&array)[kSize]) {
  return lower(&array[0]);
}

template <class Whole, class... Elements>
GPULOG_INLINE auto vector_of(const Elements&... elements) {
  static_assert(sizeof(Whole) == (sizeof(Elements) + ...), "specialise gpulog::Loggable<T> to log this struct");
  auto members = list(lower(elements)...);
  return Group<Signature<'('>, decltype(members), Signature<')'>>{members};
}

/// Reduces an argument to a Scalar, a String or a Group of those.
template <class Argument>
GPULOG_INLINE auto lower(const Argument& value) {
  using T = typename Plain<Argument>::Type;
  if constexpr (kIsLoggable<T>) {
    return struct_of<T>(Loggable<T>::fields(value));
  } else if constexpr (kSame<T, const char*> || kSame<T, char*>) {
    return string_of(value, ~0ULL, kUntilNul);
  } else if constexpr (kSame<T, Text>) {
    return string_of(value.data, value.size, 0);
  } else if constexpr (kIsStringClass<T>) {
    return string_of(value.data(), value.length(), 0);
  } else if constexpr (kIsPointer<T>) {
    return Scalar<'P', u64>{bit_cast<u64>(T{value})};
  } else if constexpr (kSame<T, bool>) {
    return Scalar<'?', u8>{value};
  } else if constexpr (kSame<T, char>) {
    return Scalar<'c', u8>{static_cast<u8>(value)};
  } else if constexpr (kSame<T, float>) {
    return Scalar<'f', u32>{bit_cast<u32>(T{value})};
  } else if constexpr (kSame<T, double>) {
    return Scalar<'d', u64>{bit_cast<u64>(T{value})};
  } else if constexpr (kSame<T, __half> || kSame<T, __nv_bfloat16>) {
    return Scalar<(kSame<T, __half> ? 'e' : 'E'), u16>{bit_cast<u16>(value)};
  } else if constexpr (__is_enum(T)) {
    return lower(static_cast<__underlying_type(T)>(value));
  } else if constexpr (kHasX<T> && kHasY<T> && kHasZ<T> && kHasW<T>) {
    return vector_of<T>(value.x, value.y, value.z, value.w);
  } else if constexpr (kHasX<T> && kHasY<T> && kHasZ<T>) {
    return vector_of<T>(value.x, value.y, value.z);
  } else if constexpr (kHasX<T> && kHasY<T>) {
    return vector_of<T>(value.x, value.y);
  } else if constexpr (kHasX<T>) {
    return vector_of<T>(value.x);
  } else {
    static_assert(!__is_class(T) && kIsInteger<T>, "gpulog cannot log this type; specialise gpulog::Loggable<T>");
    constexpr int kWidth = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : sizeof(T) == 8 ? 3 : 4;
    return Scalar<(static_cast<T>(-1) < static_cast<T>(1) ? "bhiqo" : "BHIQO")[kWidth], T>{value};
  }
}

/// The signature and sizes of lowered values.
template <class T>
struct Shape;
template <char kCode, class Bits>
struct Shape<Scalar<kCode, Bits>> {
  using Codes = Signature<kCode>;
  static constexpr u32 kBytes = sizeof(Bits);
  static constexpr u32 kStrings = 0;
};
template <>
struct Shape<String> {
  using Codes = Signature<'s'>;
  static constexpr u32 kBytes = 2;
  static constexpr u32 kStrings = 1;
};
template <class... T>
struct Shape<Fields<T...>> {
  using Codes = decltype((Signature<>{} + ... + typename Shape<T>::Codes{}));
  static constexpr u32 kBytes = (0 + ... + Shape<T>::kBytes);
  static constexpr u32 kStrings = (0 + ... + Shape<T>::kStrings);
};
template <class Open, class Members, class Close>
struct Shape<Group<Open, Members, Close>> : Shape<Members> {
  using Codes = decltype(Open{} + typename Shape<Members>::Codes{} + Close{});
};

/// A record's values, packed, and its strings, measured and cut to fit.
template <class Values>
class Packed {
 public:
  static constexpr u32 kBytes = Shape<Values>::kBytes;
  static constexpr u32 kStrings = Shape<Values>::kStrings;
  static_assert(kBytes <= abi::kMaxEventBytes, "a record holds at most 1 KiB of values");

  GPULOG_INLINE explicit Packed(const Values& values) { add(values); }

  u32 words[kBytes < abi::kFirstSlotBytes ? abi::kFirstSlotBytes / 4 : (kBytes + 3) / 4] = {};
  Run strings[kStrings + 1] = {};
  u32 total_bytes = kBytes;

 private:
  // Once inlined, `at_` is a constant at each call, so a short record never leaves the registers.
  GPULOG_INLINE void add_bits(u32 bits, u32 bytes) {
    words[at_ / 4] |= bits << at_ % 4 * 8;
    if (at_ % 4 + bytes > 4) words[at_ / 4 + 1] |= bits >> (32 - at_ % 4 * 8);
    at_ += bytes;
  }

  template <char kCode, class Bits>
  GPULOG_INLINE void add(const Scalar<kCode, Bits>& value) {
    if constexpr (sizeof(Bits) < 4) {
      add_bits(static_cast<u32>(value.bits) & ((1U << sizeof(Bits) * 8) - 1), sizeof(Bits));
    } else {
      GPULOG_UNROLL
      for (u32 i = 0; i < sizeof(Bits) / 4; ++i) add_bits(static_cast<u32>(value.bits >> 32 * i), 4);
    }
  }

  GPULOG_INLINE void add(const String& value) {
    const u32 room = abi::kMaxEventBytes - total_bytes;
    u32 size = value.size & ~kUntilNul;
    if ((value.size & kUntilNul) != 0) {
      const u32 bound = size;
      for (size = 0; size < bound && value.data[size] != 0;) ++size;
    }
    add_bits(size <= room ? size : room | abi::kStringCut, 2);
    strings[string_count_] = {value.data, size <= room ? size : room};
    total_bytes += strings[string_count_++].size;
  }

  template <class Open, class Members, class Close>
  GPULOG_INLINE void add(const Group<Open, Members, Close>& group) {
    add(group.members);
  }

  template <class... T>
  GPULOG_INLINE void add([[maybe_unused]] const Fields<T...>& fields) {
    if constexpr (sizeof...(T) != 0) {
      add(fields.first);
      add(fields.rest);
    }
  }

  u32 at_ = 0;
  u32 string_count_ = 0;
};

}  // namespace detail

/// The members of a struct, for Loggable<T>::fields.
template <class... T>
GPULOG_INLINE auto fields(const T&... values) {
  return detail::list(detail::lower(values)...);
}

}  // namespace gpulog
