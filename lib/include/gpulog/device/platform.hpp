// The few operations that differ between a GPU and a host thread. Every writer is built from these alone.
#pragma once

#include "gpulog/abi/control.hpp"
#ifndef __CUDACC_RTC__
#include "gpulog/gpulog.h"
#endif

#ifdef __CUDACC__
#define GPULOG_INLINE __host__ __device__ __forceinline__
#else
#define GPULOG_INLINE inline __attribute__((always_inline))
#endif

// Large or rare paths are calls, so that a site adds few instructions and few registers to its kernel.
// GPULOG_LEAN inlines them, for kernels that cut their registers with setmaxnreg: ptxas can then spill as it must.
#if defined(GPULOG_LEAN) && defined(__CUDA_ARCH__)
#define GPULOG_OUTLINE GPULOG_INLINE
#elif defined(__CUDACC_RTC__)
#define GPULOG_OUTLINE inline __device__ __noinline__
#else
#define GPULOG_OUTLINE inline GPULOG_HD __attribute__((noinline))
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
  __builtin_memcpy(&to, &from, sizeof to);
#endif
  return to;
}

#ifdef __CUDA_ARCH__

inline constexpr bool kOnGpu = true;

// Loads, stores and atomics are relaxed. They work on device memory, and stores on host memory too.
GPULOG_INLINE u64 load(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
GPULOG_INLINE u64 load_from_host(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}
GPULOG_INLINE void store(u64* word, u64 value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

GPULOG_INLINE void store(u32* word, u32 value) {
  asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory");
}

/// May return what this multiprocessor saw earlier in the same launch.
GPULOG_INLINE u64 load_cached(const u64* word) { return __ldca(word); }
GPULOG_INLINE void load_cached_pair(const u64* words, u64& first, u64& second) {
  const ulonglong2 pair = __ldca(reinterpret_cast<const ulonglong2*>(words));
  first = pair.x;
  second = pair.y;
}

template <class T>
GPULOG_INLINE void assume_local(const T& object) {
  __builtin_assume(__isLocal(&object));
}
template <class T>
GPULOG_INLINE T* in_global_memory(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}
GPULOG_INLINE u64 fetch_add(u64* word, u64 value) { return atomicAdd(in_global_memory(word), value); }
GPULOG_INLINE u64 fetch_or(u64* word, u64 bits) { return atomicOr(in_global_memory(word), bits); }
GPULOG_INLINE u64 fetch_and(u64* word, u64 bits) { return atomicAnd(in_global_memory(word), bits); }
GPULOG_INLINE u64 compare_swap(u64* word, u64 from, u64 to) { return atomicCAS(in_global_memory(word), from, to); }
GPULOG_INLINE void add_real(u64* word, double value) {
  atomicAdd(reinterpret_cast<double*>(in_global_memory(word)), value);
}
GPULOG_INLINE void fence() { __threadfence(); }
GPULOG_INLINE void fence_to_host() { __threadfence_system(); }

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

GPULOG_INLINE void copy_bytes(char* to, const char* from, u32 count) {
  GPULOG_NO_UNROLL
  for (; count >= 4; count -= 4, from += 4, to += 4) {  // Loads first: a store between them would make each wait.
    const char bytes[4] = {from[0], from[1], from[2], from[3]};
    GPULOG_UNROLL
    for (u32 i = 0; i < 4; ++i) to[i] = bytes[i];
  }
  GPULOG_NO_UNROLL
  for (; count != 0; --count) *to++ = *from++;
}

/// Loads 16 aligned bytes of local memory, here and now.
GPULOG_INLINE void load_own_quarter(const u32* from, u32 (&to)[4]) {
  asm volatile("ld.local.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(__cvta_generic_to_local(from))
               : "memory");
}

GPULOG_INLINE u64 clock_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
GPULOG_INLINE void pause(u32 about_ns = 2000) { __nanosleep(about_ns); }
GPULOG_INLINE void trap() { __trap(); }

GPULOG_INLINE u32 lane() {
  u32 id;
  asm("mov.u32 %0, %%laneid;" : "=r"(id));
  return id;
}
GPULOG_INLINE u32 active_lanes() { return __activemask(); }
GPULOG_INLINE u32 ballot(u32 lanes, bool vote) { return __ballot_sync(lanes, vote); }
GPULOG_INLINE u32 lanes_with_same(u32 lanes, u64 value) { return __match_any_sync(lanes, value); }
GPULOG_INLINE u32 count_of(u32 lanes) { return static_cast<u32>(__popc(lanes)); }
GPULOG_INLINE u32 first_of(u32 lanes) { return static_cast<u32>(__ffs(static_cast<int>(lanes)) - 1); }
template <class T>
GPULOG_INLINE T from_lane(u32 lanes, T value, u32 source) {
  return __shfl_sync(lanes, value, static_cast<int>(source));
}

GPULOG_INLINE bool first_in_block() { return (threadIdx.x | threadIdx.y | threadIdx.z) == 0; }
GPULOG_INLINE bool first_in_grid() {
  return (threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.x | blockIdx.y | blockIdx.z) == 0;
}

GPULOG_INLINE abi::Origin origin() {
  const u32 dimensions = (gridDim.z | blockDim.z) > 1 ? 3 : (gridDim.y | blockDim.y) > 1 ? 2 : 1;
  return {blockIdx.x, blockIdx.y | blockIdx.z << 16,
          threadIdx.x | threadIdx.y << 10 | threadIdx.z << 20 | dimensions << 30};
}

GPULOG_INLINE u32 multiprocessor() {
  u32 id;
  asm("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

GPULOG_INLINE u64* total_at(abi::EventControl* control, u32 cell, u32 stripe = multiprocessor() % abi::kStripes) {
  return &reinterpret_cast<abi::EventTables*>(control + 1)->totals[abi::striped_index(cell, stripe)];
}

GPULOG_INLINE u32 wait_place() {
  u32 warp;
  asm volatile("mov.u32 %0, %%warpid;" : "=r"(warp));
  return (multiprocessor() * 64 + warp) % abi::kWaitPlaces;
}

#else  // A host thread is a grid of one. Its loads acquire and its stores release, so it needs no fences.

inline constexpr bool kOnGpu = false;

// NOLINTBEGIN(readability-non-const-parameter): the builtins write through these pointers.
GPULOG_INLINE u64 load(const u64* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
GPULOG_INLINE void store(u64* word, u64 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
GPULOG_INLINE void store(u32* word, u32 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
GPULOG_INLINE u64 load_cached(const u64* word) { return load(word); }
GPULOG_INLINE void load_cached_pair(const u64* words, u64& first, u64& second) {
  first = load(words);
  second = load(words + 1);
}
GPULOG_INLINE u64 load_from_host(const u64* word) { return load(word); }
GPULOG_INLINE u64 fetch_add(u64* word, u64 value) { return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL); }
GPULOG_INLINE u64 fetch_or(u64* word, u64 bits) { return __atomic_fetch_or(word, bits, __ATOMIC_ACQ_REL); }
GPULOG_INLINE u64 fetch_and(u64* word, u64 bits) { return __atomic_fetch_and(word, bits, __ATOMIC_ACQ_REL); }
GPULOG_INLINE u64 compare_swap(u64* word, u64 from, u64 to) {
  __atomic_compare_exchange_n(word, &from, to, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return from;
}
// NOLINTEND(readability-non-const-parameter)
GPULOG_INLINE void add_real(u64* word, double value) {
  u64 seen = load(word);
  while (compare_swap(word, seen, bit_cast<u64>(bit_cast<double>(seen) + value)) != seen) seen = load(word);
}
template <class T>
GPULOG_INLINE void assume_local(const T& /*object*/) {}

GPULOG_INLINE void fence() {}
GPULOG_INLINE void fence_to_host() {}

/// A reader loads `low` first, so it sees a `high` that is at least as new.
GPULOG_INLINE void store_quarter(void* to, u64 low, u64 high) {
  store(static_cast<u64*>(to) + 1, high);
  store(static_cast<u64*>(to), low);
}

GPULOG_INLINE void load_own_quarter(const u32* from, u32 (&to)[4]) { __builtin_memcpy(to, from, sizeof to); }
GPULOG_INLINE void copy_bytes(char* to, const char* from, u32 count) { __builtin_memcpy(to, from, count); }
GPULOG_INLINE u64 clock_ns() { return gpulog_host_clock_ns(); }
GPULOG_INLINE void pause(u32 /*about_ns*/ = 0) { gpulog_host_pause(); }
GPULOG_INLINE void trap() { __builtin_abort(); }

GPULOG_INLINE u32 lane() { return 0; }
GPULOG_INLINE u32 active_lanes() { return 1; }
GPULOG_INLINE u32 ballot(u32 /*lanes*/, bool vote) { return vote ? 1 : 0; }
GPULOG_INLINE u32 lanes_with_same(u32 lanes, u64 /*value*/) { return lanes; }
GPULOG_INLINE u32 count_of(u32 lanes) { return lanes; }
GPULOG_INLINE u32 first_of(u32 /*lanes*/) { return 0; }
template <class T>
GPULOG_INLINE T from_lane(u32 /*lanes*/, T value, u32 /*source*/) {
  return value;
}

GPULOG_INLINE bool first_in_block() { return true; }
GPULOG_INLINE bool first_in_grid() { return true; }
GPULOG_INLINE abi::Origin origin() { return {gpulog_host_thread_id(), 0, 0}; }
GPULOG_INLINE u64* total_at(abi::EventControl* control, u32 cell, u32 /*stripe*/ = 0) {
  return control->host_totals + cell;
}
GPULOG_INLINE u32 wait_place() { return gpulog_host_thread_id() % abi::kWaitPlaces; }

#endif

GPULOG_INLINE bool first_in_warp() { return lane() == 0; }

/// How many of `lanes` come before the calling one.
GPULOG_INLINE u32 rank_in(u32 lanes) { return count_of(lanes & ((1U << lane()) - 1)); }

/// The first quarter goes last: from a host thread, that makes it the mark of a whole slot.
GPULOG_INLINE void store_slot(u32* slot, const u32 (&w)[abi::kSlotWords]) {
  GPULOG_UNROLL
  for (u32 i = abi::kSlotWords; i != 0; i -= 4)
    store_quarter(slot + i - 4, join(w[i - 4], w[i - 3]), join(w[i - 2], w[i - 1]));
}

}  // namespace gpulog::detail
