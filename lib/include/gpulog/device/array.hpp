// gpulog::array, which logs the elements of an array where the array itself would log its address.
#pragma once

#include "gpulog/device/values.hpp"

namespace gpulog {
namespace detail {

template <class T>
inline constexpr bool kIsScalar = false;
template <char kCode, class Bits>
inline constexpr bool kIsScalar<Scalar<kCode, Bits>> = true;

template <class T>
GPULOG_INLINE auto lower_element(const T& element) {
  static_assert(kIsScalar<decltype(lower(element))>, "gpulog: the elements of an array must be numbers");
  return lower(element);
}

template <u32 kRows, u32 kColumns, class Source>
GPULOG_INLINE auto block_of(const Source& source) {
  Block<decltype(source(0, 0)), kRows, kColumns> block;
  GPULOG_UNROLL
  for (u32 i = 0; i < block.kCount; ++i) block.items[i] = source(i / kColumns, i % kColumns);
  return block;
}

template <class Count>
GPULOG_INLINE u64 at_least_zero(Count count) {
  if constexpr (sizeof(Count) <= 4) return count > 0 ? static_cast<u32>(count) : 0U;  // Which takes fewer instructions.
  return count > 0 ? static_cast<u64>(count) : 0;
}

template <u32 kDimensions, class Source>
GPULOG_INLINE auto run_of(const Source& source, u64 rows, u64 columns) {
  return Run<Source, decltype(source(0, 0)), kDimensions>{source, rows, columns};
}

template <class T>
struct Contiguous {
  const T* data;
  GPULOG_INLINE auto operator()(u64 /*row*/, u64 column) const { return lower_element(data[column]); }
};

template <class T>
struct Strided {
  const T* data;
  i64 stride;
  GPULOG_INLINE auto operator()(u64 row, u64 column) const {
    return lower_element(as_base(data + static_cast<i64>(row) * stride)[column]);
  }
};

template <class Row>
struct Nested {
  const Row* rows;
  GPULOG_INLINE auto operator()(u64 row, u64 column) const { return lower_element(rows[row][column]); }
};

/// `Value` is what an element is, where the subscript gives a proxy.
template <class Container, class Value>
struct Subscripted {
  const Container& container;
  GPULOG_EITHER_SIDE
  GPULOG_INLINE auto operator()(u64 /*row*/, u32 column) const {
    return lower_element(static_cast<Value>(container[column]));
  }
};

GPULOG_DETECT_(kIsMatrixFragment, any<T>().x[T::num_elements - 1]);
GPULOG_DETECT_(kCountsElements, char[T::kElements]);

}  // namespace detail

// An array that may be in registers is copied, since an index that varies would move it out of them. A larger one is in
// memory, and a loop reads it.
template <class T, u64 kSize>
GPULOG_INLINE auto array(const T (&elements)[kSize]) {
  if constexpr (kSize <= 128) {
    return detail::block_of<0, kSize>(detail::Contiguous<T>{elements});
  } else {
    return detail::run_of<1>(detail::Contiguous<T>{elements}, 1, kSize);
  }
}

template <class T, u64 kRows, u64 kColumns>
GPULOG_INLINE auto array(const T (&elements)[kRows][kColumns]) {
  if constexpr (kRows * kColumns <= 64) {
    return detail::block_of<kRows, kColumns>(detail::Nested<T[kColumns]>{elements});
  } else {
    return detail::run_of<2>(detail::Nested<T[kColumns]>{elements}, kRows, kColumns);
  }
}

/// A wmma fragment, or a class with a fixed number of elements, such as std::array and cutlass::Array.
template <class Fragment, class = typename detail::When<__is_class(Fragment)>::Type>
GPULOG_INLINE auto array(const Fragment& fragment) {
  if constexpr (detail::kIsMatrixFragment<Fragment>) {
    return array(fragment.x);
  } else {
    const detail::Subscripted<Fragment, typename Fragment::value_type> source{fragment};
    if constexpr (detail::kCountsElements<Fragment>) {
      return detail::block_of<0, Fragment::kElements>(source);
    } else {
      static_assert(__is_trivially_copyable(Fragment) && sizeof(char[Fragment{}.size()]) != 0,
                    "gpulog: this has no fixed size; use gpulog::array(pointer, count)");
      return detail::block_of<0, Fragment{}.size()>(source);
    }
  }
}

template <class T, class Count>
GPULOG_INLINE auto array(const T* elements, Count count) {
  return detail::run_of<1>(detail::Contiguous<T>{elements}, 1, detail::at_least_zero(count));
}

/// Each row starts `stride` elements after the one before.
template <class T, class Rows, class Columns>
GPULOG_INLINE auto array(const T* elements, Rows rows, Columns columns, i64 stride) {
  return detail::run_of<2>(detail::Strided<T>{elements, stride}, detail::at_least_zero(rows),
                           detail::at_least_zero(columns));
}

}  // namespace gpulog
