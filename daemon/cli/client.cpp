#include "cli/client.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "transport/socket.hpp"

namespace gpulog {

namespace json = boost::json;

DaemonClient::DaemonClient(const json::object& request) {
  lines.emplace(connect_to_control(socket));
  fcntl(lines->fd(), F_SETFL, 0);
  const std::string text = json::serialize(request) + '\n';
  send(lines->fd(), text.data(), text.size(), MSG_NOSIGNAL);
  std::optional<std::string_view> line;
  for (pollfd readable{lines->fd(), POLLIN, 0}; !(line = lines->next());) {
    if (poll(&readable, 1, 10'000) == 0)
      throw std::runtime_error{"the daemon has not answered for 10 s; it may be stopped"};
    if (lines->fill() == 0) throw std::runtime_error{"the daemon hung up without answering"};
  }
  reply = json::parse(*line).as_object();
  if (reply.contains("error")) throw std::runtime_error{text_at(reply, "error")};
}

std::string text_at(const json::object& object, std::string_view key) {
  const json::value* value = object.if_contains(key);
  if (value == nullptr || value->is_null()) return "";
  return value->is_string() ? std::string{value->get_string()} : json::serialize(*value);
}

}  // namespace gpulog
