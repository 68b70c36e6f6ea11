// The daemon's settings; docs/configuration.md describes each.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "logs/log_names.hpp"
#include "reader/decode/site.hpp"

namespace gpulog {

struct FieldRule {
  std::string field;
  Export exported;
  bool operator==(const FieldRule&) const = default;
};

struct Rule {
  // Shell patterns. A message's kernel is its function, and its record is its "file:line".
  std::string app = "*";
  std::string kernel = "*";
  std::string record = "*";

  std::string kernel_name;
  std::string record_name;
  std::vector<std::string> field_names;
  std::optional<u32> line_every;  ///< Zero mutes.
  std::vector<FieldRule> metrics;
  bool operator==(const Rule&) const = default;
};

/// For each user.
struct Limits {
  u64 producers = 1024;
  u64 rings = 8192;
  u64 mapped_bytes = 64ULL << 30;
  u64 catalog_bytes = 64ULL << 20;
  u64 series = 500'000;
};

struct LogSettings {
  std::string file = "-";  ///< "-" for stdout, or "none". "{user}" gives each user a file.
  u64 budget_bytes = 1'000'000'000;
  u64 warnings_budget_bytes = 100'000'000;
  u64 incidents_budget_bytes = 20'000'000;
  bool operator==(const LogSettings&) const = default;
};

struct HttpSettings {
  std::string listen = "127.0.0.1:19410";  ///< Or "none".
  std::string tls_certificate;
  std::string tls_key;
  std::string token_file;
  std::vector<std::string> readers{"prometheus"};
};

struct Config {
  std::string socket;  ///< Empty for the default.
  std::string control_socket;
  std::string admin_group;
  bool cuda_ipc = true;
  unsigned threads = 0;
  std::chrono::milliseconds keep_finished = std::chrono::minutes{5};
  std::chrono::milliseconds stall_after = std::chrono::seconds{5};
  std::chrono::milliseconds step_stall_after = std::chrono::minutes{5};
  HttpSettings http;
  LogSettings logs;
  Limits limits;
  std::vector<Rule> rules;
};

/// Throws std::runtime_error with the file, the line and what is allowed.
Config load_config(const std::string& path);
Config parse_config(std::string_view text, const std::string& path);

/// These throw what was expected.
std::string parse_log_file(const std::string& text);
u64 parse_budget(const std::string& text);

struct ListenAddress {
  std::string host;
  unsigned short port;
};

/// HOST:PORT or [IPV6]:PORT. Nothing for "none". Throws what was expected.
std::optional<ListenAddress> parse_listen_address(const std::string& text);

}  // namespace gpulog
