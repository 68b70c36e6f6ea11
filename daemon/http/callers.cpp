#include "http/callers.hpp"

#include <grp.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <pwd.h>

#include <boost/asio/ip/host_name.hpp>
#include <boost/beast/core/string.hpp>

#include "os/fd.hpp"
#include "os/quantity.hpp"

namespace gpulog {
namespace {

namespace ip = boost::asio::ip;

ip::address unmapped(const ip::address& address) {
  return address.is_v6() && address.to_v6().is_v4_mapped() ? ip::make_address_v4(ip::v4_mapped, address.to_v6())
                                                           : address;
}

void copy_address(const ip::address& address, __be32 (&to)[4]) {
  address.is_v4() ? std::memcpy(to, address.to_v4().to_bytes().data(), 4)
                  : std::memcpy(to, address.to_v6().to_bytes().data(), 16);
}

/// An entry of the user database, with the room that its strings need.
struct User {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> strings{};
};

}  // namespace

bool is_loopback(const ip::address& address) { return unmapped(address).is_loopback(); }

std::optional<uid_t> owner_of(const ip::tcp::endpoint& theirs, const ip::tcp::endpoint& ours) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0}, {}};
  inet_diag_req_v2& query = request.query;
  query.sdiag_family = unmapped(theirs.address()).is_v4() ? AF_INET : AF_INET6;
  query.sdiag_protocol = IPPROTO_TCP;
  query.id = {htons(theirs.port()), htons(ours.port()), {}, {}, 0, {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
  copy_address(unmapped(theirs.address()), query.id.idiag_src);
  copy_address(unmapped(ours.address()), query.id.idiag_dst);

  struct {
    nlmsghdr header;
    inet_diag_msg socket;
  } reply{};
  const Fd kernel{socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)};
  if (send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply)
    return std::nullopt;
  // With no such connection the kernel offers a listener on that port, and it gives a closed socket the uid 0.
  const bool is_theirs = reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && reply.socket.idiag_state != TCP_LISTEN &&
                         reply.socket.idiag_inode != 0;
  return is_theirs ? std::optional{reply.socket.idiag_uid} : std::nullopt;
}

bool names_this_machine(std::string_view host, std::string_view listen_host) {
  const bool is_bracketed = host.starts_with('[');
  host = is_bracketed ? host.substr(1, host.find(']') - 1) : host.substr(0, host.rfind(':'));
  if (host.ends_with('.')) host.remove_suffix(1);
  boost::system::error_code not_an_address;
  ip::make_address(host, not_an_address);
  const auto is = [host](std::string_view name) { return boost::beast::iequals(host, name); };
  return !not_an_address || host.empty() || is("localhost") || is(listen_host) || is(ip::host_name());
}

Readers::Readers(std::vector<std::string> names, std::optional<gid_t> admin_group)
    : names_{std::move(names)}, admin_group_{admin_group} {
  for (const std::string& name : names_) {
    User user;
    getpwnam_r(name.c_str(), &user.entry, user.strings.data(), user.strings.size(), &user.found);
    const auto uid = user.found != nullptr ? user.entry.pw_uid : whole_number_in<uid_t>(name);
    if (uid) standings_[*uid] = std::max(standing_of(*uid), Standing::kReader);
  }
}

std::optional<Standing> Readers::known_standing(uid_t uid) const {
  if (uid == 0 || uid == geteuid()) return Standing::kAdmin;
  const auto found = standings_.find(uid);
  return found == standings_.end() ? std::nullopt : std::optional{found->second};
}

Standing Readers::standing_of(uid_t uid) const {
  User user;
  getpwuid_r(uid, &user.entry, user.strings.data(), user.strings.size(), &user.found);
  if (user.found == nullptr) return Standing::kNone;
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = NGROUPS_MAX;
  if (admin_group_ && getgrouplist(user.entry.pw_name, user.entry.pw_gid, groups.data(), &count) >= 0 &&
      std::count(groups.begin(), groups.begin() + count, *admin_group_) != 0)
    return Standing::kAdmin;
  return std::ranges::count(names_, user.entry.pw_name) != 0 ? Standing::kReader : Standing::kNone;
}

}  // namespace gpulog
