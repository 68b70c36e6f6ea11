#include "logs/line_reader.hpp"

#include <fcntl.h>

namespace gpulog {

std::optional<std::string_view> LineReader::next() {
  const std::size_t end = buffer_.view().find('\n', searched_);
  searched_ = end == std::string::npos ? buffer_.size() : end + 1;
  if (end == std::string::npos) return std::nullopt;
  const std::size_t start = std::exchange(start_, end + 1);
  return buffer_.view().substr(start, end - start);
}

std::size_t LineReader::read_into(Buffer& bytes) {
  ssize_t count = read(fd_.get(), bytes.room(read_bytes_), read_bytes_);
  if (count == static_cast<ssize_t>(read_bytes_)) read_bytes_ = std::min(2 * read_bytes_, kBlockBytes);
  if (count < 0 && errno == ECONNRESET) count = 0;
  bytes.truncate(bytes.size() + static_cast<std::size_t>(checked(count, "read")));
  return static_cast<std::size_t>(count);
}

std::size_t LineReader::unpack() {
  for (;;) {
    // zstd takes a run of calls that bring it nothing for an error.
    if (still_packed_.empty() && !has_output_left_) {
      packed_.truncate(0);
      if (read_into(packed_) == 0) return 0;
      still_packed_ = packed_.view();
    }
    const std::size_t count = unpacker_->unpack(still_packed_, {buffer_.room(read_bytes_), read_bytes_});
    has_output_left_ = count == read_bytes_;
    if (has_output_left_) read_bytes_ = std::min(2 * read_bytes_, kBlockBytes);
    buffer_.truncate(buffer_.size() + count);
    if (count != 0) return count;
  }
}

std::size_t LineReader::fill() {
  buffer_.remove_prefix(start_);
  searched_ -= std::exchange(start_, 0);
  if (buffer_.size() > kMaxLineBytes) throw std::runtime_error{"a line is longer than 256 MiB"};
  if (unpacker_) return unpack();
  const std::size_t count = read_into(buffer_);
  if (buffer_.size() < Unpacker::kMagicBytes || std::exchange(has_begun_, true)) return count;
  unpacker_ = Unpacker::for_stream(buffer_.view());
  if (!unpacker_) return count;
  std::swap(packed_, buffer_);
  searched_ = 0;
  still_packed_ = packed_.view();
  return unpack();
}

bool LineReader::take_lines(Buffer& lines, bool is_final) {
  std::size_t end = 0;
  while ((end = buffer_.view().substr(searched_).rfind('\n') + 1) == 0) {
    searched_ = buffer_.size();
    if (fill() != 0) continue;
    if (is_final && unpacker_ && !unpacker_->is_whole())
      throw std::runtime_error{"the compressed data is cut short or damaged"};
    if (!is_final || buffer_.size() == 0) return false;
    buffer_.append('\n');
  }
  end += searched_;
  std::swap(lines, buffer_);
  buffer_.truncate(0);
  buffer_.append(lines.view().substr(end));
  lines.truncate(end);
  lines.remove_prefix(std::exchange(start_, 0));
  searched_ = buffer_.size();
  return true;
}

bool LineReader::restart_at(u64 offset) {
  std::array<char, Unpacker::kMagicBytes> start{};
  checked(pread(fd_.get(), start.data(), start.size(), 0), "read");
  if (Unpacker::for_stream({start.data(), start.size()})) offset = 0;
  checked(lseek(fd_.get(), static_cast<off_t>(offset), SEEK_SET), "seek");
  rest();
  has_begun_ = offset != 0;
  while (offset != 0 && !next() && fill() != 0) {
  }
  return offset == 0;
}

std::string first_line_of(const Fd& file) {
  LineReader reader{Fd{fcntl(file.get(), F_DUPFD_CLOEXEC, 0)}};
  try {
    reader.fill();
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): then it has no line.
  }
  lseek(file.get(), 0, SEEK_SET);
  return std::string{reader.next().value_or("")};
}

}  // namespace gpulog
