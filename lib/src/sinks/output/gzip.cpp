#include "sinks/output/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <memory>
#include <stdexcept>

namespace gpulog {

GzipPart::GzipPart(std::string_view text)
    : text_bytes{text.size()},
      check{static_cast<u32>(crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size()))} {
  constexpr int kBareWindow = -15;
  constexpr std::size_t kFlushBytes = 16;
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kBareWindow, 8, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc{};
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> owner{&stream, deflateEnd};
  bytes.resize(deflateBound(&stream, text.size()) + kFlushBytes);
  stream.next_in = reinterpret_cast<const Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_out = static_cast<uInt>(bytes.size());
  if (deflate(&stream, Z_SYNC_FLUSH) != Z_OK || stream.avail_out == 0) throw std::runtime_error{"cannot compress"};
  bytes.resize(stream.total_out);
}

void GzipFrame::note(const GzipPart& part) {
  check_ = static_cast<u32>(crc32_combine(check_, part.check, static_cast<z_off_t>(part.text_bytes)));
  text_bytes_ += static_cast<u32>(part.text_bytes);
}

std::string GzipFrame::end() const {
  const std::array<u32, 2> sums{check_, text_bytes_};
  return std::string{"\x03\0", 2}  // An empty last block.
      .append(reinterpret_cast<const char*>(sums.data()), sizeof sums);
}

std::string gzip(std::string_view text) {
  const GzipPart part{text};
  GzipFrame frame;
  frame.note(part);
  return std::string{GzipFrame::kStart} + part.bytes + frame.end();
}

}  // namespace gpulog
