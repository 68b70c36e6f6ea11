#pragma once

#include <optional>
#include <string>

#include "gpulog/abi/base.hpp"
#include "logs/unpacker.hpp"
#include "os/fd.hpp"
#include "reader/decode/buffer.hpp"

namespace gpulog {

/// Splits what arrives on an fd into lines, having decompressed it if it is zstd or gzip.
class LineReader {
 public:
  static constexpr std::size_t kBlockBytes = 1 << 20;  ///< Reads grow to this, as long as they come back full.
  static constexpr std::size_t kMaxLineBytes = 256 << 20;

  explicit LineReader(Fd fd) : fd_{std::move(fd)} {}

  /// The next whole line that has been read, without its ending. Valid until the next call.
  std::optional<std::string_view> next();

  /// Reads until more text has come, and returns how much; zero at the end. Throws on an error, or a line past the
  /// limit.
  std::size_t fill();

  /// Reads until there are whole lines, and replaces `lines` with them. Returns false at the end. With `is_final`, a
  /// last line needs no ending, and compressed input that has been cut short throws.
  bool take_lines(Buffer& lines, bool is_final);

  /// Goes on from the first line that begins after `offset` of a regular file. Returns true if it goes on from the
  /// start instead, as it does for zero and in a compressed file.
  bool restart_at(u64 offset);

  /// Frees its memory, once all has been read.
  void rest() { *this = LineReader{std::move(fd_)}; }

  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  std::size_t read_into(Buffer& bytes);
  std::size_t unpack();

  Fd fd_;
  Buffer buffer_;
  std::size_t start_ = 0;
  std::size_t searched_ = 0;
  std::size_t read_bytes_ = 64 << 10;
  bool has_begun_ = false;
  std::unique_ptr<Unpacker> unpacker_;
  Buffer packed_;
  std::string_view still_packed_;
  bool has_output_left_ = false;
};

/// Empty if the file has no whole line, or cannot be read. It tells a log from its neighbours, compressed or not.
/// The file is left at its start.
std::string first_line_of(const Fd& file);

}  // namespace gpulog
