#include "config/config.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "config/read_file.hpp"
#include "config/table_reader.hpp"
#include "gpulog/abi/format.hpp"
#include "gpulog/abi/step_ring.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

/// Only a shell expands a tilde. Taken as it stands, it would name a directory in the working one.
void check_path(const std::string& path) {
  if (path.starts_with('~'))
    throw std::runtime_error{"a path without ~, which is not expanded; spell the directory out"};
}

void check_budget(u64 bytes) {
  if (bytes != 0 && bytes < 100'000) throw std::runtime_error{R"(0, or at least "100kB")"};
}

void read_socket_path(TableReader& table, const char* key, std::string& path) {
  table.get(key, path);
  if (table.has(key) && (path.empty() || path.size() > 99)) table.refuse(key, "a path of 1 to 99 bytes");
  table.check(key, [&path] { check_path(path); });
}

void read_http(TableReader table, HttpSettings& http) {
  table.get("listen", http.listen);
  table.check("listen", [&] { parse_listen_address(http.listen); });
  table.get("tls_certificate", http.tls_certificate);
  table.get("tls_key", http.tls_key);
  table.get("token_file", http.token_file);
  table.get("readers", http.readers);
  for (const auto& [key, path] : {std::pair{"tls_certificate", &http.tls_certificate},
                                  {"tls_key", &http.tls_key},
                                  {"token_file", &http.token_file}})
    table.check(key, [path = path] { check_path(*path); });
  table.finish();
  if (http.tls_certificate.empty() != http.tls_key.empty())
    table.refuse(http.tls_key.empty() ? "tls_key" : "tls_certificate",
                 "a file: TLS needs both a certificate and a key");
}

void read_logs(TableReader table, LogSettings& logs) {
  table.get("file", logs.file);
  table.check("file", [&] { logs.file = parse_log_file(logs.file); });
  for (const auto& [key, budget] : {std::pair{"budget", &logs.budget_bytes},
                                    {"warnings_budget", &logs.warnings_budget_bytes},
                                    {"incidents_budget", &logs.incidents_budget_bytes}}) {
    table.get_bytes(key, *budget);
    table.check(key, [bytes = *budget] { check_budget(bytes); });
  }
  table.finish();
}

void read_limits(TableReader table, Limits& limits) {
  table.get("producers_per_user", limits.producers, 1, 1'000'000);
  table.get("rings_per_user", limits.rings, 1, 1'000'000);
  for (const auto& [key, limit] :
       {std::pair{"mapped_bytes_per_user", &limits.mapped_bytes}, {"catalog_bytes_per_user", &limits.catalog_bytes}}) {
    table.get_bytes(key, *limit);
    if (*limit == 0) table.refuse(key, "a size above zero");
  }
  table.get("series_per_user", limits.series, 1, 100'000'000);
  table.finish();
}

/// A scrape parses only if no two families share a name, counting the names that a histogram adds to its own.
class MetricNames {
 public:
  void add(const TableReader& table, const Export& rule) {
    const std::string& name = rule.metric;
    const bool spelt_well = std::ranges::all_of(name, [](char c) { return abi::is_letter(c) || abi::is_digit(c); });
    if (name.empty() || name.size() > 128 || abi::is_digit(name.front()) || !spelt_well)
      table.refuse("name", "a metric name: up to 128 letters, digits and underscores");
    if (name.starts_with("gpulog_")) table.refuse("name", "a name that does not start with gpulog_");
    if (name.ends_with("_total") != (rule.type == Export::Type::kCounter))
      table.refuse("name", "a name that ends in _total if, and only if, the type is counter");
    if (name.ends_with("_sum") || name.ends_with("_count") || name.ends_with("_bucket"))
      table.refuse("name", "a name that does not end in _sum, _count or _bucket");
    const Export& first = rules_.try_emplace(name, rule).first->second;
    if (first != rule) table.refuse("name", "a name that no other rule uses with another type or other buckets");
  }

 private:
  std::map<std::string, Export> rules_;
};

FieldRule read_field_rule(TableReader& table, MetricNames& names) {
  std::string field;
  Export rule;
  std::string type = "gauge";
  table.get("field", field);
  table.get("name", rule.metric);
  table.get("type", type);
  table.get("buckets", rule.buckets);
  table.finish();
  if (field.empty()) table.refuse("field", "the name of a field");
  const auto is = [&type](const char* name) { return strcasecmp(type.c_str(), name) == 0; };
  if (!is("gauge") && !is("counter") && !is("histogram")) table.refuse("type", "gauge, counter or histogram");
  rule.type = is("gauge") ? Export::Type::kGauge : is("counter") ? Export::Type::kCounter : Export::Type::kHistogram;
  if (rule.type != Export::Type::kHistogram && table.has("buckets"))
    table.refuse("buckets", "none, since the type is not histogram");
  const bool rising = std::ranges::adjacent_find(rule.buckets, std::greater_equal{}) == rule.buckets.end();
  if (rule.type == Export::Type::kHistogram && (rule.buckets.empty() || rule.buckets.size() > 100 || !rising))
    table.refuse("buckets", "1 to 100 numbers in rising order");
  names.add(table, rule);
  return {field, rule};
}

Rule read_rule(TableReader& table, MetricNames& names) {
  Rule rule;
  u64 every = 1;
  bool mute = false;
  table.get("app", rule.app);
  table.get("kernel", rule.kernel);
  table.get("record", rule.record);
  table.get("kernel_name", rule.kernel_name);
  table.get("record_name", rule.record_name);
  table.get("field_names", rule.field_names);
  table.get("line_every", every, 1, 1'000'000'000);
  table.get("mute", mute);
  for (TableReader& metric : table.tables("metric")) rule.metrics.push_back(read_field_rule(metric, names));
  table.finish();
  const std::set<std::string> distinct{rule.field_names.begin(), rule.field_names.end()};
  if (rule.field_names.size() > abi::kMaxStepValues || distinct.size() != rule.field_names.size() ||
      distinct.contains(""))
    table.refuse("field_names", "up to 12 different names");
  if (mute && table.has("line_every")) table.refuse("line_every", "none, since mute is set");
  if (table.has("mute") || table.has("line_every")) rule.line_every = mute ? 0 : static_cast<u32>(every);
  return rule;
}

}  // namespace

std::string parse_log_file(const std::string& text) {
  if (strcasecmp(text.c_str(), "none") == 0) return "none";
  check_path(text);
  const std::size_t mark = text.find('{');
  const bool is_last_part = mark == text.rfind('{') && text.find('/', mark) == std::string::npos;
  if (text.empty() || (mark != std::string::npos && (mark != text.find(kUserMark) || !is_last_part)))
    throw std::runtime_error{
        R"(a path with no braces but one {user}, in its last part only; "-" for stdout; or "none")"};
  return text;
}

u64 parse_budget(const std::string& text) {
  const u64 bytes = parse_bytes(text);
  check_budget(bytes);
  return bytes;
}

std::optional<ListenAddress> parse_listen_address(const std::string& text) {
  if (strcasecmp(text.c_str(), "none") == 0) return std::nullopt;
  const std::size_t colon = text.rfind(':');
  ListenAddress address{text.substr(0, colon), 0};
  const bool bracketed = address.host.starts_with('[') && address.host.ends_with(']');
  if (bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + text.size(), address.port);
  if (colon == std::string::npos || error != std::errc{} || *end != 0 || address.host.empty() ||
      (!bracketed && address.host.find(':') != std::string::npos)) {
    throw std::runtime_error{
        R"(HOST:PORT with a port from 0 to 65535, as in "127.0.0.1:19410" or "[::]:19410", or "none")"};
  }
  return address;
}

Config parse_config(std::string_view text, const std::string& path) {
  toml::table document;
  try {
    document = toml::parse(text, path);
  } catch (const toml::parse_error& error) {
    throw std::runtime_error{
        fmt::format("{}: {} (the file must be TOML, in UTF-8)", place_of(error.source()), error.description())};
  }
  Config config;
  TableReader top{document, ""};
  u64 threads = 0;
  read_socket_path(top, "socket", config.socket);
  read_socket_path(top, "control_socket", config.control_socket);
  top.get("admin_group", config.admin_group);
  top.get("cuda_ipc", config.cuda_ipc);
  top.get("threads", threads, 0, 256);
  config.threads = static_cast<unsigned>(threads);
  top.get("keep_finished", config.keep_finished, 0ms);
  top.get("stall_after", config.stall_after, 500ms);
  top.get("step_stall_after", config.step_stall_after, 500ms);
  read_http(top.table("http"), config.http);
  read_logs(top.table("logs"), config.logs);
  read_limits(top.table("limits"), config.limits);
  MetricNames names;
  for (TableReader& rule : top.tables("rule")) config.rules.push_back(read_rule(rule, names));
  top.finish();
  return config;
}

Config load_config(const std::string& path) { return parse_config(read_small_file(path), path); }

}  // namespace gpulog
