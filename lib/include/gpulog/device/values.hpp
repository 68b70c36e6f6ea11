// Which types can be logged, and as what.
#pragma once

#include "gpulog/device/signature.hpp"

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
///
/// Or give it one function, `value`, that returns something else to log in its place.
template <class T, class = void>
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

/// Overloads that tell to which one number, if any, a class converts without a cast.
struct Implicitly {
#define GPULOG_TAKES_(Type) GPULOG_HD static Type as(Type)
  GPULOG_TAKES_(bool);
  GPULOG_TAKES_(int);
  GPULOG_TAKES_(unsigned);
  GPULOG_TAKES_(long);
  GPULOG_TAKES_(unsigned long);
  GPULOG_TAKES_(i64);
  GPULOG_TAKES_(u64);
  GPULOG_TAKES_(float);
  GPULOG_TAKES_(double);
  GPULOG_TAKES_(const char*);
  GPULOG_TAKES_(const void*);
#undef GPULOG_TAKES_
};

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-sizeof-expression)
#define GPULOG_DETECT_(name, ...)     \
  template <class T, class = void>    \
  inline constexpr bool name = false; \
  template <class T>                  \
  inline constexpr bool name<T, typename When<(sizeof(__VA_ARGS__) > 0)>::Type> = true
GPULOG_DETECT_(kIsLowered, typename Layout<T>::Codes);
GPULOG_DETECT_(kHasFields, Loggable<T>::kNames);
GPULOG_DETECT_(kHasSubstitute, Loggable<T>::value(any<T>()));
GPULOG_DETECT_(kIsStringClass, Text{any<T>().data(), any<T>().length()});
GPULOG_DETECT_(kIsInteger, any<T>() % 2);
GPULOG_DETECT_(kConvertsImplicitly, Implicitly::as(any<T>()));
GPULOG_DETECT_(kNarrowsImplicitly, Implicitly::as(any<T>()) % 2 + any<T>().operator float());
GPULOG_DETECT_(kConvertsToFloat, static_cast<float>(any<T>()));
GPULOG_DETECT_(kConvertsToDouble, static_cast<double>(any<T>()));
#if defined(__CUDACC__) || defined(__VECTOR_TYPES_H__)
GPULOG_DETECT_(kConvertsToPair, any<T>().operator float2());
GPULOG_DETECT_(kConvertsToQuad, any<T>().operator float4());
#endif
// NOLINTEND(bugprone-macro-parentheses, bugprone-sizeof-expression)

/// What follows `start` in `text`, or null.
GPULOG_HD constexpr const char* after(const char* start, const char* text) {
  for (; *start != 0; ++start, ++text) {
    if (*start != *text) return nullptr;
  }
  return text;
}

/// How many elements one of CUDA's vector types has; zero for any other struct, whatever its members are called.
/// It goes by the name, so that this header need not declare the types.
template <class T>
GPULOG_HD constexpr int vector_width() {
  const char* name = __PRETTY_FUNCTION__;
  while (*name != 0 && after("T = ", name) == nullptr) ++name;
  if (*name == 0) return 0;
  name += name[4] == 'u' ? 5 : 4;
  const char* const stems[] = {"char",  "short",  "int", "long",   "longlong",
                               "float", "double", "dim", "__half", "__nv_bfloat16"};
  for (const char* stem : stems) {
    const char* rest = after(stem, name);
    if (rest != nullptr && *rest >= '1' && *rest <= '4' &&
        (rest[1] == ']' || after("_16a]", rest + 1) != nullptr || after("_32a]", rest + 1) != nullptr))
      return *rest - '0';
  }
  return 0;
}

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

template <class T>
inline constexpr bool kIsHalf = kSame<T, __half> || kSame<T, __nv_bfloat16>;

GPULOG_INLINE Scalar<'f', u32> lower_real(float value) { return {bit_cast<u32>(value)}; }
GPULOG_INLINE Scalar<'d', u64> lower_real(double value) { return {bit_cast<u64>(value)}; }

/// Whether the end of a value of this type leaves the text that it refers to in place.
template <class T>
inline constexpr bool kLeavesItsText = __is_trivially_copyable(T) || kIsLowered<T>;
template <class T>
inline constexpr bool kLeavesItsText<T&> = true;

using Letter = Scalar<'s', u8>;

struct Letters {
  const char* data;
  GPULOG_INLINE Letter operator()(u64 /*row*/, u64 column) const { return {static_cast<u8>(data[column])}; }
};
using String = Run<Letters, Letter, 0>;

/// Up to the NUL, or `bound`.
GPULOG_INLINE String string_at(const char* data, u64 bound = ~0ULL) {
  const char* text = data == nullptr ? "(null)" : data;
  const auto most = static_cast<u32>(smaller<u64>(bound, abi::kMaxEventBytes + 1));
  u32 size = 0;
  GPULOG_NO_UNROLL
  while (size < most && text[size] != 0) size = opaque(size + 1);
  return {{text}, 1, size};
}

/// A short array is copied whole, so a literal becomes constants in the site's instructions.
template <u64 kSize>
GPULOG_INLINE auto lower(const char (&text)[kSize]) {
  if constexpr (kSize <= 64) {
    Block<Letter, 0, kSize> block{};
    GPULOG_UNROLL
    for (u32 i = 0; i < kSize && (kOnGpu || text[i] != 0); ++i) block.items[i] = {static_cast<u8>(text[i])};
    return block;
  } else {
    return string_at(text, kSize);
  }
}

template <class T>
GPULOG_INLINE auto lower(const T& argument);

template <class T, u64 kSize>
GPULOG_INLINE auto lower(const T (&array)[kSize]) {
  return lower(&array[0]);
}

template <int kWidth, class T>
GPULOG_INLINE auto lower_vector(const T& value) {
  if constexpr (kWidth == 1)
    return vector_of(lower(value.x));
  else if constexpr (kWidth == 2)
    return vector_of(lower(value.x), lower(value.y));
  else if constexpr (kWidth == 3)
    return vector_of(lower(value.x), lower(value.y), lower(value.z));
  else
    return vector_of(lower(value.x), lower(value.y), lower(value.z), lower(value.w));
}

GPULOG_EITHER_SIDE
template <class T>
GPULOG_INLINE auto lower_class(const T& value) {
  if constexpr (kIsLowered<T>) {
    return value;
  } else if constexpr (kSame<T, Text>) {
    return String{{value.data}, 1, value.data == nullptr ? 0 : value.size};
  } else if constexpr (kIsStringClass<T>) {
    return String{{value.data()}, 1, value.length()};
  } else if constexpr (kIsHalf<T>) {  // By their bits, since PyTorch compiles them without their conversions.
    return Scalar<(kSame<T, __half> ? 'e' : 'E'), u16>{bit_cast<u16>(value)};
  } else if constexpr (vector_width<T>() != 0) {
    return lower_vector<vector_width<T>()>(value);
  } else if constexpr (kConvertsImplicitly<T> && !kNarrowsImplicitly<T>) {
    const decltype(Implicitly::as(value)) number = value;
    return lower(number);
  } else if constexpr (kConvertsToDouble<T> && !kNarrowsImplicitly<T> &&
                       (sizeof(T) > sizeof(float) || !kConvertsToFloat<T>)) {
    return lower_real(static_cast<double>(value));
  } else if constexpr (kConvertsToFloat<T>) {
    return lower_real(static_cast<float>(value));
#if defined(__CUDACC__) || defined(__VECTOR_TYPES_H__)
  } else if constexpr (kConvertsToQuad<T>) {
    return lower(value.operator float4());
  } else if constexpr (kConvertsToPair<T>) {
    return lower(value.operator float2());
#endif
  } else {
    static_assert(sizeof(T) == 0, "gpulog cannot log this type; specialise gpulog::Loggable<T>");
    return Scalar<'i', int>{};
  }
}

/// Reduces an argument to one of the forms of signature.hpp.
GPULOG_EITHER_SIDE
template <class Argument>
GPULOG_INLINE auto lower(const Argument& value) {
  using T = typename Plain<Argument>::Type;
  if constexpr (kHasFields<T>) {
    return struct_of<T>(Loggable<T>::fields(value));
  } else if constexpr (kHasSubstitute<T>) {
    using Substitute = decltype(Loggable<T>::value(value));
    static_assert(kLeavesItsText<Substitute> || Layout<decltype(lower(Loggable<T>::value(value)))>::kRuns == 0,
                  "gpulog: Loggable<T>::value must return text by reference or as a view, since it is read later");
    return lower(Loggable<T>::value(value));
  } else if constexpr (__is_class(T) || __is_union(T)) {
    return lower_class(const_cast<const T&>(value));
  } else if constexpr (kSame<T, const char*> || kSame<T, char*>) {
    return string_at(value);
  } else if constexpr (kIsPointer<T>) {
    return Scalar<'P', u64>{bit_cast<u64>(T{value})};
  } else if constexpr (kSame<T, bool>) {
    return Scalar<'?', u8>{value};
  } else if constexpr (kSame<T, char>) {
    return Scalar<'c', u8>{static_cast<u8>(value)};
  } else if constexpr (kSame<T, float> || kSame<T, double>) {
    return lower_real(value);
  } else if constexpr (__is_enum(T)) {
    return lower(static_cast<__underlying_type(T)>(value));
  } else if constexpr (kIsInteger<T>) {
    constexpr int kWidth = sizeof(T) == 1 ? 0 : sizeof(T) == 2 ? 1 : sizeof(T) == 4 ? 2 : sizeof(T) == 8 ? 3 : 4;
    return Scalar<(static_cast<T>(-1) < static_cast<T>(1) ? "bhiqo" : "BHIQO")[kWidth], T>{value};
  } else {
    static_assert(kConvertsToDouble<T>, "gpulog cannot log this type; specialise gpulog::Loggable<T>");
    return lower_real(static_cast<double>(value));
  }
}

/// The code of a type whose bytes are logged as they are, and zero for one that is converted or has parts.
template <class T>
GPULOG_HD constexpr char own_code_of() {
  using Codes = typename Layout<decltype(lower(any<T>()))>::Codes;
  constexpr bool kOwn = (!__is_class(T) || kIsHalf<T>) && !kHasSubstitute<T> && sizeof Codes::kText == 2;
  return kOwn && abi::field_type(Codes::kText[0]).bytes == sizeof(T) ? Codes::kText[0] : char{0};
}

/// A number's value: a float if that is exact, and otherwise a double.
template <char kCode, class Bits>
GPULOG_INLINE auto real_of(Scalar<kCode, Bits> number) {
  static_assert(kCode != 'P' && kCode != 's', "gpulog: this takes numbers");
  if constexpr (kCode == 'e')
    return from_half(number.bits);
  else if constexpr (kCode == 'E')
    return bit_cast<float>(u32{number.bits} << 16);
  else if constexpr (kCode == 'f')
    return bit_cast<float>(number.bits);
  else if constexpr (kCode == 'd')
    return bit_cast<double>(number.bits);
  else
    return static_cast<double>(number.bits);
}

/// Device code can read a constexpr number of the host's, but cannot bind a reference to it.
template <class T, bool kByValue = !__is_class(T) && !__is_union(T)>
struct Passing {
  using Type = const T&;
};
template <class T>
struct Passing<T, true> {
  using Type = typename Plain<T>::Type;
};
template <class T, u64 kSize>
struct Passing<T[kSize], true> : Passing<T[kSize], false> {};
template <class T>
struct Passing<T[], true> {
  using Type = const T*;
};
template <class Result, class... Parameters>
struct Passing<Result(Parameters...), true> {
  using Type = Result (*)(Parameters...);
};
template <class T>
using Passed = typename Passing<T>::Type;

}  // namespace detail

/// The members of a struct, for Loggable<T>::fields.
template <class... T>
GPULOG_INLINE auto fields(const T&... values) {
  return detail::list(detail::lower(values)...);
}

}  // namespace gpulog
