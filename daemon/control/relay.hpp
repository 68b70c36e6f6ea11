#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/steady_timer.hpp>

#include "logs/tail_hub.hpp"

namespace gpulog {

/// A client's subscription to a hub, for as long as this lives. Its end closes the socket.
class Relay {
 public:
  using Socket = boost::asio::local::stream_protocol::socket;
  using SkippedText = std::string (*)(u64 count);

  Relay(std::shared_ptr<Socket> socket, TailHub& hub, TailHub::Interest interest, SkippedText skipped_text);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  void hang_up_if_blocked_for(Clock::duration patience) { patience_ = patience; }

  boost::asio::awaitable<void> send(std::string_view text);

  /// Sends the next chunk; or else waits for news, though not past `until`. Returns whether it sent any.
  boost::asio::awaitable<bool> pass_on(Clock::time_point until = Clock::time_point::max());

  /// What is queued can still be passed on.
  void take_no_more() { hub_->unsubscribe(subscription_); }

  /// The client sends nothing after its request, so its socket turns readable only when it has had enough.
  [[nodiscard]] bool client_has_finished() const { return *has_finished_; }

 private:
  std::shared_ptr<Socket> socket_;
  TailHub* hub_;
  SkippedText skipped_text_;
  Clock::duration patience_ = Clock::duration::max();
  std::shared_ptr<boost::asio::steady_timer> news_;
  std::shared_ptr<bool> has_finished_ = std::make_shared<bool>(false);
  std::shared_ptr<TailHub::Subscription> subscription_;
};

}  // namespace gpulog
