#include "logs/log_set.hpp"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <filesystem>
#include <numeric>
#include <ranges>

#include "logs/line_reader.hpp"
#include "logs/zstd.hpp"
#include "os/thread.hpp"
#include "saved/line_parser.hpp"
#include "sinks/output/device.hpp"

namespace gpulog {
namespace {

namespace fs = std::filesystem;

/// An access list, since an unprivileged daemon cannot give a file away.
void let_read(int fd, uid_t reader, const std::string& path) {
  constexpr auto kNoId = static_cast<__le32>(ACL_UNDEFINED_ID);
  const struct {
    posix_acl_xattr_header header;
    posix_acl_xattr_entry entries[5];
  } list{{POSIX_ACL_XATTR_VERSION},
         {{ACL_USER_OBJ, ACL_READ | ACL_WRITE, kNoId},
          {ACL_USER, ACL_READ, reader},
          {ACL_GROUP_OBJ, ACL_READ, kNoId},
          {ACL_MASK, ACL_READ, kNoId},
          {ACL_OTHER, 0, kNoId}}};
  static std::atomic<bool> has_warned{false};
  if (fsetxattr(fd, "system.posix_acl_access", &list, sizeof list, 0) != 0 && !has_warned.exchange(true))
    spdlog::warn("uid {} will not be able to read {}: {}", reader, path, std::generic_category().message(errno));
}

void move_file(const std::string& from, const std::string& to) {
  checked(rename(from.c_str(), to.c_str()), fmt::format(R"(rename "{}" to "{}")", from, to).c_str());
}

void delete_file(const std::string& path) { checked(unlink(path.c_str()), fmt::format("delete \"{}\"", path).c_str()); }

u64 bytes_in(const std::vector<RotatedCopy>& copies) {
  return std::transform_reduce(copies.begin(), copies.end(), u64{0}, std::plus{}, std::mem_fn(&RotatedCopy::bytes));
}

/// The newest copy stays plain, for shippers and followers that are still reading it.
bool awaits_compression(const RotatedCopy& copy) { return !copy.compressed && copy.age > 1; }

}  // namespace

Fd LogSet::open(const std::string& path, int flags) const {
  const auto attempt = [&] { return ::open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0640); };
  Fd file{attempt()};
  if (std::error_code ignored; !file && errno == ENOENT) {
    fs::create_directories(fs::path{path}.parent_path(), ignored);
    file = Fd{attempt()};
  }
  const int error = errno;
  if (!file) throw std::system_error{error, std::generic_category(), fmt::format("cannot open \"{}\"", path)};
  if (reader_) let_read(file.get(), *reader_, path);
  return file;
}

void LogSet::rotate() {
  const std::scoped_lock lock{names_mutex_};
  std::vector<RotatedCopy> copies = copies_of(path_);
  // Only those before the first gap have to make way, so a rotation that fails again and again moves nothing further.
  u32 gap = 1;
  for (const RotatedCopy& copy : copies) gap += copy.age == gap ? 1 : 0;
  for (const RotatedCopy& copy : copies | std::views::reverse) {
    if (copy.age < gap) move_file(copy.path, name_of_copy(path_, copy.age + 1, copy.compressed));
  }
  move_file(path_, name_of_copy(path_, 1, path_.ends_with(kZstdSuffix)));
  delete_past_budget();
}

void LogSet::delete_past_budget() {
  std::vector<RotatedCopy> copies = copies_of(path_);
  for (u64 bytes = bytes_in(copies); copies.size() > 1 && bytes > budget_ - budget_ / kShares; copies.pop_back()) {
    delete_file(copies.back().path);
    bytes -= copies.back().bytes;
    const std::scoped_lock lock{status_mutex_};
    status_.deleted_bytes += copies.back().bytes;
  }
}

void LogSet::survey() {
  const std::scoped_lock lock{names_mutex_};
  const std::vector<RotatedCopy> copies = copies_of(path_);
  const std::string line =
      first_line_of(Fd{::open((copies.empty() ? path_ : copies.back().path).c_str(), O_RDONLY | O_CLOEXEC)});
  LineParser parser;
  const std::vector<Line>& first = parser.parse(line).lines;
  if (budget_ != 0 && !is_compressing_ && std::ranges::any_of(copies, awaits_compression)) {
    start_thread("gpulog-zstd", [self = shared_from_this()] { self->compress_all(); }).detach();
    is_compressing_ = true;
  }
  const std::scoped_lock status_lock{status_mutex_};
  status_.oldest_ns = first.empty() ? std::nullopt : first.front().time_ns;
}

u64 LogSet::room_beside_copies() const {
  return std::max(budget_ - std::min<u64>(bytes_in(copies_of(path_)), budget_), budget_ / kShares);
}

void LogSet::compress_all() try {
  while (true) {
    std::unique_lock lock{names_mutex_};
    const std::vector<RotatedCopy> copies = copies_of(path_);
    // The newest first: under a flood, the oldest may be deleted before it is done.
    const auto next = std::ranges::find_if(copies, awaits_compression);
    is_compressing_ = next != copies.end();
    if (!is_compressing_) return;
    const std::string action = fmt::format("open \"{}\"", next->path);
    const Fd plain{checked(::open(next->path.c_str(), O_RDONLY | O_CLOEXEC), action.c_str())};
    lock.unlock();
    compress(plain);
  }
} catch (const std::exception& error) {
  spdlog::warn("{}; a rotated copy of {} stays uncompressed for now", error.what(), path_);
  const std::scoped_lock lock{names_mutex_};
  is_compressing_ = false;
}

/// The plain copy goes only once the compressed one is whole, on disk, and has its name.
void LogSet::compress(const Fd& plain) {
  const fs::path log{path_};
  const std::string draft = log.parent_path() / ('.' + log.filename().string() + ".compressing");
  const Fd packed = open(draft, O_WRONLY | O_TRUNC | O_NOFOLLOW);
  const std::shared_ptr<void> remove_draft{nullptr, [&draft](void*) { unlink(draft.c_str()); }};
  const auto put = [&packed](std::string_view bytes) {
    checked(write_all(packed.get(), bytes) == bytes.size() ? 0 : -1, "write a compressed copy");
  };
  Compressor compressor{true};
  std::string block(1 << 20, '\0');
  while (const ssize_t count = checked(read(plain.get(), block.data(), block.size()), "read a rotated copy"))
    put(compressor.add({block.data(), static_cast<std::size_t>(count)}));
  put(compressor.end_frame());
  struct stat original{};
  checked(fstat(plain.get(), &original), "examine a rotated copy");
  const timespec times[]{original.st_atim, original.st_mtim};
  futimens(packed.get(), times);
  checked(fdatasync(packed.get()), "write a compressed copy");

  // Rotations may have renamed or deleted it meanwhile.
  const std::scoped_lock lock{names_mutex_};
  for (const RotatedCopy& copy : copies_of(path_)) {
    if (copy.inode != original.st_ino) continue;
    move_file(draft, name_of_copy(path_, copy.age, true));
    return delete_file(copy.path);
  }
}

void LogSet::set_problem(Task task, const std::string& problem) {
  const bool is_writing = task == Task::kWriting;
  std::unique_lock lock{status_mutex_};
  if (std::exchange(is_writing ? status_.write_problem : status_.rotation_problem, problem).empty() == problem.empty())
    return;
  lock.unlock();
  if (problem.empty()) return spdlog::info("{} {} again", is_writing ? "writing to" : "rotating", path_);
  spdlog::error("{}; {}", problem,
                is_writing ? "counting its lines as lost" : "the log grows until its budget is used up");
}

LogStatus LogSet::status() const {
  const std::scoped_lock lock{status_mutex_};
  return status_;
}

}  // namespace gpulog
