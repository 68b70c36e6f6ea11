#include "saved/saved_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "logs/log_names.hpp"
#include "os/in_parallel.hpp"

namespace gpulog {
namespace {

constexpr u64 kMaxComplaints = 5;
constexpr std::size_t kMostThreads = 8;

std::optional<struct stat> regular_file(int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 && S_ISREG(file.st_mode) ? std::optional{file} : std::nullopt;
}

}  // namespace

Fd open_to_read(const std::string& path) {
  return Fd{path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)};
}

SavedFile::SavedFile(std::string path, Fd fd) : path_{std::move(path)} {
  if (fd) begin(std::move(fd));
}

SavedFile SavedFile::awaited(std::string path, std::string after) {
  SavedFile file{std::move(path), {}};
  file.first_line_ = std::move(after);
  return file;
}

void SavedFile::begin(Fd fd) {
  first_line_ = path_ != "-" && regular_file(fd.get()) ? first_line_of(fd) : "";
  lines_.emplace(std::move(fd));
  is_at_start_ = true;
  has_been_replaced_ = is_damaged_ = false;
}

std::optional<std::pair<u64, u64>> SavedFile::id() const {
  const auto file = lines_ ? regular_file(lines_->fd()) : std::nullopt;
  return file ? std::optional<std::pair<u64, u64>>{{file->st_dev, file->st_ino}} : std::nullopt;
}

bool SavedFile::go_back(u64 bytes) {
  const auto file = lines_ && path_ != "-" ? regular_file(lines_->fd()) : std::nullopt;
  if (!file) return true;
  const auto size = static_cast<u64>(file->st_size);
  is_at_start_ = lines_->restart_at(size - std::min(size, bytes));
  line_number_.reset();
  bad_lines_ = 0;
  complaints_.clear();
  is_damaged_ = false;
  return is_at_start_;
}

/// The daemon renames NAME.jsonl to NAME.1.jsonl and so on, and compresses them, perhaps several times since the last
/// look. So the file that has been read is recognised by its first line.
Fd SavedFile::successor() const {
  Fd newer = open_to_read(path_);
  const std::vector<RotatedCopy> copies = copies_of(path_);
  if (copies.empty() || (lines_ && first_line_.empty())) return newer;
  for (const RotatedCopy& copy : copies) {
    Fd file = open_to_read(copy.path);
    if (!file) return {};  // It is being renamed or compressed, so look again.
    if (!first_line_.empty() && first_line_of(file) == first_line_)
      return copies_of(path_) == copies ? std::move(newer) : Fd{};
    newer = std::move(file);
  }
  if (copies_of(path_) != copies) return {};
  if (!lines_) return newer;
  if (regular_file(lines_->fd()).value().st_nlink != 0)
    return open_to_read(path_);  // Another program has moved it away.
  fmt::print(stderr, "gpulog: {} was rotated faster than it was read, so lines may have been skipped\n",
             escaped(path_, Escaping::kTerminal));
  return newer;
}

/// For when there is nothing to read. Returns whether there may be now.
bool SavedFile::move_on() {
  Fd next;
  if (lines_) {
    struct stat named{};
    const auto held = regular_file(lines_->fd());
    if (!held || stat(path_.c_str(), &named) != 0) return false;
    const bool is_same = named.st_ino == held->st_ino;
    if (is_same && held->st_size >= lseek(lines_->fd(), 0, SEEK_CUR)) return false;
    // It may have got its last lines between our read and its renaming.
    if (!is_same && !std::exchange(has_been_replaced_, true)) return true;
    next = is_same ? open_to_read(path_) : successor();
  } else {
    if (access(path_.c_str(), R_OK) != 0 && errno != ENOENT) checked(-1, "open it");
    next = successor();
  }
  if (!next) return false;
  begin(std::move(next));
  return true;
}

/// What comes before damage is still worth having, and so are the other files.
bool SavedFile::take_lines(Reach reach, Block& block) try {
  return lines_ && !is_damaged_ && lines_->take_lines(block.text, reach == Reach::kEnd);
} catch (const std::system_error&) {
  throw;
} catch (const std::runtime_error& error) {
  is_damaged_ = true;
  damage_ = fmt::format("gpulog: {}: {}; skipping the rest of it\n", escaped(path_, Escaping::kTerminal), error.what());
  return false;
}

bool SavedFile::next_block(Reach reach, Block& block) try {
  while (!take_lines(reach, block)) {
    if (reach == Reach::kRotations && move_on()) continue;
    if (lines_ && reach == Reach::kEnd) lines_->rest();
    return false;
  }
  block.starts_file = std::exchange(is_at_start_, false);
  if (block.starts_file) first_line_ = block.text.view().substr(0, block.text.view().find('\n'));
  return true;
} catch (const std::runtime_error& error) {
  throw std::runtime_error{fmt::format("{}: {}", path_, error.what())};
}

void SavedFile::count(const Block& block, const LineParser::Result& parsed) {
  if (block.starts_file) line_number_ = 0;
  for (const u64 number : parsed.bad_numbers) {
    if (++bad_lines_ > kMaxComplaints) break;
    complaints_ +=
        fmt::format("gpulog: {}{}: skipping a line that is not one of gpulog's JSON objects in UTF-8{}\n",
                    escaped(path_, Escaping::kTerminal), line_number_ ? fmt::format(":{}", *line_number_ + number) : "",
                    bad_lines_ == kMaxComplaints ? ", and any more like it" : "");
  }
  if (line_number_) *line_number_ += parsed.line_count;
}

bool SavedFile::read(Reach reach, const LineFilter& filter, const Visitor& visitor) {
  std::mutex reading;
  std::size_t blocks = 0;
  InOrder order;
  // Returns early if it `is_alone`, once the blocks come full: only then is there work for more threads.
  const auto work = [&](bool is_alone) {
    LineParser parser{filter};
    Block block;
    Buffer prepared;
    for (bool has_more = true; has_more && !order.has_failed();) {
      std::unique_lock lock{reading};
      if (!next_block(reach, block)) return false;
      const std::size_t index = blocks++;
      lock.unlock();
      const LineParser::Result* parsed = nullptr;
      order.run(
          index,
          [&] {
            parsed = &parser.parse(block.text.view());
            prepared.truncate(0);
            if (visitor.prepare) visitor.prepare(parsed->lines, prepared);
          },
          [&] {
            count(block, *parsed);
            visitor.use(parsed->lines, prepared);
          });
      has_more = !is_alone || block.text.size() < LineReader::kBlockBytes / 2;
    }
    return true;
  };
  if (work(true)) in_parallel(kMostThreads, [&work](std::size_t) { work(false); });
  return blocks != 0;
}

bool SavedFile::complain() {
  fmt::print(stderr, "{}{}", std::exchange(complaints_, {}), std::exchange(damage_, {}));
  return bad_lines_ != 0 || is_damaged_;
}

}  // namespace gpulog
