#include "logs/log_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "sinks/lines/json_format.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

/// A killed daemon can leave half a line, whose record is read again.
void remove_half_line(int fd) {
  const off_t size = lseek(fd, 0, SEEK_END);
  char last = '\n';
  if (size <= 0 || pread(fd, &last, 1, size - 1) != 1 || last == '\n') return;
  std::string end(static_cast<std::size_t>(std::min<off_t>(size, 4 << 20)), '\0');
  if (pread(fd, end.data(), end.size(), size - std::ssize(end)) != std::ssize(end)) return;
  const std::string_view half = std::string_view{end}.substr(end.rfind('\n') + 1);
  if (kJsonLineStart.starts_with(half.substr(0, kJsonLineStart.size()))) {
    checked(ftruncate(fd, size - std::ssize(half)), "remove half a line");
  } else {  // Someone else's text.
    checked(write(fd, "\n", 1), "end the last line");
  }
}

}  // namespace

bool is_stream_path(const std::string& path) {
  struct stat existing{};
  return stat(path.c_str(), &existing) == 0 && (!S_ISREG(existing.st_mode) || path.starts_with("/dev/std"));
}

Device::Traits LogFile::traits() const {
  if (is_pipe_) return kStream;
  const u64 budget = set_->budget();
  return {budget == 0 ? kFile.piece_bytes : std::min<u64>(kFile.piece_bytes, budget / LogSet::kShares / 4),
          kFile.patience};
}

void LogFile::open() {
  const std::string& path = set_->path();
  if (!is_stream_path(path)) return open_regular();
  const std::string action = fmt::format("open \"{}\"", path);
  const int fd = checked(::open(path.c_str(), O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC), action.c_str());
  stream_ = device_for(fd, Fd{fd});
  is_pipe_ = stream_->traits().piece_bytes == kStream.piece_bytes;
}

void LogFile::open_regular() {
  const std::string& path = set_->path();
  Fd file = set_->open(path, O_RDWR | O_APPEND);
  // Daemons that share a file all hold this lock, so nobody cuts a line that another is writing.
  const bool alone = flock(file.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  try {
    if (!path.ends_with(kZstdSuffix)) {
      if (alone) remove_half_line(file.get());
      flock(file.get(), LOCK_SH);
    } else if (alone) {
      end_open_frame(file.get());
      compressor_.emplace(false);
    } else {
      throw std::runtime_error{
          "another daemon writes it, and a compressed log cannot be shared; put {rank} or {pid} in its name"};
    }
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{fmt::format("cannot append to \"{}\": {}", path, error.what())};
  }
  struct stat opened{};
  checked(fstat(file.get(), &opened), "examine the log");
  size_ = static_cast<u64>(opened.st_size);
  file_ = std::move(file);
  if (std::exchange(surveyed_inode_, opened.st_ino) != opened.st_ino || size_ == 0) set_->survey();
}

void LogFile::close() {
  if (compressor_) continue_frame(compressor_->end_frame());
  compressor_.reset();
  file_ = {};
}

bool LogFile::was_moved_or_cut() const {
  struct stat named{};
  struct stat held{};
  return stat(set_->path().c_str(), &named) != 0 || fstat(file_.get(), &held) != 0 || named.st_ino != held.st_ino ||
         static_cast<u64>(held.st_size) < size_;
}

void LogFile::make_room(std::size_t bytes) {
  const u64 budget = set_->budget();
  if (budget == 0 || size_ == 0 || size_ + bytes <= budget / LogSet::kShares) return;
  if (Clock::now() >= next_rotation_) {
    close();
    try {
      set_->rotate();
      set_->set_problem(LogSet::Task::kRotating, "");
      next_rotation_ = {};
    } catch (const std::runtime_error& error) {
      set_->set_problem(LogSet::Task::kRotating, error.what());
      next_rotation_ = Clock::now() + 1s;
      room_ = set_->room_beside_copies();
    }
    open_regular();
  }
  if (size_ != 0 && size_ >= room_ && next_rotation_ != Clock::time_point{})
    throw std::runtime_error{fmt::format("\"{}\" has used up its budget, and cannot be rotated", set_->path())};
}

std::size_t LogFile::append(std::string_view lines) {
  if (!compressor_) {
    // Only a hint. It spares ext4 a reservation for each block, which is a twelfth of a flood's time.
    if (lines.size() >= kFile.piece_bytes / 2)
      fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(size_), std::ssize(lines));
    return last_write_ = append_lines(file_.get(), lines);
  }
  if (continue_frame(compressor_->add(lines))) return lines.size();
  // If the file was cut, a new frame will do.
  open_regular();
  return continue_frame(compressor_->add(lines)) ? lines.size() : 0;
}

/// The bytes mean something only right after our last ones. If they do not all land there, they are removed and the
/// file is closed; opening it again ends the frame.
bool LogFile::continue_frame(std::string_view packed) {
  last_write_ = write_all(file_.get(), packed);
  const bool landed = last_write_ == packed.size() &&
                      (packed.empty() || std::cmp_equal(lseek(file_.get(), 0, SEEK_CUR), size_ + packed.size()));
  landed ? void(size_ += packed.size()) : take_back();
  return landed;
}

std::size_t LogFile::write(std::string_view lines) {
  last_write_ = 0;
  std::size_t written = 0;
  try {
    if (const Clock::time_point now = Clock::now(); file_ && now >= next_look_) {
      next_look_ = now + 1ms;
      if (was_moved_or_cut()) close();
    }
    if (!file_ && !stream_) open();
    if (file_) make_room(compressor_ ? lines.size() / 4 : lines.size());
    written = stream_ ? stream_->write(lines) : append(lines);
    if (const int error = errno; written != lines.size())
      throw std::system_error{error, std::generic_category(), fmt::format("cannot write to \"{}\"", set_->path())};
    if (file_) size_ = static_cast<u64>(lseek(file_.get(), 0, SEEK_CUR));
    if (file_ && size_ == last_write_) set_->survey();  // It has its first line.
    set_->set_problem(LogSet::Task::kWriting, "");
  } catch (const std::exception& error) {
    set_->set_problem(LogSet::Task::kWriting, error.what());
  }
  return written;
}

void LogFile::take_back() {
  if (!file_) return;
  const int error = errno;
  remove_appended(file_.get(), std::exchange(last_write_, 0));
  compressor_.reset();  // What it would write next builds on those bytes.
  file_ = {};
  errno = error;
}

/// A compressed log stays open, since opening one walks all its blocks.
void LogFile::rest() { compressor_ ? void(continue_frame(compressor_->end_frame())) : close(); }

}  // namespace gpulog
