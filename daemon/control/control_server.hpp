// Serves `gpulog status`, `level`, `tail` and `trace`. A request is one line of JSON, and so is each line of the
// answer. A user sees and changes only their own jobs; root, the daemon's user and the admin group, all of them.
#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/json/object.hpp>

#include "attach/producers.hpp"

namespace gpulog {

/// The id of a group, or nothing for the empty name. Throws if there is no such group.
std::optional<gid_t> find_group(const std::string& name);

class ControlServer {
 public:
  ControlServer(boost::asio::io_context& io, Pipeline& pipeline, const Producers& producers,
                boost::asio::thread_pool& reporters)
      : io_{&io}, pipeline_{&pipeline}, producers_{&producers}, reporters_{&reporters} {}

  void add(Fd connection);

  /// Call it once no ring is read any more, until it returns true: all traces have then been passed on.
  bool end_traces();

  std::optional<gid_t> admin_group;
  std::string metrics_url;

 private:
  using Socket = boost::asio::local::stream_protocol::socket;
  using Scope = std::optional<u32>;  ///< The one uid that a client may see, or nothing for all.

  boost::asio::awaitable<void> serve(std::shared_ptr<Socket> socket, uid_t uid, Scope scope);
  boost::asio::awaitable<void> tail(std::shared_ptr<Socket> socket, TailHub::Interest interest);
  boost::asio::awaitable<void> trace(std::shared_ptr<Socket> socket, uid_t uid, TailHub::Interest interest);
  [[nodiscard]] boost::asio::awaitable<std::string> status(Scope scope, std::string url) const;
  [[nodiscard]] boost::json::object set_level(const boost::json::object& request, uid_t uid, Scope scope) const;
  [[nodiscard]] Scope scope_of(int connection) const;

  boost::asio::io_context* io_;
  Pipeline* pipeline_;
  const Producers* producers_;
  boost::asio::thread_pool* reporters_;
  std::shared_ptr<std::map<uid_t, int>> connections_ = std::make_shared<std::map<uid_t, int>>();
  std::shared_ptr<std::multiset<uid_t>> tracers_ = std::make_shared<std::multiset<uid_t>>();
  bool is_ending_ = false;
};

}  // namespace gpulog
