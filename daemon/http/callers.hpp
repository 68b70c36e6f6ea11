// Who is at the other end of an HTTP connection, and whose jobs they may see.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// The owner of the socket on this machine that is connected to `ours` from `theirs`. Nothing if there is none, or the
/// kernel does not say.
std::optional<uid_t> owner_of(const boost::asio::ip::tcp::endpoint& theirs, const boost::asio::ip::tcp::endpoint& ours);

/// Also for an IPv4 address as a dual-stack socket reports it.
bool is_loopback(const boost::asio::ip::address& address);

/// Whether a `Host` header can only mean this machine. A web page that has pointed its own name at the loopback address
/// would otherwise read the metrics with the rights of whoever runs the browser.
bool names_this_machine(std::string_view host, std::string_view listen_host);

enum class Standing : u8 {
  kNone,
  kReader,  ///< Sees the metrics of every job.
  kAdmin,   ///< May also tail them.
};

/// The users who see every job.
class Readers {
 public:
  Readers(std::vector<std::string> names, std::optional<gid_t> admin_group);

  /// Of root, the daemon's user, and the named users that existed when this was made. It does not block, so that a
  /// scraper never waits on a directory server.
  [[nodiscard]] std::optional<Standing> known_standing(uid_t uid) const;

  /// Of anyone else. It may wait on one.
  [[nodiscard]] Standing standing_of(uid_t uid) const;

 private:
  std::vector<std::string> names_;
  std::map<uid_t, Standing> standings_;
  std::optional<gid_t> admin_group_;
};

}  // namespace gpulog
