// The few operations that differ between a GPU and a host thread. Every writer is built from these alone.
//
// A site is inlined whole, since a call costs its kernel registers and a stack, and makes ptxas serialise wgmma and
// ignore setmaxnreg. It must also leave its warp whole. The lanes outside a branch stop waiting for those inside as
// soon as these sleep or execute YIELD, which ptxas puts in any loop that polls with an atomic or a relaxed load. The
// mere chance of that, or a jump out of two branches at once, also takes the loop around a site off the uniform
// registers. So no writer sleeps, and each loop ends on a plain load.
#pragma once

#include "gpulog/abi/control.hpp"
#include "gpulog/abi/field_type.hpp"
#ifndef __CUDACC_RTC__
#include "gpulog/gpulog.h"
#endif

#ifdef __CUDACC__
#define GPULOG_INLINE __host__ __device__ __forceinline__
#else
#define GPULOG_INLINE inline __attribute__((always_inline))
#endif

/// Before a template that calls a function of the user's, which may exist on one side only.
#ifdef __NVCC__
#define GPULOG_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define GPULOG_EITHER_SIDE
#endif

#ifdef __CUDA_ARCH__
#define GPULOG_UNROLL _Pragma("unroll")
#define GPULOG_NO_UNROLL _Pragma("unroll 1")
#else
#define GPULOG_UNROLL
#define GPULOG_NO_UNROLL
#endif

#define GPULOG_UNLIKELY(condition) (__builtin_expect((condition) ? 1 : 0, 0) != 0)

namespace gpulog::detail {

template <class To, class From>
GPULOG_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDA_ARCH__
  memcpy(&to, &from, sizeof to);
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

template <class T>
GPULOG_INLINE void clear(T& bytes) {
#ifdef __CUDA_ARCH__
  memset(&bytes, 0, sizeof bytes);
#else
  __builtin_memset(&bytes, 0, sizeof bytes);
#endif
}

template <class T>
GPULOG_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
GPULOG_INLINE T larger(T a, T b) {
  return a < b ? b : a;
}

struct alignas(16) Quarter {
  u64 low;
  u64 high;
};

GPULOG_INLINE Quarter quarter_of(const u32* words) { return {join(words[0], words[1]), join(words[2], words[3])}; }

#ifdef __CUDA_ARCH__

inline constexpr bool kOnGpu = true;
/// Of a ring's room. It wraps, which only a host thread can be held up for long enough to miss.
using Amount = u32;
using Difference = int;

// Volatile, or the compiler moves the read out of the site, and a kernel pays for it while the site is off.
#define GPULOG_SPECIAL_(function, name)                    \
  GPULOG_INLINE u32 function() {                           \
    u32 value;                                             \
    asm volatile("mov.u32 %0, %%" name ";" : "=r"(value)); \
    return value;                                          \
  }
GPULOG_SPECIAL_(lane, "laneid")
GPULOG_SPECIAL_(earlier_lanes, "lanemask_lt")
GPULOG_SPECIAL_(multiprocessor, "smid")
GPULOG_SPECIAL_(warp_slot, "warpid")
GPULOG_SPECIAL_(fast_clock, "clock")
GPULOG_SPECIAL_(short_clock_ns, "globaltimer_lo")
GPULOG_SPECIAL_(thread_x, "tid.x")
GPULOG_SPECIAL_(thread_y, "tid.y")
GPULOG_SPECIAL_(thread_z, "tid.z")
GPULOG_SPECIAL_(block_x, "ctaid.x")
GPULOG_SPECIAL_(block_y, "ctaid.y")
GPULOG_SPECIAL_(block_z, "ctaid.z")
#undef GPULOG_SPECIAL_

GPULOG_INLINE u32 warp_place() { return multiprocessor() * abi::kWarpsPerMultiprocessor + warp_slot(); }

/// What a site that is always on needs of its thread. The compiler may move these reads out of a loop.
struct Seat {
  GPULOG_INLINE Seat() {
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(earlier_lanes));
    asm("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    u32 warp;
    asm("mov.u32 %0, %%warpid;" : "=r"(warp));
    warp_place = smaller(multiprocessor * abi::kWarpsPerMultiprocessor + warp, abi::kWarpPlaces - 1);
  }
  u32 earlier_lanes;
  u32 lane;
  u32 multiprocessor;
  u32 warp_place;
  u64 block = join(blockIdx.x, blockIdx.y | blockIdx.z << 16);
};

// Loads, stores and atomics are relaxed. They work on device memory, and stores on host memory too.
GPULOG_INLINE u64 load(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
GPULOG_INLINE u32 load(const u32* word) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}
GPULOG_INLINE Quarter load(const Quarter* from) {
  Quarter value;
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(value.low), "=l"(value.high)
               : "l"(from)
               : "memory");
  return value;
}
GPULOG_INLINE u64 load_from_host(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
/// May return what this multiprocessor saw earlier in the same launch, unless a fence has come between.
GPULOG_INLINE u64 load_cached(const u64* word) {
  u64 value;
  asm volatile("ld.global.u64 %0, [%1];" : "=l"(value) : "l"(word));
  return value;
}
GPULOG_INLINE Quarter load_cached(const Quarter* from) {
  Quarter value;
  asm volatile("ld.global.v2.u64 {%0, %1}, [%2];" : "=l"(value.low), "=l"(value.high) : "l"(from));
  return value;
}
GPULOG_INLINE void store(u64* word, u64 value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}
GPULOG_INLINE void store(u32* word, u32 value) {
  asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

/// Stores 16 aligned bytes that a reader sees whole, or not at all.
GPULOG_INLINE void store_quarter(void* to, u64 low, u64 high) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
  asm volatile("{.reg .b128 q; mov.b128 q, {%1, %2}; st.relaxed.sys.global.b128 [%0], q;}" ::"l"(to), "l"(low),
               "l"(high)
               : "memory");
#else  // The same machine instruction, from a toolkit whose PTX has no name for it.
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(low), "l"(high) : "memory");
#endif
}

// A reduction returns nothing, so its warp does not wait for it.
#define GPULOG_ATOMIC_(function, Word, operation, kind)                                                           \
  GPULOG_INLINE Word function(Word* word, Word value) {                                                           \
    asm volatile("atom.relaxed.gpu.global." operation " %0, [%1], %0;" : "+" kind(value) : "l"(word) : "memory"); \
    return value;                                                                                                 \
  }
#define GPULOG_REDUCTION_(function, Word, operation, kind)                                   \
  GPULOG_INLINE void function(Word* word, Word value) {                                      \
    asm volatile("red.relaxed.gpu.global." operation " [%0], %1;" ::"l"(word), kind(value)); \
  }
GPULOG_ATOMIC_(fetch_add, u64, "add.u64", "l")
GPULOG_ATOMIC_(fetch_add, u32, "add.u32", "r")
GPULOG_ATOMIC_(fetch_or, u64, "or.b64", "l")
GPULOG_ATOMIC_(fetch_max, u64, "max.u64", "l")
GPULOG_ATOMIC_(exchange, u32, "exch.b32", "r")
GPULOG_REDUCTION_(add, u64, "add.u64", "l")
GPULOG_REDUCTION_(add, u32, "add.u32", "r")
GPULOG_REDUCTION_(raise_to, u64, "max.u64", "l")
#undef GPULOG_ATOMIC_
#undef GPULOG_REDUCTION_

// With a predicate, where a branch would make the lanes part and meet again.
GPULOG_INLINE void add_if(bool wanted, u64* word, u64 value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p red.relaxed.gpu.global.add.u64 [%0], %1;}" ::"l"(word),
               "l"(value), "r"(u32{wanted}));
}
GPULOG_INLINE void add_if(bool wanted, double* word, double value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p red.relaxed.gpu.global.add.f64 [%0], %1;}" ::"l"(word),
               "d"(value), "r"(u32{wanted}));
}
GPULOG_INLINE void store_if(bool wanted, void* to, Quarter quarter) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.u64 [%0], {%1, %2};}" ::"l"(to), "l"(quarter.low),
               "l"(quarter.high), "r"(u32{wanted}));
}
GPULOG_INLINE void store_if(bool wanted, u64* word, u64 value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u64 [%0], %1;}" ::"l"(word), "l"(value),
               "r"(u32{wanted}));
}
GPULOG_INLINE void store_if(bool wanted, u8* byte, u32 value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u8 [%0], %1;}" ::"l"(byte), "r"(value),
               "r"(u32{wanted}));
}
// The same for host memory, which only these are sure to reach without a fence.
GPULOG_INLINE void send_if(bool wanted, void* to, Quarter quarter) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %3, 0; @p st.relaxed.sys.global.v2.u64 [%0], {%1, %2};}" ::"l"(to),
               "l"(quarter.low), "l"(quarter.high), "r"(u32{wanted}));
}
GPULOG_INLINE void send_if(bool wanted, u8* byte, u32 value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.relaxed.sys.global.u8 [%0], %1;}" ::"l"(byte), "r"(value),
               "r"(u32{wanted}));
}

// These write a word and then load it, with whatever others have written since. A plain load must see its own thread's
// write, so it needs no fence to get past the cache; and unlike an atomic's result, it can end a loop.
GPULOG_INLINE u32 add_and_load(u32* word, u32 value) {
  add(word, value);
  asm volatile("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}
GPULOG_INLINE u64 raise_and_load(u64* word, u64 value) {
  raise_to(word, value);
  asm volatile("ld.global.L1::no_allocate.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
GPULOG_INLINE void fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
GPULOG_INLINE void fence_to_host() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
/// After it, load_cached sees what the host has written.
GPULOG_INLINE void fence_from_host() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.acquire.sys;" ::: "memory");  // One instruction, where the other takes up to nine.
#else
  fence_to_host();
#endif
}

GPULOG_INLINE u64 clock_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
/// Not volatile, so that the compiler reads it once, before all the loops that it can see around the caller.
GPULOG_INLINE u32 earliest_short_clock_ns() {
  u32 time;
  asm("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
  return time;
}
/// Splits the warp.
GPULOG_INLINE void pause(u32 about_ns = 2000) { __nanosleep(about_ns); }
GPULOG_INLINE void trap() { __trap(); }

GPULOG_INLINE u32 funnel(u32 low, u32 high, u32 shift) {
  return shift == 32 ? high : __funnelshift_r(low, high, shift);
}

GPULOG_INLINE u32 pack_halves(u32 low, u32 middle) { return __byte_perm(low, middle, 0x6510); }

GPULOG_INLINE u32 active_lanes() { return __activemask(); }
GPULOG_INLINE void meet(u32 lanes) { __syncwarp(lanes); }
GPULOG_INLINE u32 ballot(u32 lanes, bool vote) { return __ballot_sync(lanes, vote); }
GPULOG_INLINE u32 lanes_with_same(u32 lanes, u32 value) { return __match_any_sync(lanes, value); }
GPULOG_INLINE u32 count_of(u32 lanes) { return static_cast<u32>(__popc(lanes)); }
GPULOG_INLINE u32 first_of(u32 lanes) { return static_cast<u32>(__ffs(static_cast<int>(lanes)) - 1); }
template <class T>
GPULOG_INLINE T from_lane(u32 lanes, T value, u32 source) {
  return __shfl_sync(lanes, value, static_cast<int>(source));
}

#if __CUDA_ARCH__ >= 800
GPULOG_INLINE u32 sum_over(u32 lanes, u32 value) { return __reduce_add_sync(lanes, value); }
GPULOG_INLINE u32 largest_over(u32 lanes, u32 value) { return __reduce_max_sync(lanes, value); }
/// The other lanes must give zero.
GPULOG_INLINE u32 from_first(u32 lanes, u32 value) { return largest_over(lanes, value); }
#else
template <bool kSum>
GPULOG_INLINE u32 reduce_over(u32 lanes, u32 value) {
  u32 result = 0;
  GPULOG_NO_UNROLL
  for (u32 rest = lanes; rest != 0; rest &= rest - 1) {
    const u32 other = from_lane(lanes, value, first_of(rest));
    result = kSum ? result + other : larger(result, other);
  }
  return result;
}
GPULOG_INLINE u32 sum_over(u32 lanes, u32 value) { return reduce_over<true>(lanes, value); }
GPULOG_INLINE u32 largest_over(u32 lanes, u32 value) { return reduce_over<false>(lanes, value); }
GPULOG_INLINE u32 from_first(u32 lanes, u32 value) { return from_lane(lanes, value, first_of(lanes)); }
#endif

GPULOG_INLINE bool first_in_block() { return (threadIdx.x | threadIdx.y | threadIdx.z) == 0; }
GPULOG_INLINE bool first_in_grid() {
  return (threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z) == 0;
}

// As abi::Origin has them.
GPULOG_INLINE u32 block_yz() { return block_y() + (block_z() << 16); }
GPULOG_INLINE u32 thread_xyz() { return thread_x() + (thread_y() << 10) + (thread_z() << 20); }
GPULOG_INLINE u32 extent() { return (gridDim.y | blockDim.y) + ((gridDim.z | blockDim.z) << 16); }
/// Differs from block to block, but for one pair in 2^32 of a grid with several dimensions.
GPULOG_INLINE u32 block_number() { return blockIdx.x + blockIdx.y * 0x9e3779b1 + blockIdx.z * 0x85ebca6b; }

/// Differs from launch to launch, but not between the replays of a graph.
GPULOG_INLINE u32 launch_id() {
  u64 id;
  asm("mov.u64 %0, %%gridid;" : "=l"(id));
  return static_cast<u32>(id);
}

GPULOG_INLINE u32 launch_id_here() {
  u64 id;
  asm volatile("mov.u64 %0, %%gridid;" : "=l"(id));
  return static_cast<u32>(id);
}

/// Adds `bytes` that stay within the pointer's page, which saves the instruction for the carry.
template <class T>
GPULOG_INLINE T* within_page(T* pointer, u32 bytes) {
  return bit_cast<T*>(join(static_cast<u32>(bit_cast<u64>(pointer)) + bytes, bit_cast<u64>(pointer) >> 32));
}

/// Adds a zero that ptxas cannot see through. If it knows that all lanes add to one address, it wraps the addition in
/// a dozen instructions that gather them, where a site has chosen one lane already.
template <class T>
GPULOG_INLINE T* per_lane(T* pointer, u32 earlier = earlier_lanes()) {
  return within_page(pointer, earlier >> 31);
}

GPULOG_INLINE u64* total_at(abi::EventControl* control, u32 cell, u32 stripe) {
  return &control->totals[abi::striped_index(cell, stripe)];
}

GPULOG_INLINE float from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

#else  // A host thread is a grid of one. Its loads acquire and its stores release, so it needs no fences.

inline constexpr bool kOnGpu = false;
using Amount = u64;
using Difference = i64;

// NOLINTBEGIN(readability-non-const-parameter): the builtins write through these pointers.
GPULOG_INLINE u64 load(const u64* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
GPULOG_INLINE Quarter load(const Quarter* from) { return {load(&from->low), load(&from->high)}; }
GPULOG_INLINE u64 load_cached(const u64* word) { return load(word); }
GPULOG_INLINE u64 load_from_host(const u64* word) { return load(word); }
GPULOG_INLINE void store(u64* word, u64 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
GPULOG_INLINE void store(u32* word, u32 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
GPULOG_INLINE u64 fetch_add(u64* word, u64 value) { return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL); }
GPULOG_INLINE u32 fetch_add(u32* word, u32 value) { return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL); }
GPULOG_INLINE u64 fetch_or(u64* word, u64 bits) { return __atomic_fetch_or(word, bits, __ATOMIC_ACQ_REL); }
GPULOG_INLINE void add(u64* word, u64 value) { fetch_add(word, value); }
GPULOG_INLINE void add_if(bool wanted, u64* word, u64 value) {
  if (wanted) add(word, value);
}
GPULOG_INLINE void add_if(bool wanted, double* real, double value) {
  if (!wanted) return;
  auto* word = reinterpret_cast<u64*>(real);
  for (u64 seen = load(word); !__atomic_compare_exchange_n(word, &seen, bit_cast<u64>(bit_cast<double>(seen) + value),
                                                           true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);) {
  }
}
GPULOG_INLINE u64 fetch_max(u64* word, u64 value) {
  u64 seen = load(word);
  while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
  }
  return seen;
}
GPULOG_INLINE void raise_to(u64* word, u64 value) { fetch_max(word, value); }
GPULOG_INLINE u32 exchange(u32* word, u32 value) { return __atomic_exchange_n(word, value, __ATOMIC_ACQ_REL); }
GPULOG_INLINE void store_if(bool wanted, u8* byte, u32 value) {
  if (wanted) __atomic_store_n(byte, static_cast<u8>(value), __ATOMIC_RELEASE);
}
// NOLINTEND(readability-non-const-parameter)

/// A reader loads `low` first, so it sees a `high` that is at least as new.
GPULOG_INLINE void store_quarter(void* to, u64 low, u64 high) {
  store(static_cast<u64*>(to) + 1, high);
  store(static_cast<u64*>(to), low);
}

GPULOG_INLINE Quarter load_cached(const Quarter* from) { return load(from); }

GPULOG_INLINE void store_if(bool wanted, void* to, Quarter quarter) {
  if (wanted) store_quarter(to, quarter.low, quarter.high);
}
GPULOG_INLINE void store_if(bool wanted, u64* word, u64 value) {
  if (wanted) store(word, value);
}
template <class To, class Value>
GPULOG_INLINE void send_if(bool wanted, To* to, Value value) {
  store_if(wanted, to, value);
}
GPULOG_INLINE u64 add_and_load(u64* word, u64 value) { return fetch_add(word, value) + value; }
GPULOG_INLINE u64 raise_and_load(u64* word, u64 value) { return larger(fetch_max(word, value), value); }

GPULOG_INLINE void fence() {}
GPULOG_INLINE void fence_to_host() {}
GPULOG_INLINE void fence_from_host() {}

GPULOG_INLINE u64 clock_ns() { return gpulog_host_clock_ns(); }
GPULOG_INLINE u32 short_clock_ns() { return static_cast<u32>(clock_ns()); }
GPULOG_INLINE u32 fast_clock() { return short_clock_ns(); }
GPULOG_INLINE void pause(u32 about_ns = 100'000) { gpulog_host_pause(about_ns); }
GPULOG_INLINE void trap() { __builtin_abort(); }

GPULOG_INLINE u32 funnel(u32 low, u32 high, u32 shift) { return static_cast<u32>(join(low, high) >> shift); }

using abi::pack_halves;

GPULOG_INLINE u32 lane() { return 0; }
GPULOG_INLINE u32 earlier_lanes() { return 0; }
GPULOG_INLINE u32 active_lanes() { return 1; }
GPULOG_INLINE void meet(u32 /*lanes*/) {}
GPULOG_INLINE u32 ballot(u32 /*lanes*/, bool vote) { return vote ? 1 : 0; }
GPULOG_INLINE u32 lanes_with_same(u32 lanes, u32 /*value*/) { return lanes; }
GPULOG_INLINE u32 count_of(u32 lanes) { return static_cast<u32>(__builtin_popcount(lanes)); }
GPULOG_INLINE u32 first_of(u32 /*lanes*/) { return 0; }
template <class T>
GPULOG_INLINE T from_lane(u32 /*lanes*/, T value, u32 /*source*/) {
  return value;
}
GPULOG_INLINE u32 from_first(u32 /*lanes*/, u32 value) { return value; }
GPULOG_INLINE u32 sum_over(u32 /*lanes*/, u32 value) { return value; }
GPULOG_INLINE u32 largest_over(u32 /*lanes*/, u32 value) { return value; }

GPULOG_INLINE bool first_in_block() { return true; }
GPULOG_INLINE bool first_in_grid() { return true; }
GPULOG_INLINE u32 block_x() { return gpulog_host_thread_id(); }
GPULOG_INLINE u32 block_yz() { return 0; }
GPULOG_INLINE u32 thread_xyz() { return 0; }
GPULOG_INLINE u32 extent() { return 0; }
GPULOG_INLINE u32 block_number() { return block_x(); }
GPULOG_INLINE u32 launch_id() { return 0; }
GPULOG_INLINE u32 launch_id_here() { return 0; }
GPULOG_INLINE u32 warp_place() { return gpulog_host_thread_place(); }

struct Seat {
  u32 earlier_lanes = 0;
  u32 lane = 0;
  u32 multiprocessor = 0;
  u32 warp_place = detail::warp_place();
  u64 block = gpulog_host_thread_id();
};

GPULOG_INLINE u8* within_page(u8* pointer, u32 bytes) { return pointer + bytes; }
template <class T>
GPULOG_INLINE T* per_lane(T* pointer, u32 /*earlier*/ = 0) {
  return pointer;
}
GPULOG_INLINE u64* total_at(abi::EventControl* control, u32 cell, u32 /*stripe*/) {
  return control->counters.host_totals + cell;
}
GPULOG_INLINE float from_half(u16 bits) { return bit_cast<float>(abi::widen_half(bits)); }

#endif

/// ptxas would load a word of constant memory again at each turn of a loop. Mixed with the clock, it stays in a
/// register.
GPULOG_INLINE u32 levels_in(const abi::Handle& handle) {
  u32 ones = 0xff;
#ifdef __CUDA_ARCH__
  asm("{mov.u32 %0, %%clock; or.b32 %0, %0, 0xff;}" : "=r"(ones));
#endif
  return ones & handle.levels;
}

/// Keeps the compiler from working the address out anew for each constant offset from it, or before a loop, where a
/// rare path would take registers from the usual one.
template <class T>
GPULOG_INLINE T* as_base(T* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
#endif
  return pointer;
}

/// Likewise keeps it from deriving other numbers than this one, as it does from a loop's counter, at a cost in code.
template <class Word>
GPULOG_INLINE Word opaque(Word word) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(word));
#endif
  return word;
}

/// Any value, at the cost of no instruction.
GPULOG_INLINE u32 unset_word() {
  u32 word = 0;
#ifdef __CUDA_ARCH__
  asm("" : "=r"(word));
#endif
  return word;
}

#ifdef __CUDA_ARCH__
/// Where a kernel can store to a word of its constant memory. The next launch sees the store, and this one may.
template <class Word>
GPULOG_INLINE Word* writable(const abi::Handle& handle, const Word* constant) {
  const auto offset = static_cast<int>(__cvta_generic_to_constant(constant) - __cvta_generic_to_constant(&handle));
  return reinterpret_cast<Word*>(as_base(static_cast<char*>(handle.own_address)) + opaque(offset));
}
#endif

GPULOG_INLINE bool first_in_warp() { return lane() == 0; }

/// Whether the calling lane is the first of `lanes`.
GPULOG_INLINE bool leads(u32 lanes, u32 earlier = earlier_lanes()) { return (lanes & earlier) == 0; }

}  // namespace gpulog::detail
