#include "http/http_server.hpp"

#include <fmt/format.h>
#include <openssl/crypto.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/ssl.hpp>
#include <list>
#include <mutex>

#include "config/read_file.hpp"
#include "http/callers.hpp"
#include "os/thread.hpp"
#include "sinks/output/gzip.hpp"

namespace gpulog {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::use_awaitable;
using asio::ip::tcp;
using namespace std::chrono_literals;

using Request = http::request<http::empty_body>;
using Reply = http::response<http::string_body>;

constexpr std::size_t kMaxConnections = 128;
constexpr u32 kMaxHeaderBytes = 16 << 10;
constexpr auto kRequestTimeout = 10s;
constexpr auto kIdleTimeout = 120s;  // Longer than any usual scrape interval.
constexpr auto kWriteTimeout = 30s;

bool accepts_gzip(const Request& request) {
  for (const auto& [coding, parameters] : http::ext_list{request[http::field::accept_encoding]}) {
    if (!beast::iequals(coding, "gzip")) continue;
    return std::none_of(parameters.begin(), parameters.end(), [](const auto& parameter) {
      return parameter.second.find_first_not_of("0.") == std::string::npos;
    });
  }
  return false;
}

bool carries(const Request& request, const std::string& token) {
  constexpr std::size_t kScheme = sizeof "Bearer";
  const auto given = request[http::field::authorization];
  return given.size() == kScheme + token.size() && beast::iequals(given.substr(0, kScheme), "Bearer ") &&
         CRYPTO_memcmp(given.data() + kScheme, token.data(), token.size()) == 0;
}

}  // namespace

struct HttpSecurity {
  Readers readers;
  std::string listen_host;
  std::optional<asio::ssl::context> tls;
  std::string token;
};

std::shared_ptr<HttpSecurity> load_http_security(const HttpSettings& settings, std::optional<gid_t> admin_group) {
  auto security = std::make_shared<HttpSecurity>(HttpSecurity{
      {settings.readers, admin_group}, parse_listen_address(settings.listen).value_or(ListenAddress{}).host});
  if (!settings.token_file.empty()) {
    std::string text = read_small_file(settings.token_file);
    if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    std::istringstream words{text};
    std::string extra;
    if (!(words >> security->token) || words >> extra)
      throw std::runtime_error{fmt::format("\"{}\" must hold one token and nothing else", settings.token_file)};
  }
  if (settings.tls_certificate.empty()) return security;
  const std::string certificate = read_small_file(settings.tls_certificate);
  const std::string key = read_small_file(settings.tls_key);
  asio::ssl::context& tls = security->tls.emplace(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  tls.set_password_callback([](std::size_t, asio::ssl::context::password_purpose) { return std::string{}; });
  boost::system::error_code error;
  if (tls.use_certificate_chain(asio::buffer(certificate), error) ||
      tls.use_private_key(asio::buffer(key), asio::ssl::context::pem, error) ||
      SSL_CTX_check_private_key(tls.native_handle()) != 1) {
    throw std::runtime_error{fmt::format(R"("{}" and "{}" are not a PEM certificate and its unencrypted key{})",
                                         settings.tls_certificate, settings.tls_key,
                                         error ? ": " + error.message() : "")};
  }
  return security;
}

Fd listen_on(const ListenAddress& address) {
  try {
    asio::io_context io;
    const tcp::endpoint endpoint =
        *tcp::resolver{io}.resolve(address.host, std::to_string(address.port), tcp::resolver::passive).begin();
    return Fd{tcp::acceptor{io, endpoint}.release()};
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error{fmt::format("cannot listen on {} port {}: {}; pass --listen with another address, or none",
                                         address.host, address.port, error.code().message())};
  }
}

class HttpServer::State {
 public:
  State(Fd listener, std::map<std::string, Route> routes, std::shared_ptr<HttpSecurity> security)
      : routes_{std::move(routes)}, security_{std::move(security)} {
    acceptor_.assign(tcp::v6(), listener.release());  // The protocol only sizes addresses, and this is the larger.
    endpoint_ = acceptor_.local_endpoint();
    asio::co_spawn(io_, accept(), asio::detached);
    thread_ = start_thread("gpulog-http", [this] { io_.run(); });
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    io_.stop();
    thread_.join();
    lookups_.stop();
    renderer_.stop();
    lookups_.join();
    renderer_.join();
  }

  void set_security(std::shared_ptr<HttpSecurity> security) {
    const std::scoped_lock lock{mutex_};
    security_ = std::move(security);
  }

  [[nodiscard]] std::string url() const {
    std::ostringstream text;
    text << (security()->tls ? "https://" : "http://") << endpoint_;
    return text.str();
  }

 private:
  struct Caller {
    bool is_on_loopback;
    bool is_remote;
    std::optional<uid_t> uid;
  };

  static Caller identify(const tcp::socket& socket) {
    const tcp::endpoint theirs = socket.remote_endpoint();
    const tcp::endpoint ours = socket.local_endpoint();
    const std::optional<uid_t> uid = owner_of(theirs, ours);
    // A socket that is bound to a device escapes the look-up, so the addresses have the last word.
    const bool is_on_loopback = is_loopback(ours.address()) || is_loopback(theirs.address());
    return {is_on_loopback, !uid && !is_on_loopback && theirs.address() != ours.address(), uid};
  }

  asio::awaitable<Audience> audience_of(Caller caller) {
    const auto rules = security();
    std::optional<Standing> standing = caller.uid ? rules->readers.known_standing(*caller.uid) : Standing::kNone;
    if (!standing) standing = co_await asio::co_spawn(lookups_, look_up(rules, *caller.uid), use_awaitable);
    // Whoever gets past a token holds it.
    co_return Audience{caller.is_remote || !rules->token.empty() || standing != Standing::kNone, caller.uid,
                       standing == Standing::kAdmin};
  }

  static asio::awaitable<Standing> look_up(std::shared_ptr<HttpSecurity> rules, uid_t uid) {
    co_return rules->readers.standing_of(uid);
  }

  /// Open connections, the longest idle first.
  using Connections = std::list<beast::tcp_stream*>;

  [[nodiscard]] std::shared_ptr<HttpSecurity> security() const {
    const std::scoped_lock lock{mutex_};
    return security_;
  }

  asio::awaitable<void> accept() {
    for (asio::steady_timer pause{io_};;) {
      boost::system::error_code error;
      tcp::socket socket = co_await acceptor_.async_accept(asio::redirect_error(use_awaitable, error));
      if (error) {
        pause.expires_after(100ms);
        co_await pause.async_wait(use_awaitable);
        continue;
      }
      // Making room, rather than refusing, keeps idle clients from locking a scraper out.
      if (connections_.size() >= kMaxConnections) {
        connections_.front()->close();
        connections_.splice(connections_.end(), connections_, connections_.begin());
      }
      std::ignore = socket.set_option(tcp::no_delay{true}, error);
      asio::co_spawn(io_, serve(beast::tcp_stream{std::move(socket)}), asio::detached);
    }
  }

  asio::awaitable<void> serve(beast::tcp_stream stream) {
    const auto entry = connections_.insert(connections_.end(), &stream);
    const std::shared_ptr<void> leave{nullptr, [this, entry](void*) { connections_.erase(entry); }};
    const auto at_start = security();
    stream.expires_after(kRequestTimeout);
    if (!at_start->tls) co_return co_await converse(stream, entry);
    asio::ssl::stream<beast::tcp_stream&> secure{stream, *at_start->tls};
    co_await secure.async_handshake(asio::ssl::stream_base::server, use_awaitable);
    co_await converse(secure, entry);
    co_await secure.async_shutdown(use_awaitable);
  }

  template <class Stream>
  asio::awaitable<void> converse(Stream& stream, Connections::iterator entry) {
    const Caller caller = identify((*entry)->socket());
    for (beast::flat_buffer buffer{2 * kMaxHeaderBytes};; (*entry)->expires_after(kIdleTimeout)) {
      http::request_parser<http::empty_body> parser;
      parser.header_limit(kMaxHeaderBytes);
      boost::system::error_code error;
      co_await http::async_read(stream, buffer, parser, asio::redirect_error(use_awaitable, error));
      if (error && (error == http::error::end_of_stream ||
                    error.category() != make_error_code(http::error::bad_method).category()))
        co_return;
      connections_.splice(connections_.end(), connections_, entry);

      Reply reply;
      if (error) {
        reply = finish({error == http::error::header_limit ? 431U : 400U, "text/plain", error.message() + '\n'}, {});
      } else if (caller.is_on_loopback &&
                 !names_this_machine(parser.get()[http::field::host], security()->listen_host)) {
        reply =
            finish({403, "text/plain", "on loopback, the Host must be localhost, an address or this machine's name\n"},
                   parser.get());
      } else {
        Audience audience = co_await audience_of(caller);
        audience.gets_text = names_this_machine(parser.get()[http::field::host], security()->listen_host);
        reply = co_await asio::co_spawn(renderer_, answer(parser.get(), audience), use_awaitable);
      }
      reply.keep_alive(!error && parser.keep_alive());
      (*entry)->expires_after(kWriteTimeout);
      co_await http::async_write(stream, reply, use_awaitable);
      if (!reply.keep_alive()) co_return;
    }
  }

  asio::awaitable<Reply> answer(Request request, Audience audience) const {
    const std::string_view target{request.target().data(), request.target().size()};
    const std::string_view path = target.substr(0, target.find('?'));
    const auto route = routes_.find(std::string{path});
    const std::string token = security()->token;
    Response response;
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      response = {405, "text/plain", "only GET and HEAD are allowed\n"};
    } else if (route == routes_.end()) {
      response = {404, "text/plain", "not found; try /metrics\n"};
    } else if (route->second.needs_token && !token.empty() && !carries(request, token)) {
      response = {401, "text/plain", "a bearer token is required\n"};
    } else {
      response = route->second.respond(audience, target.substr(std::min(path.size() + 1, target.size())));
    }
    co_return finish(std::move(response), request);
  }

  static Reply finish(Response response, const Request& request) {
    Reply reply{static_cast<http::status>(response.status), request.version()};
    reply.set(http::field::content_type, response.content_type);
    reply.set(http::field::cache_control, "no-store");
    reply.set(http::field::vary, "Accept-Encoding");
    reply.set("X-Content-Type-Options", "nosniff");
    reply.set("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'");
    if (response.status == 401) reply.set(http::field::www_authenticate, "Bearer");
    if (response.status == 405) reply.set(http::field::allow, "GET, HEAD");
    const bool compress = response.body.size() >= 1024 && accepts_gzip(request);
    if (compress) reply.set(http::field::content_encoding, "gzip");
    reply.body() = compress ? gzip(response.body) : std::move(response.body);
    reply.prepare_payload();
    if (request.method() == http::verb::head) reply.body().clear();
    return reply;
  }

  const std::map<std::string, Route> routes_;
  mutable std::mutex mutex_;
  std::shared_ptr<HttpSecurity> security_;
  Connections connections_;
  asio::io_context io_{1};
  asio::thread_pool renderer_{2};
  asio::thread_pool lookups_{1};
  tcp::acceptor acceptor_{io_};
  tcp::endpoint endpoint_;
  std::thread thread_;
};

HttpServer::HttpServer(Fd listener, std::map<std::string, Route> routes, std::shared_ptr<HttpSecurity> security)
    : state_{std::make_unique<State>(std::move(listener), std::move(routes), std::move(security))} {}

HttpServer::~HttpServer() = default;

void HttpServer::set_security(std::shared_ptr<HttpSecurity> security) { state_->set_security(std::move(security)); }

std::string HttpServer::url() const { return state_->url(); }

}  // namespace gpulog
