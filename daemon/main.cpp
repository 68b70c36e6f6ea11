// gpulogd
#include <fmt/format.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <filesystem>

#include "os/file_limit.hpp"
#include "service/diagnostics.hpp"
#include "service/service.hpp"

namespace {

using gpulog::Config;

struct Arguments {
  std::string config;
  std::string socket;
  std::string listen;
  std::string log_file;
  std::string log_budget;
  bool check_config = false;
  int lifeline = -1;
  gpulog::Shown shown;
};

Config config_from(const Arguments& arguments) {
  Config config = arguments.config.empty() ? Config{} : gpulog::load_config(arguments.config);
  if (!arguments.socket.empty()) config.socket = arguments.socket;
  if (!arguments.listen.empty()) config.http.listen = arguments.listen;
  if (!arguments.log_file.empty()) config.logs.file = gpulog::parse_log_file(arguments.log_file);
  if (arguments.lifeline >= 0) {
    config.control_socket.clear();
    config.logs.budget_bytes = config.logs.warnings_budget_bytes = 0;  // Unless asked, one job's file keeps every line.
    if (arguments.log_budget.empty()) config.logs.incidents_budget_bytes = 0;
  }
  if (!arguments.log_budget.empty()) config.logs.budget_bytes = gpulog::parse_budget(arguments.log_budget);
  return config;
}

/// A check of an option, from a parser that throws what it expected.
auto parses(auto parse) {
  return [parse](const std::string& text) -> std::string {
    try {
      parse(text);
      return "";
    } catch (const std::runtime_error& expected) {
      return fmt::format("\"{}\" is not {}", text, expected.what());
    }
  };
}

void run(const Arguments& arguments, char** argv) {
  if (arguments.check_config) {
    gpulog::Service::check(config_from(arguments));
    fmt::print("{}: ok\n", arguments.config.empty() ? "the default configuration" : arguments.config);
    return;
  }
  for (const int signal : {SIGPIPE, SIGXFSZ}) (void)std::signal(signal, SIG_IGN);
  if (arguments.lifeline >= 0) {
    for (const int signal : {SIGQUIT, SIGUSR1, SIGUSR2, SIGTTOU, SIGXCPU}) (void)std::signal(signal, SIG_IGN);
  }
  // Or each chunk of lines would be formatted into pages that are yet to be faulted in.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);   // NOLINT(concurrency-mt-unsafe): there is one thread so far.
  mallopt(M_TRIM_THRESHOLD, 16 << 20);  // NOLINT(concurrency-mt-unsafe)
  gpulog::raise_file_limit();
  gpulog::Service{{[&arguments] { return config_from(arguments); }, argv, arguments.lifeline, arguments.shown}}.run();
}

}  // namespace

int main(int argc, char** argv) try {
  Arguments arguments;
  CLI::App app{"Reads the records of GPU jobs, and serves them as Prometheus metrics and JSON lines.", "gpulogd"};
  app.set_version_flag("--version", GPULOG_VERSION);
  app.add_option("--config", arguments.config, "A TOML file of settings; the options below override it")
      ->type_name("FILE");
  app.add_option("--socket", arguments.socket, "Where producers connect")->type_name("PATH");
  app.add_option("--listen", arguments.listen, "Where to serve HTTP, or none (default 127.0.0.1:19410)")
      ->type_name("HOST:PORT")
      ->check(parses(gpulog::parse_listen_address));
  app.add_option("--log-file", arguments.log_file, "Where lines go: a file, - for stdout (the default), or none")
      ->type_name("FILE")
      ->check(parses(gpulog::parse_log_file));
  app.add_option("--log-budget", arguments.log_budget,
                 "How much the file and its rotated copies may hold, as in 1GB; 0 never rotates")
      ->type_name("SIZE")
      ->check(parses(gpulog::parse_budget));
  app.add_flag("--check-config", arguments.check_config, "Check the settings and exit");
  app.add_option("--lifeline", arguments.lifeline)->group("");
  app.add_flag("--all-records", arguments.shown.all_records)->group("");
  app.add_flag("--details", arguments.shown.details)->group("");
  app.add_flag("--kernels", arguments.shown.kernels)->group("");
  CLI11_PARSE(app, argc, argv);

  gpulog::start_diagnostics(arguments.lifeline >= 0);
  run(arguments, argv);
  if (arguments.lifeline >= 0) rmdir(std::filesystem::path{arguments.socket}.parent_path().c_str());
  return 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "gpulogd: %s\n", error.what());
  return 1;
}
