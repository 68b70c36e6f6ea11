// Integer types and annotations for headers that NVRTC must compile, and so cannot include the standard library.
#pragma once

#ifdef __CUDACC__
#define GPULOG_HD __host__ __device__
#else
#define GPULOG_HD
#endif

namespace gpulog {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
static_assert(sizeof(u32) == 4 && sizeof(u64) == 8 && sizeof(void*) == 8, "gpulog needs a 64-bit target");

enum class Level : u8 { kTrace, kDebug, kInfo, kWarn, kError, kOff };

GPULOG_HD constexpr const char* name_of(Level level) {
  const char* const names[] = {"trace", "debug", "info", "warn", "error", "off"};
  return names[static_cast<u8>(level)];
}

GPULOG_HD constexpr u64 join(u32 low, u32 high) { return low | u64{high} << 32; }

namespace abi {

template <class T>
GPULOG_HD constexpr T round_up(T value, T unit) {
  return (value + unit - 1) / unit * unit;
}

GPULOG_HD constexpr u64 power_of_two_from(u64 value) {
  u64 power = 1;
  while (power < value) power *= 2;
  return power;
}

GPULOG_HD constexpr u32 length_of(const char* text) {
  u32 length = 0;
  while (text[length] != 0) ++length;
  return length;
}

}  // namespace abi
}  // namespace gpulog
