#include "control/relay.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>

namespace gpulog {

namespace asio = boost::asio;

Relay::Relay(std::shared_ptr<Socket> socket, TailHub& hub, TailHub::Interest interest, SkippedText skipped_text)
    : socket_{std::move(socket)},
      hub_{&hub},
      skipped_text_{skipped_text},
      news_{std::make_shared<asio::steady_timer>(socket_->get_executor())},
      subscription_{
          hub.subscribe(std::move(interest), [executor = socket_->get_executor(), weak = std::weak_ptr{news_}] {
            asio::post(executor, [weak] {
              if (const auto timer = weak.lock()) timer->cancel();
            });
          })} {
  socket_->async_wait(Socket::wait_read,
                      [socket = socket_, news = news_, finished = has_finished_](const boost::system::error_code&) {
                        *finished = true;
                        news->cancel();
                      });
}

Relay::~Relay() {
  hub_->unsubscribe(subscription_);
  boost::system::error_code ignored;
  std::ignore = socket_->close(ignored);
}

asio::awaitable<void> Relay::send(std::string_view text) {
  asio::steady_timer deadline{socket_->get_executor(), patience_};
  deadline.async_wait([socket = socket_](const boost::system::error_code& cancelled) {
    if (!cancelled) socket->close();
  });
  co_await asio::async_write(*socket_, asio::buffer(text), asio::use_awaitable);
}

asio::awaitable<bool> Relay::pass_on(Clock::time_point until) {
  const auto [skipped, chunk] = hub_->take(*subscription_);
  if (skipped != 0) {
    const std::string text = skipped_text_(skipped);
    co_await send(text);
  }
  if (chunk) co_await send(chunk->text.view());
  if (chunk || skipped != 0) co_return true;
  boost::system::error_code woken;
  news_->expires_at(until);
  co_await news_->async_wait(asio::redirect_error(asio::use_awaitable, woken));
  co_return false;
}

}  // namespace gpulog
