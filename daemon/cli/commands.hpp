// The commands of the gpulog tool. Each returns its exit status, or throws a message for the user.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/line_filter.hpp"

namespace gpulog {

struct RunOptions {
  std::string log_file;
  std::string log_budget;
  std::string listen = "none";
  std::string config;
  std::optional<std::string> trace;
  bool kernels = false;
  std::vector<std::string> command;
};
int run_command(const RunOptions& options);

struct StatusOptions {
  bool json = false;
  bool kernels = false;
  bool values = false;
};
int show_status(const StatusOptions& options);

struct LevelOptions {
  std::string level;
  std::string app;
  std::string rank;
  std::string pid;
};
int set_level(const LevelOptions& options);

struct TailOptions {
  std::vector<std::string> files;  ///< None means live from the daemon.
  bool follow = false;
  bool json = false;
  LineFilter filter;
};
int tail(const TailOptions& options);

struct TraceOptions {
  std::string app;
  std::string rank;
  std::string pid;
  double seconds = 2;
  std::string file;
};
int take_trace(const TraceOptions& options);

int run_doctor();

}  // namespace gpulog
