#include "service/service.hpp"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <systemd/sd-daemon.h>

#include <boost/asio/post.hpp>

#include "http/page_routes.hpp"
#include "prometheus/exporter.hpp"
#include "sinks/output/notice.hpp"
#include "transport/cuda_driver.hpp"
#include "transport/socket.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;
using boost::system::error_code;

constexpr auto kHousekeepingEvery = 500ms;
constexpr auto kLongestStop = 30s;

std::string socket_path(const Config& config) {
  const std::string chosen = config.socket.empty() ? environment("GPULOG_SOCKET") : config.socket;
  return !chosen.empty() ? chosen : geteuid() == 0 ? kSystemSocket : user_socket();
}

}  // namespace

void Service::check(const Config& config) {
  load_http_security(config.http, find_group(config.admin_group));
  if (access(config.logs.file.c_str(), F_OK) != 0 && errno == ENOTDIR)
    checked(-1, fmt::format("open \"{}\"", config.logs.file).c_str());
}

Service::Service(ServiceOptions options)
    : options_{std::move(options)},
      config_{options_.load_config()},
      thinning_{options_.lifeline >= 0 ? std::make_shared<StepThinning>(options_.shown.all_records) : nullptr},
      pipeline_{config_.threads},
      signals_{io_, SIGTERM, SIGINT, SIGHUP},
      producer_socket_{io_, store_, socket_path(config_), SOCK_SEQPACKET},
      control_socket_{
          io_, store_,
          config_.control_socket.empty() ? control_socket_of(producer_socket_.path()) : config_.control_socket,
          SOCK_STREAM},
      producers_{io_, pipeline_, store_, reporters_, config_.cuda_ipc},
      control_{io_, pipeline_, producers_, reporters_} {
  const Loaded loaded = load(config_);
  apply(loaded);
  producers_.resume();
  start_http(loaded.security);
  store_.forget_the_rest();
}

Service::~Service() {
  pipeline_.drain.stop();
  loader_.join();
  reporters_.join();
}

Service::Loaded Service::load(Config config) {
  Loaded loaded{.admin_group = find_group(config.admin_group)};
  loaded.security = load_http_security(config.http, loaded.admin_group);
  loaded.router = std::make_shared<LogRouter>(pipeline_.logs, config.logs, thinning_);
  loaded.config = std::move(config);
  return loaded;
}

void Service::apply(const Loaded& loaded) {
  const Config& fresh = loaded.config;
  pipeline_.configure(fresh, loaded.router);
  if (fresh.rules != config_.rules || fresh.logs != config_.logs || fresh.stall_after != config_.stall_after ||
      fresh.step_stall_after != config_.step_stall_after || fresh.cuda_ipc != config_.cuda_ipc)
    producers_.reconfigure(fresh.cuda_ipc);
  control_.admin_group = loaded.admin_group;
  if (http_) {
    http_->set_security(loaded.security);
    control_.metrics_url = http_->url() + "/metrics";
  }
  if (std::tie(fresh.socket, fresh.control_socket, fresh.http.listen, fresh.threads) !=
      std::tie(config_.socket, config_.control_socket, config_.http.listen, config_.threads)) {
    spdlog::warn("socket, control_socket, http.listen and threads change at the next restart");
  }
  config_ = fresh;
}

void Service::in_background(std::function<void()> work, std::function<void(const std::string&)> then) {
  boost::asio::post(loader_, [this, work = std::move(work), then = std::move(then)] {
    std::string problem;
    try {
      work();
    } catch (const std::runtime_error& error) {
      problem = error.what();
    }
    boost::asio::post(io_, [then, problem] { then(problem); });
  });
}

void Service::start_http(const std::shared_ptr<HttpSecurity>& security) {
  const auto address = parse_listen_address(config_.http.listen);
  Fd listener = store_.take_listener(false, SOCK_STREAM);
  if (!listener && address) listener = listen_on(*address);
  if (!listener) return;
  store_.keep("http", listener.get(), false);
  std::map<std::string, Route> routes = page_routes(pipeline_);
  for (const auto& [path, runs] : {std::pair{"/metrics", Runs::kAll}, {"/metrics/run", Runs::kLatest}}) {
    routes[path] = {[this, runs = runs](const Audience& audience, std::string_view) {
      return Response{200, "text/plain; version=0.0.4; charset=utf-8", scrape_of(pipeline_, runs, audience)};
    }};
  }
  routes["/healthz"] = {[this](const Audience&, std::string_view) {
                          return is_draining() ? Response{.body = "ok\n"}
                                               : Response{.status = 503, .body = "the drain is stuck\n"};
                        },
                        false};
  control_.metrics_url = http_.emplace(std::move(listener), std::move(routes), security).url() + "/metrics";
}

bool Service::is_draining() const { return Clock::now() - pipeline_.drain.last_sign_of_life() < 10s; }

void Service::run() {
  producer_socket_.accept([this](Fd connection) { producers_.add(std::move(connection)); });
  control_socket_.accept([this](Fd connection) { control_.add(std::move(connection)); });
  await_signal();
  keep_house();
  if (options_.lifeline >= 0) {
    if (http_) notice("metrics at " + control_.metrics_url);
    private_run_.emplace(io_, options_.lifeline, producers_, [this] { stop(); });
  }
  spdlog::info("gpulogd {} takes producers at {}{}", GPULOG_VERSION, producer_socket_.path(),
               http_ ? " and serves " + control_.metrics_url : "");
  sd_notify(0, "READY=1");
  io_.run();

  pipeline_.drain.stop();
  // Jobs stand unread until this process has gone, unless they have ended or have just been left to themselves.
  const bool has_time = private_run_ && !private_run_->is_hurried();
  pipeline_.logs.finish(Clock::now() + (has_time ? Clock::duration{1h} : Clock::duration{1s}));
  if (restart_after_stop_) store_.exec_self(options_.arguments);
  if (private_run_) return private_run_->sum_up(pipeline_, options_.shown, thinning_->has_hidden_any());
  producer_socket_.leave_note();
}

void Service::await_signal() {
  signals_.async_wait([this](const error_code& error, int signal) {
    if (error) return;
    await_signal();
    if (options_.lifeline >= 0) return;  // A batch system signals every process of a job, and the command may log on.
    if (signal == SIGHUP) return reload();
    restart_after_stop_ = false;
    sd_notify(0, "STOPPING=1");
    stop();
  });
}

void Service::reload() {
  if (stop_began_) return;
  sd_notify(0, "RELOADING=1");
  const auto loaded = std::make_shared<Loaded>();
  in_background([this, loaded] { *loaded = load(options_.load_config()); },
                [this, loaded](const std::string& problem) {
                  if (stop_began_) return;
                  if (problem.empty()) apply(*loaded);
                  pipeline_.metrics.count_reload(problem.empty());
                  problem.empty() ? spdlog::info("reloaded the configuration")
                                  : spdlog::error("{}; keeping the old settings", problem);
                  sd_notify(0, "READY=1");
                });
}

/// The driver cannot be unloaded, so the only way to let go of the GPUs is to start again.
bool Service::should_release_gpu() {
  if (!cuda::driver_in_use() || options_.lifeline >= 0) return false;
  const bool has_gpu_job = pipeline_.series.any(
      [](const Ring& producer, bool /*finished*/) { return producer.transport == name_of(Transport::kCudaIpc); });
  had_gpu_job_ = had_gpu_job_ || has_gpu_job;
  if (producers_.any(&Producer::uses_cuda_ipc) || has_gpu_job) {
    gpu_idle_since_.reset();
    return false;
  }
  // Starting again forgets finished jobs, so those of other transports get their time too, within reason.
  // A driver that loaded too slowly for one job stays as long, for the next.
  if (!gpu_idle_since_) gpu_idle_since_ = Clock::now();
  return Clock::now() - *gpu_idle_since_ >= config_.keep_finished ||
         (had_gpu_job_ && !pipeline_.series.any([](const Ring& /*producer*/, bool finished) { return finished; }));
}

/// A new start reads the files anew, and someone may have spoilt them since.
void Service::consider_starting_again() {
  if (!should_release_gpu() || std::exchange(is_checking_files_, true)) return;
  in_background([this] { check(options_.load_config()); },
                [this](const std::string& problem) {
                  is_checking_files_ = false;
                  if (std::exchange(obstacle_, problem) != problem && !problem.empty())
                    spdlog::error("{}; the GPUs stay open until that is mended", problem);
                  if (!problem.empty() || stop_began_ || !should_release_gpu()) return;
                  spdlog::info("no producer uses CUDA IPC; starting again to release the GPUs");
                  restart_after_stop_ = true;
                  stop();
                });
}

void Service::keep_house() {
  if (private_run_) private_run_->consider_ending();
  if (stop_began_) return;
  if (is_draining()) sd_notify(0, "WATCHDOG=1");
  if (options_.lifeline < 0) {
    boost::asio::post(reporters_, [this, age = config_.keep_finished] {
      const bool had_digests = pipeline_.digests.expire(age);
      if (pipeline_.series.expire(age) || had_digests) malloc_trim(0);
    });
  }
  consider_starting_again();
  timer_.expires_after(kHousekeepingEvery);
  timer_.async_wait([this](const error_code& cancelled) {
    if (!cancelled) keep_house();
  });
}

void Service::stop() {
  if (stop_began_) return;
  stop_began_ = Clock::now();
  producer_socket_.stop_accepting();
  control_socket_.stop_accepting();
  finish_stopping();
}

void Service::finish_stopping() {
  const Clock::duration elapsed = Clock::now() - stop_began_.value();
  // A producer that has just gone is seen off first, so that a death gets its line.
  const bool seeing_off = producers_.any(&Producer::is_departing) && (elapsed < kLongestStop || options_.lifeline >= 0);
  if (!seeing_off && producers_.pause(Clock::now()) && (control_.end_traces() || (elapsed > 2s && !private_run_)))
    return io_.stop();
  if (elapsed >= kLongestStop && options_.lifeline < 0) {
    spdlog::warn("stopping with records still unread; the next reader will find them");
    return io_.stop();
  }
  sd_notify(0, "WATCHDOG=1");
  timer_.expires_after(std::clamp<Clock::duration>(elapsed / 4, 200us, 100ms));
  timer_.async_wait([this](const error_code&) { finish_stopping(); });
}

}  // namespace gpulog
