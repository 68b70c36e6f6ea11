#pragma once

#include <memory>
#include <span>
#include <string_view>

namespace gpulog {

/// Decompresses a stream of zstd frames or gzip members.
class Unpacker {
 public:
  static constexpr std::size_t kMagicBytes = 4;

  /// By the stream's first bytes. Null if it is not compressed.
  static std::unique_ptr<Unpacker> for_stream(std::string_view start);

  Unpacker() = default;
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;
  virtual ~Unpacker() = default;

  /// Takes from the front of `packed`, and returns how much of `text` it has filled. If the data is damaged, it gives
  /// what came before, and the next call throws.
  virtual std::size_t unpack(std::string_view& packed, std::span<char> text) = 0;

  /// Whether the stream may end here.
  [[nodiscard]] virtual bool is_whole() const = 0;
};

}  // namespace gpulog
