// The entry and the state of a macro's site.
//
// A macro declares a local struct whose entry() describes it. That type is another in each instantiation of a template,
// and unlike a static variable it may stand in a constexpr function.
#pragma once

#include "gpulog/abi/format.hpp"
#include "gpulog/device/site.hpp"
#include "gpulog/device/values.hpp"

namespace gpulog::detail {

GPULOG_HD constexpr const char* base_name(const char* path) {
  const char* name = path;
  for (; *path != 0; ++path) {
    if (*path == '/') name = path + 1;
  }
  return name;
}

/// Compilers list the arguments of a template in brackets at the end of __PRETTY_FUNCTION__.
GPULOG_HD constexpr const char* instance_in(const char* pretty) {
  const u32 length = abi::length_of(pretty);
  return length != 0 && pretty[length - 1] == ']' ? pretty : "";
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

template <u32 kBytes>
struct alignas(Quarter) EntryBytes {
  char bytes[kBytes];
};

/// Sites that have a name and no place, as counters do, share their state by that name.
template <u64 kHash>
struct NameKey {};

template <class Key>
GPULOG_INLINE abi::SiteState* state_of() {
  static abi::SiteState state;
  return &state;
}

#ifdef __CUDA_ARCH__
template <class Key>
GPULOG_INLINE const u64* mirror_of() {
  static __constant__ u64 mirror;
  return &mirror;
}
#endif

template <class Declared, class Values>
struct StaticSite {
  GPULOG_HD static constexpr abi::Entry entry() {
    abi::Entry entry = Declared::entry();
    entry.signature = Layout<Values>::Codes::kText;
    return entry;
  }
  static constexpr u32 kBytes = abi::EntryEncoder{entry(), nullptr}.bytes();
  static_assert(kBytes <= abi::kMaxEntryBytes, "gpulog: a site's condition and format take at most 32 KiB");

  GPULOG_HD static constexpr EntryBytes<kBytes> encoded() {
    EntryBytes<kBytes> encoded{};
    (void)abi::EntryEncoder{entry(), encoded.bytes};
    return encoded;
  }

  GPULOG_HD static constexpr abi::FormatError format_error() {
    const EntryBytes<kBytes> all = encoded();
    const char* format = all.bytes + sizeof(abi::EntryHeader);
    for (int before = 0; before < 3; ++before) format += abi::length_of(format) + 1;
    return abi::check_format(entry().syntax, format, entry().signature);
  }

  GPULOG_HD static constexpr u64 hash() {
    const EntryBytes<kBytes> all = encoded();
    u64 hash = 0xcbf29ce484222325ULL;
    for (const char byte : all.bytes) hash = (hash ^ static_cast<u8>(byte)) * 0x100000001b3ULL;
    return hash;
  }

  GPULOG_INLINE static SiteRef ref() {
    constexpr SiteRef kSizes = SiteRef::of(nullptr, nullptr, kBytes, entry().kind);
    static Stored stored{0, encoded()};
    SiteRef ref = kSizes;
    ref.entry = reinterpret_cast<const Quarter*>(&stored.entry);
    ref.state = &stored.state;
    if constexpr (kIsNamed) ref.state = state_of<NameKey<hash()>>();
    return ref;
  }

  GPULOG_INLINE static SteadySite steady(const abi::Handle& handle) {
    SiteRef site = ref();
#ifdef __CUDA_ARCH__
    return {handle, site, mirror_of<NameKey<hash()>>()};
#else
    return {handle, site, site.state};
#endif
  }

 private:
  /// Together, so that a kernel needs one address.
  struct Stored {
    abi::SiteState state;
    EntryBytes<kBytes> entry;
  };
  static constexpr bool kIsNamed = entry().line == 0;
};

}  // namespace gpulog::detail
