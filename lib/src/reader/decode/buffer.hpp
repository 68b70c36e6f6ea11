#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

namespace gpulog {

/// Growable bytes that can be written through a raw pointer, with no zeroing and no check for each byte.
class Buffer {
 public:
  /// Returns the end, with room for `bytes` after it. Call `end_at` once they are written.
  char* room(std::size_t bytes) {
    if (size_ + bytes > capacity_) [[unlikely]]
      reserve(2 * (size_ + bytes));
    return data_.get() + size_;
  }
  void end_at(const char* end) noexcept { size_ = static_cast<std::size_t>(end - data_.get()); }

  // Not std::ranges::copy, which libstdc++ 12 makes a loop over bytes.
  void append(std::string_view text) { end_at(std::copy_n(text.data(), text.size(), room(text.size()))); }
  void append(char c) {
    *room(1) = c;
    ++size_;
  }
  void truncate(std::size_t size) noexcept { size_ = size; }
  void remove_prefix(std::size_t bytes) noexcept {
    if (bytes != 0) end_at(std::copy(data_.get() + bytes, data_.get() + size_, data_.get()));
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  [[nodiscard]] std::string_view view() const noexcept { return {data_.get(), size_}; }

  [[gnu::noinline]] void reserve(std::size_t capacity) {
    if (capacity <= capacity_) return;
    auto larger = std::make_unique_for_overwrite<char[]>(capacity);
    capacity_ = capacity;
    std::copy_n(data_.get(), size_, larger.get());
    data_ = std::move(larger);
  }

 private:
  std::unique_ptr<char[]> data_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace gpulog
