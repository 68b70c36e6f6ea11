#include "sinks/output/notice.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <climits>
#include <future>

#include "os/per_process.hpp"
#include "os/private_file.hpp"
#include "os/thread.hpp"
#include "reader/decode/utf8.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

PerProcess<Output> the_output;

/// For when there is no thread or no memory. It writes only what is sure to fit, and raises no signal.
void print_from_this_thread(std::string_view text) noexcept {
  pollfd writable{STDERR_FILENO, POLLOUT, 0};
  if (text.empty() || poll(&writable, 1, 0) != 1 || writable.revents != POLLOUT) return;
  const int error = errno;
  const BlockedSignals blocked;
  if (write(STDERR_FILENO, text.data(), std::min<std::size_t>(text.size(), PIPE_BUF)) < 0 &&
      (errno == EPIPE || errno == EFBIG)) {
    sigset_t raised;
    sigemptyset(&raised);
    sigaddset(&raised, errno == EPIPE ? SIGPIPE : SIGXFSZ);
    constexpr timespec kAtOnce{};
    sigtimedwait(&raised, nullptr, &kAtOnce);
  }
  errno = error;
}

void tell_of_no_memory() noexcept {
  static std::atomic<bool> told{false};
  if (!told.exchange(true)) print_from_this_thread("gpulog: out of memory; some records or notices will be missing\n");
}

void print_to(Output& output, std::string_view lines) {
  const auto chunk = std::make_shared<Chunk>();
  chunk->text.append(lines);
  chunk->events = {{0, lines.size()}};
  const auto written = std::make_shared<std::promise<void>>();
  const std::future<void> future = written->get_future();
  output.submit(nullptr, chunk, [written](u64 /*lost*/) { written->set_value(); });
  future.wait_for(200ms);
  if (!output.lacks_thread()) return;
  print_from_this_thread(output.take_kept());
  if (static std::atomic<bool> told{false}; !told.exchange(true))
    print_from_this_thread("gpulog: cannot start a thread (see `ulimit -u`); some lines are not shown\n");
}

/// Enlarges the buffer of a pipe or a socket. Returns how many bytes of lines that is sure to have made room for.
std::size_t make_room() {
  constexpr int kLargestPipe = 1 << 20;  // Linux's default for a user without privileges.
  int before = fcntl(STDERR_FILENO, F_GETPIPE_SZ);
  int after = before < 0 ? 0 : fcntl(STDERR_FILENO, F_SETPIPE_SZ, std::max(before, kLargestPipe));
  if (socklen_t size = sizeof before; getsockopt(STDERR_FILENO, SOL_SOCKET, SO_SNDBUF, &before, &size) == 0) {
    setsockopt(STDERR_FILENO, SOL_SOCKET, SO_SNDBUF, &kLargestPipe, size);
    getsockopt(STDERR_FILENO, SOL_SOCKET, SO_SNDBUF, &after, &size);
    return after > before ? 1 : 0;  // Enough for the notice alone.
  }
  // Whole lines can leave half of each page empty.
  return static_cast<std::size_t>(std::max(after - before, 0)) / 2;
}

/// For text that standard error has not taken by the end: what fits is squeezed in, and the rest goes to a file.
void put_away(std::string_view lines) {
  const std::size_t room = make_room();
  constexpr std::size_t kForNotice = 1024;
  std::string text{lines.substr(0, room <= kForNotice ? 0 : lines.rfind('\n', room - kForNotice) + 1)};
  lines.remove_prefix(text.size());
  if (!lines.empty()) {
    std::string path;
    const Fd file = create_private_file(temporary_directory() + "/gpulog.txt", path);
    const bool kept = file && write_all(file.get(), lines) == lines.size();
    text += fmt::format("gpulog: this output was blocked, so {} more lines {}\n", std::ranges::count(lines, '\n'),
                        kept ? "are in " + escaped(path, Escaping::kTerminal) : "were lost");
  }
  // A socket takes a write that poll would not promise. A pipe has the room.
  if (room != 0 && send(STDERR_FILENO, text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno == ENOTSOCK)
    write_all(STDERR_FILENO, text);
}

/// Made when the library is loaded, and so destroyed after the exit handlers that close sessions.
const struct AtExit {
  AtExit() = default;
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() {
    const std::shared_ptr<Output> output = the_output.existing();
    if (!output) return;
    // Ctrl-S is soon followed by Ctrl-Q, if a person is there at all.
    const Clock::time_point deadline = Clock::now() + (isatty(STDERR_FILENO) != 0 ? 10s : 0s);
    while (!output->finish() && Clock::now() < deadline) std::this_thread::sleep_for(20ms);
    if (output->finish()) return;
    try {
      start_thread("gpulog-exit",
                   [&output] {  // There, no signal is raised.
                     survive("its last lines are lost", [&output] { put_away(output->take_kept()); });
                   })
          .join();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell.
    }
  }
} kAtExit;

}  // namespace

std::shared_ptr<Output> standard_error() {
  return the_output.get([] { return std::make_shared<Output>(device_for(STDERR_FILENO), 16 << 20); });
}

void notice(std::string_view text) noexcept try {
  print_raw("gpulog: " + escaped(text, Escaping::kTerminal) + '\n');
} catch (const std::exception&) {
  tell_of_no_memory();
}

void notice(const std::exception& error, std::string_view consequence) noexcept try {
  const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  notice(fmt::format("{}; {}", is_memory ? "out of memory" : error.what(), consequence));
} catch (const std::exception&) {
  tell_of_no_memory();
}

void print_raw(std::string_view lines) noexcept try {
  if (!lines.empty()) print_to(*standard_error(), lines);
} catch (const std::exception&) {
  tell_of_no_memory();
}

}  // namespace gpulog
