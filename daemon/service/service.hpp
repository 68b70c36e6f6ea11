// The daemon's life: start, reload, housekeeping and stop.
#pragma once

#include <boost/asio/signal_set.hpp>

#include "control/control_server.hpp"
#include "http/http_server.hpp"
#include "prometheus/exporter.hpp"
#include "service/unix_listener.hpp"

namespace gpulog {

struct ServiceOptions {
  std::function<Config()> load_config;
  char** arguments = nullptr;

  /// Set for the private daemon of `gpulog run`: a socket to the tool. The daemon sends a byte when it is ready, and
  /// stops on receiving one. If the tool dies it stays for as long as it has producers. It ignores signals.
  int lifeline = -1;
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
  void start_http();
  void await_signal();
  void await_lifeline();
  void keep_house();
  void reload();
  void stop();
  void finish_stopping();
  [[nodiscard]] bool should_release_gpu();
  bool could_start_again();
  [[nodiscard]] bool is_draining() const;

  ServiceOptions options_;
  Config config_;
  FdStore store_;
  Pipeline pipeline_;
  boost::asio::io_context io_{1};
  boost::asio::signal_set signals_;
  UnixListener producer_socket_;
  UnixListener control_socket_;
  Producers producers_;
  ControlServer control_;
  Exporter exporter_;
  std::optional<HttpServer> http_;
  boost::asio::steady_timer timer_{io_};
  boost::asio::posix::stream_descriptor lifeline_{io_};

  std::string obstacle_;  ///< To starting again, as last reported.
  bool had_gpu_job_ = false;
  bool orphaned_ = false;
  bool restart_after_stop_ = false;
  std::optional<Clock::time_point> stop_began_;
  std::optional<Clock::time_point> gpu_idle_since_;
};

}  // namespace gpulog
