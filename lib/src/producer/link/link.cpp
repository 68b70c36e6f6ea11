#include "producer/link/link.hpp"

#include <fmt/format.h>
#include <poll.h>

#include "os/thread.hpp"
#include "sinks/output/notice.hpp"
#include "sinks/series/kernel_report.hpp"
#include "sinks/series/summary.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr auto kAnswerWithin = 1s;
constexpr auto kFlushPatience = 3s;
constexpr auto kClosePatience = 500ms;  // The daemon has its own mapping, so it can finish without us.

// Unread records die with the job, so they wait for a new daemon only as long as a restart takes. One that is there
// and has yet to map the ring gets longer, but less than the writers' patience.
constexpr auto kRestartWithin = 500ms;
constexpr auto kMappedWithin = 2s;

bool is_closed(const Segment& segment) { return (load_shared(&segment.status().flags) & abi::kClosed) != 0; }

}  // namespace

Link::Link(Collector* collector, std::function<void(const Message&)> obey)
    : collector_{collector}, obey_{std::move(obey)}, daemon_{socket_candidates()} {
  if (collector_ != nullptr) return;
  waker_.emplace();
  {
    const auto held = hold_forks();
    daemon_.set_life_sign(life_sign_.emplace().take_fd());
  }
  daemon_.connect(Clock::now());
  thread_ = start_thread("gpulog-link", [this] {
    life_sign_->raise();
    run();
    life_sign_->lower();
  });
}

Link::~Link() {
  if (thread_.joinable()) {
    {
      const std::scoped_lock lock{mutex_};
      stopping_ = true;
    }
    wake();
    thread_.join();
  }
  survive("there is no summary", [this] {
    const std::string summary =
        local_ && collector_ == nullptr ? local_->describe(summary_of) + local_->describe(kernel_report_of) : "";
    if (has_granted_ && !summary.empty()) notice("a daemon read part of this run; what follows covers only the rest");
    print_raw(summary);
  });
  local_.reset();
}

void Link::wake() const {
  if (waker_) waker_->wake();
}

void Link::send(const Message& message, int fd) {
  daemon_.send(message, fd);
  if (daemon_.has_backlog()) wake();
}

void Link::offer(u64 id, const Entry& entry) {
  if (entry.custody == Custody::kDaemon || entry.custody == Custody::kDone) return;
  const SharedMemory& memory = entry.segment->memory();
  Message message = Message::make(MessageType::kOffer, id, memory.bytes);
  message.transport = static_cast<u64>(memory.transport);
  if (const int fd = entry.segment->fd(); !daemon_.note_if_closed(fd)) send(message, fd);
}

void Link::advance(u64 id, Entry& entry, CustodyEvent event) {
  const auto [next, action] = next_custody(entry.custody, event);
  if (std::exchange(entry.custody, next) != next) entry.since = Clock::now();
  switch (action) {
    case CustodyAction::kGrant: grant(id, entry); break;
    case CustodyAction::kRead: read_here(id, entry); break;
    case CustodyAction::kWithdraw: send(Message::make(MessageType::kWithdraw, id)); break;
    case CustodyAction::kStopFeed:
      entry.feed->end(Ending::kHandOver);
      local_->wake();
      break;
    case CustodyAction::kNone: break;
  }
  changed_.notify_all();
}

void Link::grant(u64 id, const Entry& entry) {
  store_shared(&entry.segment->status().owner, daemon_.token());
  send(Message::make(MessageType::kGrant, id));
  has_granted_ = has_granted_ || entry.custody == Custody::kDaemon;
  if (told_ != Told::kHere && told_ != Told::kOfFailure) return;
  const auto is_read_here = [](const auto& other) {
    return other.second.custody == Custody::kLibrary || other.second.custody == Custody::kHandingOver;
  };
  if (std::ranges::any_of(entries_, is_read_here)) return;
  told_ = Told::kNothing;
  notice(fmt::format("records now go to the daemon at {}", daemon_.path()));
}

void Link::read_here(u64 id, Entry& entry) try {
  if (!local_) local_ = std::make_unique<LocalReader>(collector_, rescue_file_);
  store_shared(&entry.segment->status().owner, 0);
  if (told_ != Told::kTooEarly) tell_of_reading_here();
  const bool meant_for_daemon = daemon_.absence().cause != Absence::Cause::kNeverSeen;
  entry.feed = local_->read(*entry.segment, meant_for_daemon, [this, id](const Stop& stop) {
    if (stop.failed())
      survive("a ring is no longer read", [&stop] { notice("stopped reading a ring: " + stop.problem); });
    const std::scoped_lock lock{mutex_};
    const auto found = entries_.find(id);
    if (found == entries_.end()) return;
    found->second.feed.reset();
    advance(id, found->second,
            stop.reason == Stop::Reason::kHandedOver ? CustodyEvent::kFeedStopped : CustodyEvent::kFeedFinished);
  });
} catch (const std::exception& error) {
  entry.custody = Custody::kWaiting;  // To be tried again.
  if (std::exchange(told_, Told::kOfFailure) == Told::kOfFailure) return;
  wake();
  notice(error, "cannot read the records here");
}

void Link::tell_of_reading_here() {
  if (collector_ != nullptr || told_ != Told::kNothing) return;
  told_ = Told::kHere;
  notice(daemon_.absence().text + "; printing messages here, and a summary at exit");
}

bool Link::is_overdue(const Entry& entry) const {
  if (entry.custody != Custody::kWaiting) return false;
  // A daemon whose connection the program has closed is still there, and needs its time to let go.
  if (!daemon_.is_open() && is_closed(*entry.segment) && daemon_.absence().cause != Absence::Cause::kClosedByProgram)
    return true;
  return Clock::now() - entry.since >= (daemon_.is_open() ? kMappedWithin : Clock::duration{kRestartWithin});
}

void Link::rescue_overdue() {
  for (auto& [id, entry] : entries_) {
    if (is_overdue(entry)) advance(id, entry, CustodyEvent::kOverdue);
  }
}

void Link::handle(const Received& received) {
  const Message& message = received.message;
  if (message.type == MessageType::kReport) {
    std::string text(std::min<u64>(message.value, 64 << 20), '\0');
    text.resize(static_cast<std::size_t>(std::max<ssize_t>(pread(received.fd.get(), text.data(), text.size(), 0), 0)));
    report_ = std::move(text);
  }
  // A daemon that has taken over from another knows of no trace.
  if (message.type == MessageType::kWelcome) obey_(Message::make(MessageType::kTrace));
  if (message.type != MessageType::kMapped && message.type != MessageType::kRefused) return obey_(message);
  const bool mapped = message.type == MessageType::kMapped;
  if (const auto found = entries_.find(message.id); found != entries_.end()) {
    advance(message.id, found->second, mapped ? CustodyEvent::kMapped : CustodyEvent::kRefused);
  } else if (mapped) {
    send(Message::make(MessageType::kWithdraw, message.id));
  }
}

void Link::receive() {
  for (int count = 0; count < 64; ++count) {
    const bool was_welcomed = daemon_.welcome().has_value();
    const Received received = daemon_.receive();
    if (received.state == Received::State::kNothing) return;
    if (received.state == Received::State::kMessage) handle(received);
    if (received.state == Received::State::kClosed) obey_(Message::make(MessageType::kTrace));
    for (auto& [id, entry] : entries_) {
      if (received.state == Received::State::kClosed) advance(id, entry, CustodyEvent::kDaemonGone);
      // A second welcome comes from a new daemon that inherited the connection, and may have missed an offer.
      if (was_welcomed && received.message.type == MessageType::kWelcome) offer(id, entry);
    }
  }
}

void Link::attend() {
  waker_->clear();
  daemon_.send_backlog();
  receive();
  if (daemon_.connect(Clock::now())) {
    for (const auto& [id, entry] : entries_) offer(id, entry);
  }
  rescue_overdue();
}

/// No poll is endless, since the program may close its descriptors and give their numbers to files that are never
/// ready.
void Link::run() {
  for (Lock lock{mutex_}; !stopping_; changed_.notify_all()) {
    const auto events = static_cast<short>(POLLIN | (daemon_.has_backlog() ? POLLOUT : 0));
    std::array<pollfd, 2> watched{{{waker_->fd(), POLLIN, 0}, {daemon_.fd(), events, 0}}};
    const bool settled =
        watched[0].fd >= 0 && watched[1].fd >= 0 &&
        std::ranges::none_of(entries_, [](const auto& entry) { return entry.second.custody == Custody::kWaiting; });
    lock.unlock();
    if (poll(watched.data(), watched.size(), settled ? 250 : 50) < 0) std::this_thread::sleep_for(50ms);
    lock.lock();
    survive("records may go to the daemon late, or not at all", [this] { attend(); });
  }
}

bool Link::daemon_takes_cuda_ipc() {
  Lock lock{mutex_};
  if (!changed_.wait_for(lock, kAnswerWithin, [this] { return !daemon_.is_worth_waiting_for() || daemon_.welcome(); }))
    daemon_.note_silence();
  return daemon_.is_worth_waiting_for() && daemon_.welcome()->value != 0;
}

bool Link::add(const std::shared_ptr<Segment>& segment, bool daemon_only) {
  Lock lock{mutex_};
  const u64 id = ++last_id_;
  const Custody unanswered = daemon_only ? Custody::kTrying : Custody::kWaiting;
  Entry& entry = entries_[id] = {segment, unanswered, Clock::now(), nullptr,
                                 std::make_unique<ClosedOnDismissal>(segment->view().header())};
  offer(id, entry);
  const auto is_settled = [&] { return entry.custody != unanswered || !daemon_.is_worth_waiting_for(); };
  // A slow import of CUDA IPC says nothing of how soon a memfd will be mapped.
  if (!changed_.wait_for(lock, kAnswerWithin, is_settled) && !daemon_only) daemon_.note_silence();
  if (entry.custody == unanswered) advance(id, entry, CustodyEvent::kOverdue);
  if (!daemon_only || entry.custody != Custody::kDone) return true;
  entries_.erase(id);
  return false;
}

bool Link::has_daemon() {
  const std::scoped_lock lock{mutex_};
  return daemon_.welcome().has_value();
}

void Link::tell(const Message& message) {
  const std::scoped_lock lock{mutex_};
  send(message);
}

void Link::announce() {
  const std::scoped_lock lock{mutex_};
  if (told_ == Told::kTooEarly) told_ = Told::kNothing;
  if (std::ranges::any_of(entries_, [](const auto& entry) { return entry.second.custody == Custody::kLibrary; })) {
    tell_of_reading_here();
  } else if (daemon_.welcome() && !daemon_.welcome()->text().empty() && isatty(STDERR_FILENO) != 0) {
    notice(fmt::format("records go to {}", daemon_.welcome()->text()));
  }
}

bool Link::await_delivery(Lock& lock, const std::vector<u64>& ids, Clock::duration daemon_patience) {
  std::map<u64, u64> requests;
  for (const u64 id : ids) {
    Entry& entry = entries_.at(id);
    requests[id] = __atomic_add_fetch(&entry.segment->status().flush_requested, 1, __ATOMIC_ACQ_REL);
    if (entry.feed) entry.feed->hurry();
  }
  if (local_) local_->wake();
  if (daemon_.is_worth_waiting_for() && !daemon_.has_backlog()) send(Message::make(MessageType::kWake));

  const Clock::time_point began = Clock::now();
  Clock::time_point last_progress = began;
  for (u64 last_signs = 0;;) {
    rescue_overdue();
    u64 signs = 0;
    bool pending = false;
    bool only_daemon = true;
    for (const auto& [id, request] : requests) {
      const auto found = entries_.find(id);
      if (found == entries_.end() || found->second.custody == Custody::kDone) continue;
      const Entry& entry = found->second;
      const abi::Progress& progress = entry.segment->view().header().progress;
      // The library's feed has more to write after the last record of a closed ring.
      const bool closed = is_closed(*entry.segment);
      if (load_shared(&progress.flush_done) >= request && !(closed && entry.feed)) continue;
      // A daemon needs no waiting for on a closed ring that is merely queued.
      const bool with_daemon = entry.custody == Custody::kDaemon;
      signs += load_shared(&progress.cursor) + (closed && with_daemon ? 0 : load_shared(&progress.heartbeat));
      pending = true;
      only_daemon = only_daemon && with_daemon;
    }
    if (!pending) return true;
    const Clock::time_point now = Clock::now();
    if (std::exchange(last_signs, signs) != signs) last_progress = now;
    if (now - last_progress >= (only_daemon ? daemon_patience : kFlushPatience)) return false;
    changed_.wait_for(lock, std::clamp<Clock::duration>((now - began) / 4, 50us, 5ms));
  }
}

bool Link::flush() {
  Lock lock{mutex_};
  std::vector<u64> ids;
  for (const auto& [id, entry] : entries_) {
    if (entry.custody != Custody::kTrying) ids.push_back(id);
  }
  return await_delivery(lock, ids, kFlushPatience);
}

std::string Link::kernel_report() {
  Lock lock{mutex_};
  report_.reset();
  if (daemon_.welcome()) {
    send(Message::make(MessageType::kAskReport));
    changed_.wait_for(lock, kAnswerWithin, [this] { return report_.has_value(); });
  }
  return (local_ ? local_->describe(kernel_report_of) : "") + report_.value_or("");
}

void Link::remove(const std::vector<std::shared_ptr<Segment>>& segments) {
  Lock lock{mutex_};
  std::vector<u64> ids;
  for (const auto& [id, entry] : entries_) {
    if (std::ranges::find(segments, entry.segment) == segments.end()) continue;
    entry.segment->set_flag(abi::kClosed);
    ids.push_back(id);
  }
  await_delivery(lock, ids, kClosePatience);
  for (const u64 id : ids) entries_.erase(id);
}

}  // namespace gpulog
