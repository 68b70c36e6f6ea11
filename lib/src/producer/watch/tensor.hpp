// An array as the kernels and the host both read it.
#pragma once

#include "gpulog/device/platform.hpp"

namespace gpulog::detail {

inline constexpr u32 kMaxDimensions = 6;
inline constexpr u32 kWatchThreads = 256;
inline constexpr u32 kMaxWatchBlocks = 2048;

/// Strides are in elements and not negative, the smallest first, and neighbours that can be one dimension are.
struct Tensor {
  const char* data;
  u64 count;
  u64 sizes[kMaxDimensions];
  u64 strides[kMaxDimensions];
  u8 dimensions;
  char type;
  u16 first_block;  ///< With `blocks`, its share of a launch.
  u16 blocks;
};

GPULOG_INLINE u64 offset_in(const Tensor& tensor, u64 index) {
  u64 offset = 0;
  GPULOG_NO_UNROLL
  for (u32 i = 0; i + 1 < tensor.dimensions; index /= tensor.sizes[i++])
    offset += index % tensor.sizes[i] * tensor.strides[i];
  return offset + index * tensor.strides[tensor.dimensions - 1];
}

enum class Half : u16 {};
enum class BFloat : u16 {};
enum class E4m3 : u8 {};
enum class E5m2 : u8 {};

// An element's value: a float if that is exact.
GPULOG_INLINE float value_of(Half bits) { return from_half(static_cast<u16>(bits)); }
GPULOG_INLINE float value_of(BFloat bits) { return bit_cast<float>(static_cast<u32>(bits) << 16); }
GPULOG_INLINE float value_of(E5m2 bits) { return from_half(static_cast<u16>(static_cast<u32>(bits) << 8)); }
GPULOG_INLINE float value_of(E4m3 bits) {
  const u32 magnitude = static_cast<u32>(bits) & 0x7f;
  const u32 half = magnitude == 0x7f ? 0x7fff : (static_cast<u32>(bits) & 0x80) << 8 | magnitude << 7;
  return 256 * from_half(static_cast<u16>(half));
}
GPULOG_INLINE float value_of(float value) { return value; }
template <class T>
GPULOG_INLINE auto value_of(T value) {
  if constexpr (sizeof(T) <= 2) {  // The GPU converts at a fraction of the speed at which it adds.
    return bit_cast<float>(0x4b400000 + value) - 0x1.8p23F;
  } else {
    return static_cast<double>(value);
  }
}

/// Calls `visit` with a zero of the type that has this code, and returns whether it is one of the floats.
GPULOG_EITHER_SIDE
template <class Visit>
GPULOG_INLINE bool visit_float(char type, const Visit& visit) {
  switch (type) {
    case 'm': return visit(E4m3{}), true;
    case 'M': return visit(E5m2{}), true;
    case 'e': return visit(Half{}), true;
    case 'E': return visit(BFloat{}), true;
    case 'f': return visit(float{}), true;
    case 'd': return visit(double{}), true;
    default: return false;
  }
}

GPULOG_EITHER_SIDE
template <class Visit>
GPULOG_INLINE bool visit_number(char type, const Visit& visit) {
  switch (type) {
    case '?':
    case 'B': return visit(u8{}), true;
    case 'b': return visit(static_cast<signed char>(0)), true;
    case 'h': return visit(short{}), true;
    case 'H': return visit(u16{}), true;
    case 'i': return visit(int{}), true;
    case 'I': return visit(u32{}), true;
    case 'q': return visit(i64{}), true;
    case 'Q': return visit(u64{}), true;
    default: return visit_float(type, visit);
  }
}

}  // namespace gpulog::detail
