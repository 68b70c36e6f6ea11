#include "attach/producer.hpp"

#include <linux/sockios.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <boost/asio/post.hpp>
#include <sstream>

#include "reader/decode/utf8.hpp"
#include "sinks/series/kernel_report.hpp"
#include "sinks/series/series_sink.hpp"
#include "transport/life_sign.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

namespace asio = boost::asio;
using attachment::Presence;

constexpr u32 kMostBreakdowns = 3;

/// The numbers in a stored name, after its prefix.
std::vector<u64> numbers_in(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c < '0' || c > '9'; }, ' ');
  std::istringstream text{name};
  return {std::istream_iterator<u64>{text}, {}};
}

std::string segment_prefix(const std::string& stored_name) {
  return fmt::format("s-{}-", numbers_in(stored_name).at(0));
}

}  // namespace

Producer::Producer(AttachContext& context, Fd socket)
    : context_{context},
      socket_{context.io},
      next_look_{context.io},
      uid_{peer_of(socket.get()).uid},
      share_{context.pipeline.quotas, uid_} {
  try {
    share_.take(Refusal::kProducers, 1);
  } catch (const OverLimit& refusal) {
    send_message(socket.get(), Message::make(MessageType::kRefused, 0, 0, refusal.what()));
    throw;
  }
  socket_.assign(socket.release());
}

void Producer::start() { receive(); }

void Producer::resume(const std::string& stored_name) {
  stored_name_ = stored_name;
  token_ = numbers_in(stored_name).at(1);
  is_stored_ = context_.store.keep(stored_name_, socket_.native_handle(), false);
  auto segments = std::make_shared<std::map<std::string, Fd>>(context_.store.take(segment_prefix(stored_name)));
  welcome([this, segments] {
    for (auto& [name, fd] : *segments) {
      const std::vector<u64> numbers = numbers_in(name);
      attach(numbers.at(1), numbers.at(2), numbers.at(3), std::move(fd));
    }
  });
}

/// Nothing more is read until the user's name is known, which may take a trip to a directory server.
void Producer::welcome(std::function<void()> then) {
  context_.names.find(uid_, [self = shared_from_this(), then = std::move(then)](const Peer& peer) {
    asio::post(self->context_.io, [self, peer, then] {
      self->peer_ = peer;
      then();
      self->send(Message::make(MessageType::kWelcome, 0, self->context_.cuda_ipc ? 1 : 0,
                               self->context_.pipeline.describe_destination(peer)));
      self->receive();
    });
  });
}

void Producer::receive() {
  if (context_.paused || !is_connected()) return;
  try {
    Received received = receive_message(socket_.native_handle());
    if (received.state == Received::State::kClosed) return await_end();
    if (received.state == Received::State::kNothing) {
      return socket_.async_wait(asio::posix::descriptor_base::wait_read,
                                [self = shared_from_this()](const boost::system::error_code&) { self->receive(); });
    }
    handle(received);
    if (peer_) asio::post(context_.io, [self = shared_from_this()] { self->receive(); });
  } catch (const std::runtime_error& error) {
    context_.pipeline.metrics.count(Refusal::kProtocol);
    refuse(0, error.what());
    presence_ = Presence::kExpelled;
    review();
  }
}

/// A program can close the connection and live on. Its rings then stay mapped, since they will tell how it ended.
void Producer::await_end() {
  const Presence now = LifeSign::is_raised(life_sign_) && !attachments_.empty() ? Presence::kCutOff : Presence::kGone;
  if (std::exchange(presence_, now) != now && now == Presence::kCutOff) {
    spdlog::warn("a job of uid {} has closed its connection, and keeps its records in a file of its own", uid_);
    forget_stored();  // The next daemon would take it for dead.
  }
  review();
  if (now == Presence::kGone) return;
  next_look_.expires_after(std::chrono::milliseconds{250});
  next_look_.async_wait([self = shared_from_this()](const boost::system::error_code&) { self->await_end(); });
}

void Producer::handle(Received& received) {
  const Message& message = received.message;
  if ((message.type == MessageType::kHello) != (token_ == 0))
    throw std::runtime_error{"the conversation must start with one hello"};
  if (message.type != MessageType::kWake && message.type != MessageType::kAskReport &&
      message.type != MessageType::kCollected && message.id == 0)
    throw std::runtime_error{"a message has an id of zero"};
  switch (message.type) {
    case MessageType::kHello: {
      struct stat connection{};
      checked(fstat(socket_.native_handle(), &connection), "identify the connection");
      token_ = message.id;
      if (received.fd) life_sign_.mapping = map_shared(Transport::kMemfd, received.fd.get(), LifeSign::kBytes);
      stored_name_ = fmt::format("{}{}-{}", kStoredPrefix, connection.st_ino, token_);
      is_stored_ = context_.store.keep(stored_name_, socket_.native_handle(), true);
      return welcome([] {});
    }
    case MessageType::kOffer: return attach(message.id, message.transport, message.value, std::move(received.fd));
    case MessageType::kGrant: return advance(message.id, attachment::Event::kReview);
    case MessageType::kWithdraw: return advance(message.id, attachment::Event::kWithdrawn);
    case MessageType::kWake:
      for (const auto& [id, attachment] : attachments_) {
        if (attachment.feed) attachment.feed->hurry();
      }
      return context_.pipeline.drain.wake();
    case MessageType::kAskReport: return prepare_report();
    case MessageType::kCollected: collections_done_ = message.value; return;
    default:
      throw std::runtime_error{
          fmt::format("message type {} is not one that a producer sends", static_cast<u16>(message.type))};
  }
}

void Producer::review_tracing() {
  const bool is_wanted = identity_ && context_.pipeline.traces.tap(*identity_)->lowest_level() != Level::kOff;
  if (std::exchange(is_traced_, is_wanted) != is_wanted) send(Message::make(MessageType::kTrace, 0, is_wanted ? 1 : 0));
}

void Producer::prepare_report() {
  if (std::exchange(is_reporting_, true)) return;
  const std::shared_ptr<const JobSeries> job = session_ ? session_->lease->job() : nullptr;
  asio::post(context_.reporters, [self = shared_from_this(), job]() mutable {
    std::string text = job ? kernel_report_of(job->snapshot(Runs::kLatest)) : "";
    asio::io_context& io = self->context_.io;
    asio::post(io, [self = std::move(self), text = std::move(text)] { self->send_report(text); });
  });
}

void Producer::send_report(const std::string& text) try {
  is_reporting_ = false;
  // A peer that does not take its answers would otherwise fill the socket with our memory.
  if (int unread = 0; !is_connected() || ioctl(socket_.native_handle(), SIOCOUTQ, &unread) != 0 || unread != 0) return;
  const SharedMemory memory = create_memfd(text.size() + 1);
  text.copy(reinterpret_cast<char*>(memory.mapping.get()), text.size());
  send_message(socket_.native_handle(), Message::make(MessageType::kReport, 0, text.size()), memory.fd.get());
} catch (const std::runtime_error& error) {
  spdlog::warn("cannot send a report to uid {}: {}", uid_, error.what());
}

void Producer::attach(u64 id, u64 transport, u64 bytes, Fd fd) {
  if (attachments_.contains(id)) return;  // Offered again to a daemon that had it from the store.
  if (!fd || transport > static_cast<u64>(Transport::kCudaIpc))
    throw std::runtime_error{"an offer needs a file descriptor and a known transport"};
  Attachment attachment;
  attachment.memory =
      std::make_shared<SharedMemory>(SharedMemory{static_cast<Transport>(transport), std::move(fd), nullptr, bytes});
  const bool cuda = attachment.memory->transport == Transport::kCudaIpc;
  if (cuda && !context_.cuda_ipc) return refuse(id, "it is set to keep off the GPU (cuda_ipc = false)");
  try {
    attachment.share = std::make_unique<Quotas::Share>(context_.pipeline.quotas, uid_);
    attachment.share->take(Refusal::kRings, 1);
    attachment.share->take(Refusal::kMappedBytes, bytes);
  } catch (const OverLimit& refusal) {
    return refuse(id, refusal.what());
  }
  attachment.stored_name = fmt::format("{}{}-{}-{}", segment_prefix(stored_name_), id, transport, bytes);

  asio::post(cuda ? context_.driver_calls : context_.mappers,
             [self = shared_from_this(), id, memory = attachment.memory]() mutable {
               std::string failure;
               try {
                 memory->mapping = map_shared(memory->transport, memory->fd.get(), memory->bytes);
               } catch (const std::runtime_error& error) {
                 failure = error.what();
               }
               asio::io_context& io = self->context_.io;
               asio::post(io, [self = std::move(self), id, memory = std::move(memory), failure] {
                 self->on_mapped(id, memory, failure);
               });
             });
  attachments_.emplace(id, std::move(attachment));
}

void Producer::on_mapped(u64 id, const std::shared_ptr<SharedMemory>& memory, const std::string& failure) {
  const auto found = attachments_.find(id);
  if (found == attachments_.end() || found->second.memory != memory) return;
  Attachment& attachment = found->second;
  try {
    if (!failure.empty()) throw std::runtime_error{failure};
    const SegmentView view{memory->mapping, memory->bytes};
    attachment.ring = describe_ring(view.description(), peer_.value(), std::string{name_of(memory->transport)});
    attachment.view = view;
    if (!identity_) identity_ = attachment.ring;
    review_tracing();  // Before it hears that the ring is mapped, so that a trace has its first launch.
    attachment.duty = context_.pipeline.drain.heartbeat().take_on(view);
  } catch (const std::runtime_error& error) {
    context_.pipeline.metrics.count(memory->transport == Transport::kCudaIpc ? Refusal::kCudaIpc : Refusal::kSegment);
    refuse(id, error.what());
  }
  advance(id, attachment.view ? attachment::Event::kMapped : attachment::Event::kUnusable);
}

void Producer::on_feed_end(u64 id, const Stop& stop) {
  Attachment& attachment = attachments_.at(id);
  attachment.feed.reset();
  // A producer that has gone cannot read the rest itself, so a reader that ran out of memory tries again.
  if (stop.reason == Stop::Reason::kBroken && ++attachment.breakdowns <= kMostBreakdowns)
    return advance(id, attachment::Event::kBrokeOff);
  if (stop.reason == Stop::Reason::kInvalid) context_.pipeline.metrics.count(Refusal::kSegment);
  if (stop.failed()) refuse(id, stop.problem);
  const abi::Status& status = attachment.view.value().header().status;
  const u64 flags = load_shared(&status.flags);
  faulted_ = faulted_ || (flags & abi::kFaulted) != 0;
  if (is_session_ring(attachment.ring) && stop.reason == Stop::Reason::kFinished) {
    outcome_ = (flags & abi::kClosed) == 0             ? Outcome::kDied
               : load_shared(&status.exit_status) != 0 ? Outcome::kFailed
                                                       : Outcome::kClosed;
  }
  advance(id,
          stop.reason == Stop::Reason::kHandedOver ? attachment::Event::kHandedOver : attachment::Event::kFeedEnded);
}

attachment::Facts Producer::facts_of(const Attachment& attachment) const {
  const auto is_last = [](const auto& entry) { return entry.second.view && is_session_ring(entry.second.ring); };
  return {presence_, is_parked_, attachment.view && load_shared(&attachment.view->header().status.owner) == token_,
          is_connected() || !is_session_ring(attachment.ring) || std::ranges::all_of(attachments_, is_last)};
}

/// Returns whether the stage has changed.
bool Producer::make_move(u64 id, attachment::Event event) {
  const auto found = attachments_.find(id);
  if (found == attachments_.end()) return false;
  Attachment& attachment = found->second;
  const auto [next, action] = attachment::next_move(attachment.stage, event, facts_of(attachment));
  const bool changed = std::exchange(attachment.stage, next) != next;
  switch (action) {
    case attachment::Action::kConfirm:
      store(attachment);
      send(Message::make(MessageType::kMapped, id));
      break;
    case attachment::Action::kStartFeed:
      if (!start_feed(id, attachment)) make_move(id, attachment::Event::kUnusable);
      break;
    case attachment::Action::kHandOver:
      attachment.feed->end(Ending::kHandOver);
      context_.pipeline.drain.wake();
      break;
    case attachment::Action::kFinishFeed:
      attachment.feed->end(Ending::kProducerGone);
      context_.pipeline.drain.wake();
      break;
    case attachment::Action::kDetach: detach(id); break;
    case attachment::Action::kNone: break;
  }
  return changed;
}

void Producer::advance(u64 id, attachment::Event event) {
  make_move(id, event);
  make_move(id, attachment::Event::kReview);
  if (!is_connected()) review();
}

bool Producer::start_feed(u64 id, Attachment& attachment) try {
  if (!session_) session_ = context_.pipeline.begin_session(identity_.emplace(attachment.ring));
  attachment.feed =
      context_.pipeline.start(attachment.view.value(), attachment.ring, attachment.duty, *session_,
                              [self = shared_from_this(), id](const Stop& stop) mutable {
                                asio::io_context& io = self->context_.io;
                                asio::post(io, [self = std::move(self), id, stop] { self->on_feed_end(id, stop); });
                              });
  return true;
} catch (const std::runtime_error& error) {
  refuse(id, error.what());
  return false;
}

/// A session is stored whole or not at all. One that is not loses its connection at a restart, and makes a new one.
void Producer::store(const Attachment& attachment) {
  if (!is_stored_ || context_.store.keep(attachment.stored_name, attachment.memory->fd.get(), true)) return;
  forget_stored();
}

void Producer::forget_stored() {
  is_stored_ = false;
  context_.store.forget(stored_name_);
  for (const auto& [id, other] : attachments_) context_.store.forget(other.stored_name);
}

void Producer::refuse(u64 id, const std::string& reason) {
  constexpr u32 kMaxComplaints = 8;
  if (++complaints_ <= kMaxComplaints)
    spdlog::warn("refused {} of uid {}: {}", id == 0 ? "a producer" : "a ring", uid_,
                 escaped(reason, Escaping::kTerminal));
  send(Message::make(MessageType::kRefused, id, 0, reason));
}

void Producer::detach(u64 id) {
  Attachment attachment = std::move(attachments_.extract(id).mapped());
  context_.store.forget(attachment.stored_name);
  attachment.view.reset();
  attachment.duty.reset();
  auto& pool = attachment.memory->transport == Transport::kCudaIpc ? context_.driver_calls : context_.mappers;
  asio::post(pool, [memory = std::move(attachment.memory)] {});  // Unmapping may block.
}

/// Makes every move that the facts allow. A producer that is no longer connected is let go once it is drained.
void Producer::review() {
  std::vector<u64> ids;
  ids.reserve(attachments_.size());
  for (const auto& [id, attachment] : attachments_) ids.push_back(id);
  for (bool changed = true; std::exchange(changed, false);) {
    for (const u64 id : ids) changed = make_move(id, attachment::Event::kReview) || changed;
  }
  if (!is_connected() && attachments_.empty() && !context_.paused && socket_.is_open()) finish();
}

void Producer::finish() {
  if (outcome_) {
    const Outcome outcome = faulted_ && outcome_ != Outcome::kDied ? Outcome::kGpuFault : *outcome_;
    context_.pipeline.metrics.count(outcome);
    const Registry::Lease& lease = *session_.value().lease;
    lease.job()->set_outcome(name_of(outcome));
    if (outcome != Outcome::kClosed) {
      const auto failures = lease.series({&family::kBadEnds, "", {name_of(outcome)}}, Rank::kEssential);
      const std::scoped_lock lock{lease.job()->mutex};
      ++std::get<Counter>(failures->state).total;
    }
  }
  if (!stored_name_.empty()) context_.store.forget(stored_name_);
  if (session_) context_.pipeline.digests.finish(identity_.value());
  session_.reset();
  socket_.close();
  context_.on_finished(*this);
}

void Producer::restart_feeds() {
  for (const auto& [id, attachment] : attachments_) make_move(id, attachment::Event::kRestart);
}

void Producer::park() {
  if (!std::exchange(is_parked_, true)) restart_feeds();
}

void Producer::unpark() {
  is_parked_ = false;
  review();
}

bool Producer::is_departing() const {
  if (presence_ == Presence::kCutOff && LifeSign::is_raised(life_sign_)) return false;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast)
  pollfd state{const_cast<asio::posix::stream_descriptor&>(socket_).native_handle(), POLLRDHUP, 0};
  return !context_.paused && (!is_connected() || poll(&state, 1, 0) > 0);
}

bool Producer::has_feeds() const {
  return std::ranges::any_of(attachments_, [](const auto& entry) { return entry.second.feed != nullptr; });
}

bool Producer::uses_cuda_ipc() const {
  return std::ranges::any_of(attachments_,
                             [](const auto& entry) { return entry.second.memory->transport == Transport::kCudaIpc; });
}

}  // namespace gpulog
