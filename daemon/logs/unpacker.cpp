#include "logs/unpacker.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <stdexcept>

#include "logs/zstd.hpp"

namespace gpulog {
namespace {

class ZstdUnpacker final : public Unpacker {
 public:
  std::size_t unpack(std::string_view& packed, std::span<char> text) override {
    checked_zstd(failure_, "decompress");
    ZSTD_inBuffer in{packed.data(), packed.size(), 0};
    ZSTD_outBuffer out{text.data(), 0, 0};
    // In pieces, since a call that fails does not say how much it has written.
    while (out.pos == out.size && out.size != text.size() && failure_ == 0) {
      out.size = std::min<std::size_t>(out.size + (32 << 10), text.size());
      const std::size_t before = in.pos + out.pos;
      const std::size_t awaited = ZSTD_decompressStream(context_.get(), &out, &in);
      if (ZSTD_isError(awaited) != 0) failure_ = awaited;
      if (in.pos + out.pos != before) awaited_ = awaited;
    }
    packed.remove_prefix(in.pos);
    return out.pos;
  }

  /// A file that is being written ends between two blocks of a frame.
  [[nodiscard]] bool is_whole() const override {
    return failure_ == 0 && (awaited_ == 0 || awaited_ == kZstdBlockHeaderBytes);
  }

 private:
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::size_t awaited_ = 0;  ///< How many bytes zstd asked for last.
  std::size_t failure_ = 0;
};

class GzipUnpacker final : public Unpacker {
 public:
  GzipUnpacker() {
    constexpr int kWindowInGzip = 16 + MAX_WBITS;
    if (inflateInit2(&stream_, kWindowInGzip) != Z_OK) throw std::bad_alloc{};
  }
  ~GzipUnpacker() override { inflateEnd(&stream_); }

  std::size_t unpack(std::string_view& packed, std::span<char> text) override {
    stream_.next_in = reinterpret_cast<const Bytef*>(packed.data());
    stream_.avail_in = static_cast<uInt>(packed.size());
    stream_.next_out = reinterpret_cast<Bytef*>(text.data());
    stream_.avail_out = static_cast<uInt>(text.size());
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result == Z_STREAM_END) inflateReset(&stream_);
    if (result != Z_STREAM_END && result != Z_OK && result != Z_BUF_ERROR && stream_.avail_out == text.size())
      throw std::runtime_error{std::string{"cannot decompress: "} + zError(result)};
    packed.remove_prefix(packed.size() - stream_.avail_in);
    return text.size() - stream_.avail_out;
  }

  [[nodiscard]] bool is_whole() const override { return stream_.total_in == 0; }

 private:
  z_stream stream_{};
};

}  // namespace

std::unique_ptr<Unpacker> Unpacker::for_stream(std::string_view start) {
  if (start.starts_with(kZstdMagic)) return std::make_unique<ZstdUnpacker>();
  return start.starts_with("\x1f\x8b") ? std::make_unique<GzipUnpacker>() : nullptr;
}

}  // namespace gpulog
