// The commands of the gpulog tool. Each returns its exit status, or throws a message for the user.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "saved/line_filter.hpp"
#include "service/lifeline.hpp"

namespace gpulog {

struct RunOptions {
  std::string log_file;
  std::string log_budget;
  std::string listen = "none";
  std::string config;
  std::optional<std::string> trace;
  Shown shown;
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
  std::optional<u64> last_lines;
  LineFilter filter;
};
int tail(const TailOptions& options);

struct ExportOptions {
  std::vector<std::string> files;
  std::vector<std::string> fields;
  bool with_time = false;
  bool is_raw = false;  ///< For a program, so with no guard against formulas.
  LineFilter filter;
};
int export_table(const ExportOptions& options);

struct ReportOptions {
  std::vector<std::string> files;
  std::string output;
  LineFilter filter;
  std::string filter_text;  ///< As it was typed.
};
int write_report(const ReportOptions& options);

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
