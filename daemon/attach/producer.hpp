// One session's connection, and the segments that came over it. All of it runs on the daemon's main thread.
#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

#include "attach/attachment.hpp"
#include "attach/fd_store.hpp"
#include "attach/pipeline.hpp"
#include "attach/user_names.hpp"
#include "transport/protocol.hpp"
#include "transport/shared_memory.hpp"

namespace gpulog {

class Producer;

/// What all producers share.
struct AttachContext {
  boost::asio::io_context& io;
  Pipeline& pipeline;
  FdStore& store;
  UserNames& names;
  /// For mapping, which may block. The driver has its own, so that a wedged GPU does not hold up anyone else.
  boost::asio::thread_pool& mappers;
  boost::asio::thread_pool& driver_calls;
  boost::asio::thread_pool& reporters;
  bool cuda_ipc = true;
  bool paused = false;  ///< The daemon is leaving. No message is read.
  std::function<void(Producer&)> on_finished;
};

class Producer : public std::enable_shared_from_this<Producer> {
 public:
  /// Throws OverLimit, having told the peer.
  Producer(AttachContext& context, Fd socket);

  void start();

  /// Goes on with a connection, and its segments, that an earlier run of the daemon left in the store.
  void resume(const std::string& stored_name);
  static constexpr std::string_view kStoredPrefix = "p-";

  /// Ends all feeds at their present place, and starts them again with the present settings.
  void restart_feeds();

  /// While it is parked, no feed starts: its rings are being left for the next daemon.
  void park();
  void unpark();

  bool set_level(Level level) { return send(Message::make(MessageType::kLevel, 0, static_cast<u64>(level))); }

  /// Tells it if anyone has begun to take a trace of it, or the last has ended.
  void review_tracing();
  /// Has it send all its marks. They have been delivered once it `is_collecting` no more.
  void collect_trace() { send(Message::make(MessageType::kCollect, 0, ++collections_asked_)); }
  [[nodiscard]] bool is_collecting() const {
    return is_connected() ? collections_done_ != collections_asked_ : has_feeds();
  }

  [[nodiscard]] bool is_connected() const { return presence_ == attachment::Presence::kConnected; }
  [[nodiscard]] uid_t uid() const { return uid_; }
  [[nodiscard]] const std::optional<Ring>& identity() const { return identity_; }
  [[nodiscard]] bool has_feeds() const;
  /// Whether it has hung up, even if that has not been read yet.
  [[nodiscard]] bool is_departing() const;
  [[nodiscard]] bool uses_cuda_ipc() const;

 private:
  struct Attachment {
    std::shared_ptr<SharedMemory> memory;
    std::unique_ptr<Quotas::Share> share;
    std::string stored_name;
    std::optional<SegmentView> view;        ///< Once it is mapped.
    std::shared_ptr<Heartbeat::Duty> duty;  ///< Likewise, so that writers also wait before and between its feeds.
    Ring ring;
    std::shared_ptr<Feed> feed;
    u32 breakdowns = 0;
    attachment::Stage stage = attachment::Stage::kMapping;
  };

  void welcome(std::function<void()> then);
  void receive();
  void await_end();
  void handle(Received& received);
  void prepare_report();
  void send_report(const std::string& text);
  void attach(u64 id, u64 transport, u64 bytes, Fd fd);
  void on_mapped(u64 id, const std::shared_ptr<SharedMemory>& memory, const std::string& failure);
  void on_feed_end(u64 id, const Stop& stop);
  void advance(u64 id, attachment::Event event);
  bool make_move(u64 id, attachment::Event event);
  [[nodiscard]] attachment::Facts facts_of(const Attachment& attachment) const;
  bool start_feed(u64 id, Attachment& attachment);
  void store(const Attachment& attachment);
  void forget_stored();
  void refuse(u64 id, const std::string& reason);
  void detach(u64 id);
  void review();
  void finish();
  bool send(const Message& message) { return is_connected() && send_message(socket_.native_handle(), message); }

  AttachContext& context_;
  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer next_look_;
  uid_t uid_;
  Quotas::Share share_;
  std::optional<Peer> peer_;
  u64 token_ = 0;
  std::string stored_name_;
  SharedMemory life_sign_{};  ///< Not stored, so after a restart the end of the connection is the end of the producer.
  attachment::Presence presence_ = attachment::Presence::kConnected;
  bool is_stored_ = false;
  bool is_parked_ = false;
  bool is_reporting_ = false;
  bool is_traced_ = false;
  u64 collections_asked_ = 0;
  u64 collections_done_ = 0;
  u32 complaints_ = 0;

  std::map<u64, Attachment> attachments_;
  std::optional<Ring> identity_;
  std::optional<Pipeline::Session> session_;  ///< From its first feed on.
  bool faulted_ = false;
  std::optional<Outcome> outcome_;  ///< As the session's last ring tells it.
};

}  // namespace gpulog
