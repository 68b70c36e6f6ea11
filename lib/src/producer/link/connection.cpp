#include "producer/link/connection.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "transport/socket.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;
using Cause = Absence::Cause;

constexpr auto kLookEvery = 250ms;
constexpr auto kReconnectEvery = 50ms;  // A restart should be over before the library starts reading.
constexpr auto kAskAgainAfter = 10s;

bool has_stopped_lately(const std::string& socket) {
  constexpr time_t kSeconds = 3600;
  struct stat note{};
  return stat(stop_note_of(socket).c_str(), &note) == 0 && time(nullptr) - note.st_mtime < kSeconds;
}

}  // namespace

Connection::Connection(std::vector<std::string> sockets) : sockets_{std::move(sockets)} {
  in_child_.emplace([this] {
    ::close(socket_.get());
    ::close(life_sign_.get());
    for (const auto& [message, fd] : backlog_) ::close(fd.get());
  });
}

Connection::~Connection() {
  const auto held = hold_forks();
  in_child_.reset();
  socket_ = {};
  life_sign_ = {};
  backlog_.clear();
}

void Connection::set_life_sign(Fd sign) { life_sign_ = GuardedFd{std::move(sign)}; }

bool Connection::connect(Clock::time_point now) {
  if (socket_ || now < next_attempt_ || absence_.cause == Cause::kClosedByProgram) return false;
  next_attempt_ = now + (absence_.cause == Cause::kGone ? kReconnectEvery : kLookEvery);
  std::string failures;
  bool any_exists = false;
  for (const std::string& path : sockets_) {
    try {
      const auto held = hold_forks();
      socket_ = GuardedFd{connect_to(path, SOCK_SEQPACKET)};
      checked(socket_.get(), "examine a socket");
    } catch (const std::runtime_error& error) {
      const auto* system = dynamic_cast<const std::system_error*>(&error);
      const bool exists = system == nullptr || system->code() != std::errc::no_such_file_or_directory;
      if (exists || sockets_.size() == 1) failures += (failures.empty() ? "" : "; ") + std::string{error.what()};
      any_exists = any_exists || exists || has_stopped_lately(path);
      continue;
    }
    path_ = path;
    absence_ = {Cause::kSilent, fmt::format("the daemon at {} does not answer", path)};
    send(Message::make(MessageType::kHello, ++token_), life_sign_.get());
    return true;
  }
  if (token_ == 0)
    absence_ = {any_exists ? Cause::kUnreachable : Cause::kNeverSeen, failures.empty() ? Absence{}.text : failures};
  return false;
}

void Connection::send(const Message& message, int fd) {
  // A daemon that has hung up may have said why, which `receive` is about to find.
  if (!socket_ || note_if_closed(socket_.get()) ||
      (backlog_.empty() && (send_message(socket_.get(), message, fd) || errno != EAGAIN)))
    return;
  const auto held = hold_forks();
  backlog_.emplace_back(message, GuardedFd{Fd{fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)}});
}

bool Connection::note_if_closed(int fd) {
  if (fd >= 0) return false;
  absence_ = {Cause::kClosedByProgram,
              "the program has closed gpulog's descriptors, as closefrom does, so the daemon is out of reach; open the "
              "session after that"};
  silent_ = true;
  return true;
}

void Connection::send_backlog() {
  while (!backlog_.empty()) {
    const auto& [message, fd] = backlog_.front();
    if (!send_message(socket_.get(), message, fd.get()) && errno == EAGAIN) return;
    const auto held = hold_forks();
    backlog_.pop_front();
  }
}

Received Connection::receive() {
  if (!socket_) return {};
  if (note_if_closed(socket_.get())) {
    close(absence_.text);
    return {Received::State::kClosed};
  }
  try {
    Received received = receive_message(socket_.get());
    if (received.state == Received::State::kMessage) note(received.message);
    if (received.state == Received::State::kClosed) close(fmt::format("the daemon at {} has gone", path_));
    return received;
  } catch (const std::runtime_error& error) {
    close(fmt::format("cannot talk to the daemon at {}: {}", path_, error.what()));
    return {Received::State::kClosed};
  }
}

void Connection::note(const Message& message) {
  silent_ = false;
  if (message.type == MessageType::kWelcome) welcome_ = message;
  if (message.type != MessageType::kRefused) return;
  absence_ = {message.id == 0 ? Cause::kRefusedSession : Cause::kRefusedRing,
              fmt::format("the daemon at {} refused: {}", path_, message.text())};
  if (message.id == 0) welcome_.reset();
}

void Connection::close(std::string why) {
  const auto held = hold_forks();
  socket_ = {};
  backlog_.clear();
  welcome_.reset();
  silent_ = false;
  if (absence_.cause == Cause::kRefusedSession) {
    next_attempt_ = Clock::now() + kAskAgainAfter;
  } else if (absence_.cause != Cause::kClosedByProgram) {
    absence_ = {Cause::kGone, std::move(why)};
  }
}

}  // namespace gpulog
