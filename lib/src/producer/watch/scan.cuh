// Reads a tensor at the speed of memory.
#pragma once

#include <type_traits>

#include "statistics.hpp"

namespace gpulog::detail {

inline constexpr u32 kLoadsInFlight = 4;

template <class T>
struct alignas(16) Vector {
  T items[16 / sizeof(T)];
};

/// A tensor as rows of neighbouring elements. Each row has the same number of aligned vectors, and loose elements
/// before and after them.
template <class T>
class Rows {
 public:
  static constexpr u32 kItems = 16 / sizeof(T);

  __device__ explicit Rows(const Tensor& tensor) : tensor_{tensor}, data_{reinterpret_cast<const T*>(tensor.data)} {
    const bool is_dense = tensor.dimensions == 1;
    if (tensor.strides[0] != 1 || (!is_dense && tensor.count / kItems >> 32 != 0)) return;
    u32 most_before = loose_before(data_);
    for (u32 i = 1; i < tensor.dimensions; ++i)
      most_before = tensor.strides[i] % kItems != 0 ? kItems - 1 : most_before;
    if (tensor.sizes[0] < most_before + kItems) return;
    per_row_ = (tensor.sizes[0] - most_before) / kItems;
    vectors = is_dense ? per_row_ : tensor.count / tensor.sizes[0] * per_row_;
  }

  __device__ const uint4* vector(u64 index) const {
    const T* row = data_;
    if (tensor_.dimensions != 1) {  // In 32 bits, or the divisions take longer than the loads.
      u32 rest = static_cast<u32>(index) / static_cast<u32>(per_row_);
      index = static_cast<u32>(index) - rest * static_cast<u32>(per_row_);
#pragma unroll 1
      for (u32 i = 1; i + 1 < tensor_.dimensions; rest /= static_cast<u32>(tensor_.sizes[i++]))
        row += rest % static_cast<u32>(tensor_.sizes[i]) * tensor_.strides[i];
      row += rest * tensor_.strides[tensor_.dimensions - 1];
    }
    return reinterpret_cast<const uint4*>(row + loose_before(row)) + index;
  }

  __device__ T loose(u64 index) const {
    if (vectors == 0) return data_[offset_in(tensor_, index)];
    const u64 in_row = tensor_.sizes[0] - per_row_ * kItems;
    const T* row = data_ + offset_in(tensor_, index / in_row * tensor_.sizes[0]);
    index %= in_row;
    return row[index < loose_before(row) ? index : index + per_row_ * kItems];
  }

  u64 vectors = 0;

 private:
  __device__ static u32 loose_before(const T* row) { return (0 - reinterpret_cast<u64>(row)) % 16 / sizeof(T); }

  const Tensor& tensor_;
  const T* data_;
  u64 per_row_ = 0;
};

/// Gives a block's share of the elements to `add`, but for whole tiles that `add_tile` takes.
template <class T, class AddTile, class Add>
__device__ void scan(const Tensor& tensor, u32 block, u32 blocks, const AddTile& add_tile, const Add& add) {
  constexpr u64 kTile = kLoadsInFlight * kWatchThreads;
  const Rows<T> rows{tensor};
  for (u64 first = block * kTile + threadIdx.x; first < rows.vectors; first += blocks * kTile) {
    if (first + kTile - kWatchThreads < rows.vectors) {
      Vector<T> vectors[kLoadsInFlight];
#pragma unroll
      for (u32 i = 0; i < kLoadsInFlight; ++i)
        vectors[i] = bit_cast<Vector<T>>(__ldg(rows.vector(first + i * kWatchThreads)));
      if (add_tile(vectors)) continue;
    }
#pragma unroll 1
    for (u64 index = first; index < min(first + kTile, rows.vectors); index += kWatchThreads) {
      const auto vector = bit_cast<Vector<T>>(__ldg(rows.vector(index)));
#pragma unroll
      for (const T item : vector.items) add(item);
    }
  }
  const u64 loose = tensor.count - rows.vectors * Rows<T>::kItems;
#pragma unroll 1
  for (u64 index = block * kWatchThreads + threadIdx.x; index < loose; index += blocks * kWatchThreads)
    add(rows.loose(index));
}

/// Adds a few dozen narrow values in single precision, which keeps up with memory on any GPU. Returns false, having
/// done nothing, if one is not finite or their squares leave the range of a float.
template <class T>
__device__ bool add_floats(Partial& partial, const Vector<T> (&vectors)[kLoadsInFlight], float scale) {
  constexpr u32 kCount = kLoadsInFlight * Rows<T>::kItems;
  // A product that saturates compares at twice the rate of a comparison.
  const float per_fp16 = 0x1p30F / (kUnderFp16 * scale);
  const float per_fp8 = 0x1p30F / (kUnderFp8 * scale);
  float least = value_of(vectors[0].items[0]);
  float greatest = least;
  float sum = 0;
  float squares = 0;
  float not_zero = 0;
  float over_fp16 = 0;
  float over_fp8 = 0;
#pragma unroll
  for (const Vector<T>& vector : vectors) {
#pragma unroll
    for (const T item : vector.items) {
      const float value = value_of(item);
      least = fminf(least, value);
      greatest = fmaxf(greatest, value);
      sum += value;
      squares += value * value;
      not_zero += value != 0 ? 1.0F : 0.0F;
      over_fp16 += __saturatef(fmaf(fabsf(value), per_fp16, -0x1p30F));
      over_fp8 += __saturatef(fmaf(fabsf(value), per_fp8, -0x1p30F));
    }
  }
  if (!(squares < 1e38F) || (squares < 1e-28F && not_zero != 0)) return false;
  partial.add({least, greatest, sum, squares, kCount, kCount - __float2uint_rn(not_zero),
               kCount - __float2uint_rn(over_fp16), kCount - __float2uint_rn(over_fp8), 0, 0});
  return true;
}

/// Takes four to an instruction. The order of two 16-bit numbers is that of their high bytes.
template <class T>
__device__ void add_bytes(Partial& partial, const Vector<T> (&vectors)[kLoadsInFlight]) {
  using Word = std::conditional_t<std::is_signed_v<T>, int, u32>;
  const auto lower = [](u32 a, u32 b) { return std::is_signed_v<T> ? __vmins2(a, b) : __vminu2(a, b); };
  const auto higher = [](u32 a, u32 b) { return std::is_signed_v<T> ? __vmaxs2(a, b) : __vmaxu2(a, b); };
  u32 least = bit_cast<Vector<u32>>(vectors[0]).items[0];
  u32 greatest = least;
  Word sum = 0;
  Word squares = 0;
  u32 not_zero = 0;
#pragma unroll
  for (const Vector<T>& vector : vectors) {
    const auto words = bit_cast<Vector<u32>>(vector);
#pragma unroll
    for (const u32 word : words.items) {
      least = lower(lower(least, word), word << 8);
      greatest = higher(higher(greatest, word), word << 8);
      sum = __dp4a(static_cast<Word>(word), Word{0x01010101}, sum);
      squares = __dp4a(static_cast<Word>(word), static_cast<Word>(word), squares);
      not_zero = __dp4a((((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080, 0x01010101U, not_zero);
    }
  }
  constexpr u32 kCount = kLoadsInFlight * 16;
  const u32 zeros = kCount - not_zero / 0x80;
  partial.add({static_cast<double>(static_cast<T>(lower(least, least << 16) >> 24)),
               static_cast<double>(static_cast<T>(higher(greatest, greatest << 16) >> 24)), static_cast<double>(sum),
               static_cast<double>(squares), kCount, zeros, zeros, zeros, 0, 0});
}

__device__ inline Partial over_warp(Partial partial) {
#pragma unroll 1
  for (u32 distance = 16; distance != 0; distance /= 2) {
    const auto other = [distance](auto value) { return from_lane(~0U, value, lane() ^ distance); };
    partial.add({other(partial.least), other(partial.greatest), other(partial.sum), other(partial.squares),
                 other(partial.finite), other(partial.zeros), other(partial.under_fp16), other(partial.under_fp8),
                 other(partial.nans), other(partial.infinities)});
  }
  return partial;
}

/// Leaves the figures of this block's share in `space`. All its threads call it.
template <bool kFloatsOnly>
__device__ void measure_share(const Tensor& tensor, float scale, WatchSpace& space) {
  constexpr u32 kWarps = kWatchThreads / 32;
  __shared__ alignas(Partial) char memory[sizeof(Partial) * kWarps];
  auto* of_warps = reinterpret_cast<Partial*>(memory);
  Partial partial;
  const auto measure = [&](auto zero) {
    using T = decltype(zero);
    const auto add = [&](T item) { partial.add(value_of(item), scale); };
    const auto add_tile = [&](const Vector<T>(&vectors)[kLoadsInFlight]) {
      if constexpr (std::is_integral_v<T> && sizeof(T) == 1) {
        add_bytes(partial, vectors);
      } else if constexpr (std::is_same_v<decltype(value_of(zero)), float>) {
        return add_floats(partial, vectors, scale);
      } else {
#pragma unroll
        for (const Vector<T>& vector : vectors) {
#pragma unroll
          for (const T item : vector.items) add(item);
        }
      }
      return true;
    };
    scan<T>(tensor, blockIdx.x - tensor.first_block, tensor.blocks, add_tile, add);
  };
  if constexpr (kFloatsOnly) {
    visit_float(tensor.type, measure);
  } else {
    visit_number(tensor.type, measure);
  }
  partial = over_warp(partial);
  if (lane() == 0) of_warps[threadIdx.x / 32] = partial;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (u32 warp = 1; warp < kWarps; ++warp) partial.add(of_warps[warp]);
  space.partials[blockIdx.x] = partial;
}

/// Adds up what the tensor's blocks have left. A whole warp calls it.
__device__ inline Partial gather_shares(const Tensor& tensor, const WatchSpace& space) {
  Partial partial;
  for (u32 block = lane(); block < tensor.blocks; block += 32) partial.add(space.partials[tensor.first_block + block]);
  return over_warp(partial);
}

/// Whether all other blocks have finished. If so, this one sees what their first threads wrote.
__device__ inline bool is_last_block(WatchSpace& space) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    fence();
    is_last = fetch_add(&space.blocks_done, 1) == gridDim.x - 1;
    if (is_last) {
      fence();
      space.blocks_done = 0;
    }
  }
  __syncthreads();
  return is_last;
}

}  // namespace gpulog::detail
