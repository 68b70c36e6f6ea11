// The daemon's life: start, reload, housekeeping and stop.
#pragma once

#include <boost/asio/signal_set.hpp>

#include "control/control_server.hpp"
#include "http/http_server.hpp"
#include "service/private_run.hpp"
#include "service/unix_listener.hpp"

namespace gpulog {

struct ServiceOptions {
  std::function<Config()> load_config;
  char** arguments = nullptr;

  /// Set for the private daemon of `gpulog run`, which ignores signals: see Lifeline.
  int lifeline = -1;
  Shown shown;
};

class Service {
 public:
  /// Throws if a setting cannot be honoured.
  explicit Service(ServiceOptions options);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  /// Throws if a daemon could not start with these settings, as far as that shows without trying.
  static void check(const Config& config);

  /// Returns after a clean drain.
  void run();

 private:
  /// All of a configuration that takes files or a directory server to work out.
  struct Loaded {
    Config config;
    std::shared_ptr<HttpSecurity> security;
    std::optional<gid_t> admin_group;
    std::shared_ptr<const LogRouter> router;
  };

  Loaded load(Config config);
  void apply(const Loaded& loaded);
  /// Runs `work` on a thread that may block, and then `then` here with what it threw, or with the empty text.
  void in_background(std::function<void()> work, std::function<void(const std::string& problem)> then);
  void start_http(const std::shared_ptr<HttpSecurity>& security);
  void await_signal();
  void keep_house();
  void reload();
  void stop();
  void finish_stopping();
  [[nodiscard]] bool should_release_gpu();
  void consider_starting_again();
  [[nodiscard]] bool is_draining() const;

  ServiceOptions options_;
  Config config_;
  std::shared_ptr<StepThinning> thinning_;  ///< Only in a private daemon.
  FdStore store_;
  Pipeline pipeline_;
  boost::asio::io_context io_{1};
  boost::asio::thread_pool loader_{1};
  boost::asio::thread_pool reporters_{2};
  boost::asio::signal_set signals_;
  UnixListener producer_socket_;
  UnixListener control_socket_;
  Producers producers_;
  ControlServer control_;
  std::optional<HttpServer> http_;
  boost::asio::steady_timer timer_{io_};
  std::optional<PrivateRun> private_run_;

  std::string obstacle_;  ///< To starting again, as last reported.
  bool had_gpu_job_ = false;
  bool is_checking_files_ = false;
  bool restart_after_stop_ = false;
  std::optional<Clock::time_point> stop_began_;
  std::optional<Clock::time_point> gpu_idle_since_;
};

}  // namespace gpulog
