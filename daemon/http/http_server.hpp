#pragma once

#include <functional>
#include <map>
#include <memory>

#include "config/config.hpp"
#include "http/audience.hpp"
#include "os/fd.hpp"

namespace gpulog {

struct Response {
  unsigned status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
};

struct Route {
  std::function<Response(const Audience&, std::string_view query)> respond;
  bool needs_token = true;
};

/// The TLS context, the token and the readers that the settings name. Throws if a file is missing or wrong.
struct HttpSecurity;
std::shared_ptr<HttpSecurity> load_http_security(const HttpSettings& settings, std::optional<gid_t> admin_group);

/// Throws if the address is taken or unknown.
Fd listen_on(const ListenAddress& address);

/// Serves GET and HEAD on threads of its own, so that no client can hold up a producer.
class HttpServer {
 public:
  HttpServer(Fd listener, std::map<std::string, Route> routes, std::shared_ptr<HttpSecurity> security);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  /// For requests from now on.
  void set_security(std::shared_ptr<HttpSecurity> security);

  /// As in "http://127.0.0.1:19410".
  [[nodiscard]] std::string url() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gpulog
