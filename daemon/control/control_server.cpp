#include "control/control_server.hpp"

#include <fmt/format.h>
#include <grp.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "config/glob.hpp"
#include "control/relay.hpp"
#include "control/status.hpp"
#include "reader/decode/level.hpp"
#include "reader/decode/utf8.hpp"
#include "sinks/trace/piece.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

namespace asio = boost::asio;
namespace json = boost::json;
using asio::use_awaitable;

constexpr int kMaxConnectionsPerUser = 32;
constexpr std::size_t kMaxTracesPerUser = 16;
constexpr std::size_t kMaxRequestBytes = 4096;

std::string text_in(const json::object& request, const char* key) {
  const json::value* value = request.if_contains(key);
  return value != nullptr && value->is_string() ? std::string{value->as_string()} : "";
}

/// The groups that the peer had when it connected.
std::vector<gid_t> groups_of(int connection) {
  std::vector<gid_t> groups(65536);
  auto bytes = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
  if (getsockopt(connection, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes) != 0) bytes = 0;
  groups.resize(bytes / sizeof(gid_t));
  groups.push_back(peer_of(connection).gid);
  return groups;
}

std::string skipped_line(u64 count) {
  return fmt::format(
             R"({{"level":"warn","event":"skipped","message":"{0} lines were skipped, because this tail fell behind","fields":{{"count":{0}}}}})",
             count) +
         '\n';
}

std::string bytes_of(const PieceHeader& header) { return {reinterpret_cast<const char*>(&header), sizeof header}; }

std::string skipped_piece(u64 count) { return bytes_of({.skipped = count}); }

}  // namespace

std::optional<gid_t> find_group(const std::string& name) {
  if (name.empty()) return std::nullopt;
  group entry{};
  group* found = nullptr;
  std::vector<char> strings(1 << 20);
  getgrnam_r(name.c_str(), &entry, strings.data(), strings.size(), &found);
  if (found == nullptr)
    throw std::runtime_error{fmt::format("admin_group is \"{}\", and there is no such group", name)};
  return found->gr_gid;
}

ControlServer::Scope ControlServer::scope_of(int connection) const {
  const uid_t uid = peer_of(connection).uid;
  const bool is_admin =
      uid == 0 || uid == geteuid() || (admin_group && std::ranges::count(groups_of(connection), *admin_group) != 0);
  return is_admin ? Scope{} : Scope{uid};
}

void ControlServer::add(Fd connection) {
  const uid_t uid = peer_of(connection.get()).uid;
  if ((*connections_)[uid] >= kMaxConnectionsPerUser) {
    const std::string refusal =
        fmt::format("{{\"error\":\"you already have {} connections to the daemon\"}}\n", kMaxConnectionsPerUser);
    send(connection.get(), refusal.data(), refusal.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    return;
  }
  ++(*connections_)[uid];
  const Scope scope = scope_of(connection.get());
  const std::shared_ptr<Socket> socket{new Socket{*io_, asio::local::stream_protocol{}, connection.release()},
                                       [counts = connections_, uid](const Socket* closing) {
                                         delete closing;
                                         if (--(*counts)[uid] == 0) counts->erase(uid);
                                       }};
  asio::co_spawn(*io_, serve(socket, uid, scope), asio::detached);
}

asio::awaitable<void> ControlServer::serve(std::shared_ptr<Socket> socket, uid_t uid, Scope scope) {
  asio::steady_timer deadline{*io_, std::chrono::seconds{10}};
  deadline.async_wait([socket](const boost::system::error_code& cancelled) {
    if (!cancelled) socket->close();
  });
  std::string line;
  line.resize(
      co_await asio::async_read_until(*socket, asio::dynamic_buffer(line, kMaxRequestBytes), '\n', use_awaitable));
  json::error_code malformed;
  const json::value parsed = json::parse(line, malformed);
  const json::object request = parsed.is_object() ? parsed.as_object() : json::object();
  const std::string command = text_in(request, "command");
  if (command == "tail") {
    deadline.cancel();
    TailHub::Interest interest{scope, text_in(request, "app"), text_in(request, "rank"),
                               parse_level(text_in(request, "level")).value_or(Level::kTrace)};
    co_return co_await tail(socket, std::move(interest));
  }
  if (command == "trace" && tracers_->count(uid) < kMaxTracesPerUser) {
    deadline.cancel();
    TailHub::Interest interest{scope,         text_in(request, "app"), text_in(request, "rank"),
                               Level::kTrace, text_in(request, "pid"), text_in(request, "process")};
    if (interest.app.empty() && interest.pid.empty()) interest.uid = uid;  // As for a level.
    co_return co_await trace(socket, uid, std::move(interest));
  }
  std::string text = R"({"error":"this daemon does not know that request"})";
  if (command == "trace") text = fmt::format(R"({{"error":"you are already taking {} traces"}})", kMaxTracesPerUser);
  if (command == "status") text = co_await asio::co_spawn(*reporters_, status(scope, metrics_url), use_awaitable);
  if (command == "log") text = json::serialize(json::object{{"file", valid_utf8(pipeline_->log_pattern())}});
  if (command == "level") text = json::serialize(set_level(request, uid, scope));
  text += '\n';
  co_await asio::async_write(*socket, asio::buffer(text), use_awaitable);
}

asio::awaitable<void> ControlServer::tail(std::shared_ptr<Socket> socket, TailHub::Interest interest) {
  Relay relay{std::move(socket), pipeline_->tails, std::move(interest), skipped_line};
  co_await relay.send("{\"ok\":true}\n");
  while (!relay.client_has_finished()) co_await relay.pass_on();
}

/// The pieces of sinks/trace/piece.hpp follow the first line. The client shuts its side down to end the trace.
asio::awaitable<void> ControlServer::trace(std::shared_ptr<Socket> socket, uid_t uid, TailHub::Interest interest) {
  using namespace std::chrono_literals;
  const auto covered = [&] {
    std::vector<std::shared_ptr<Producer>> some;
    std::ranges::copy_if(producers_->all(), std::back_inserter(some),
                         [&](const auto& each) { return each->identity() && interest.covers(*each->identity()); });
    return some;
  };
  const auto review = [this] { std::ranges::for_each(producers_->all(), &Producer::review_tracing); };
  const std::shared_ptr<void> leave{nullptr, [traces = tracers_, entry = tracers_->insert(uid), review](void*) {
                                      traces->erase(entry);
                                      if (traces.use_count() > 1) review();  // Unless the server has gone.
                                    }};
  Relay relay{std::move(socket), pipeline_->traces, interest, skipped_piece};
  relay.hang_up_if_blocked_for(30s);  // Or its jobs would pay for their regions, and we for its queue.
  review();
  const std::string reply = fmt::format("{{\"ok\":true,\"sessions\":{}}}\n", covered().size());
  co_await relay.send(reply);
  while (!relay.client_has_finished() && !is_ending_) co_await relay.pass_on(Clock::now() + 100ms);

  const auto jobs = covered();
  if (!is_ending_) std::ranges::for_each(jobs, &Producer::collect_trace);
  // A stopped job never answers, while others may go on sending.
  const Clock::time_point latest = Clock::now() + 60s;
  for (auto last_sent = Clock::now(); !is_ending_ && std::ranges::any_of(jobs, &Producer::is_collecting) &&
                                      Clock::now() < std::min(latest, last_sent + 10s);) {
    if (co_await relay.pass_on(Clock::now() + 5ms)) last_sent = Clock::now();
  }
  const auto unanswered = std::ranges::count_if(jobs, is_ending_ ? &Producer::is_connected : &Producer::is_collecting);
  relay.take_no_more();
  while (co_await relay.pass_on(Clock::now())) {
  }
  const std::string last = bytes_of({.is_last = 1, .unanswered = static_cast<u32>(unanswered)});
  co_await relay.send(last);
}

bool ControlServer::end_traces() {
  is_ending_ = true;
  return tracers_->empty();
}

/// Runs on a reporter's thread, since the series of a large job take a while to copy.
asio::awaitable<std::string> ControlServer::status(Scope scope, std::string url) const {
  json::array jobs;
  const auto is_seen = [scope](u32 owner) { return scope.value_or(owner) == owner; };
  for (const JobSnapshot& job : pipeline_->series.snapshot(Runs::kLatest, is_seen)) {
    json::object status = status_of(job);
    pipeline_->digests.look_at(Digests::id_of(job.producer), is_seen,
                               [&](const Digest& digest) { add_status(status, job, digest); });
    jobs.push_back(std::move(status));
  }
  json::array logs;
  for (const auto& [log, owner] : pipeline_->logs.reports()) {
    if (!owner || is_seen(owner->uid)) logs.push_back(status_of(log, owner));
  }
  co_return json::serialize(
      json::object{{"version", GPULOG_VERSION}, {"pid", getpid()}, {"metrics", url}, {"jobs", jobs}, {"logs", logs}});
}

json::object ControlServer::set_level(const json::object& request, uid_t uid, Scope scope) const {
  const auto level = parse_level(text_in(request, "level"));
  if (!level) return {{"error", fmt::format("the level must be {}", kLevelChoices)}};
  const auto fits = [&request](const char* key, const std::string& actual) {
    return fits_glob(text_in(request, key), actual);
  };
  // An admin who names no job means their own, not everyone's.
  if (text_in(request, "app").empty() && text_in(request, "pid").empty()) scope = uid;
  u64 changed = 0;
  for (const auto& producer : producers_->all()) {
    const auto& job = producer->identity();
    if (!job || scope.value_or(producer->uid()) != producer->uid()) continue;
    if (fits("app", job->label("app")) && fits("rank", job->label("rank")) && fits("pid", std::to_string(job->pid)) &&
        producer->set_level(*level))
      ++changed;
  }
  return {{"changed", changed}};
}

}  // namespace gpulog
