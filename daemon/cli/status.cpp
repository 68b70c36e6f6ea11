// gpulog status and gpulog level.
#include <fmt/format.h>

#include <boost/json/serialize.hpp>
#include <thread>

#include "cli/client.hpp"
#include "cli/commands.hpp"
#include "reader/decode/clock.hpp"
#include "reader/decode/utf8.hpp"
#include "sinks/series/kernel_report.hpp"

namespace gpulog {
namespace {

namespace json = boost::json;
using Row = std::vector<std::string>;

json::object fetch_status() { return DaemonClient{{{"command", "status"}}}.reply; }

/// Asks twice, and adds to each job its rate of records in between.
json::object status_with_rates() {
  const json::object before = fetch_status();
  const Clock::time_point began = Clock::now();
  const json::array& earlier_jobs = before.at("jobs").as_array();
  if (!earlier_jobs.empty()) std::this_thread::sleep_for(std::chrono::milliseconds{500});
  json::object status = fetch_status();
  const double seconds = std::chrono::duration<double>{Clock::now() - began}.count();
  for (json::value& job : status.at("jobs").as_array()) {
    const auto* const earlier = std::ranges::find_if(
        earlier_jobs, [&job](const json::value& other) { return other.at("session") == job.at("session"); });
    const auto records_of = [](const json::value& each) { return each.at("records").to_number<double>(); };
    job.as_object()["records_per_second"] =
        earlier == earlier_jobs.end() ? 0.0 : std::max(records_of(job) - records_of(*earlier), 0.0) / seconds;
  }
  return status;
}

void print_table(std::vector<Row> rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], (row[i] = row[i].empty() ? "-" : escaped(row[i], Escaping::kTerminal)).size());
  }
  for (const Row& row : rows) {
    for (std::size_t i = 0; i + 1 < row.size(); ++i) fmt::print("{:<{}}  ", row[i], widths[i]);
    fmt::print("{}\n", row.back());
  }
}

Row row_of(const json::object& job) {
  const json::object& labels = job.at("labels").as_object();
  std::string lost = text_at(job, "lost");
  std::vector<std::string> reasons;
  for (const auto& [reason, count] : job.at("losses").as_object()) {
    if (count.to_number<u64>() != 0)
      reasons.push_back(fmt::format("{} {}", std::string_view{reason}, count.to_number<u64>()));
  }
  if (!reasons.empty()) lost += fmt::format(" ({})", fmt::join(reasons, ", "));
  const auto rate = [&job](const char* key) {
    const auto value = job.at(key).to_number<double>();
    return value < 10 ? fmt::format("{:.2g}", value) : fmt::format("{:.0f}", value);
  };
  return {text_at(labels, "app"),   text_at(labels, "user"),   text_at(job, "pid"),        text_at(labels, "rank"),
          text_at(labels, "gpu"),   text_at(job, "transport"), text_at(job, "state"),      text_at(job, "step"),
          rate("steps_per_second"), text_at(job, "records"),   rate("records_per_second"), lost};
}

void print_about(const json::object& job, std::string_view text) {
  fmt::print("\n{}\n", escaped(fmt::format("{} (pid {}): {}", text_at(job.at("labels").as_object(), "app"),
                                           text_at(job, "pid"), text),
                               Escaping::kTerminal));
}

/// When ranks have stopped, the one that the others wait for has begun fewer steps, or not finished its own work.
std::string lag_of(const json::object& job, const json::array& jobs) {
  const auto run_of = [](const json::object& each) {
    const json::object& labels = each.at("labels").as_object();
    return std::array{text_at(labels, "app"), text_at(labels, "user"), text_at(labels, "run")};
  };
  const auto has_stopped = [](const json::object& each) {
    return !each.at("waits").as_array().empty() && each.at("step").is_number() &&
           each.at("labels").as_object().contains("rank");
  };
  const auto place_of = [](const json::object& each) {
    return std::pair{each.at("step").to_number<u64>(), each.at("worked_step").to_number<u64>()};
  };
  if (!has_stopped(job)) return {};
  auto furthest = place_of(job);
  for (const json::value& other : jobs) {
    if (has_stopped(other.as_object()) && run_of(other.as_object()) == run_of(job))
      furthest = std::max(furthest, place_of(other.as_object()));
  }
  if (furthest == place_of(job)) return {};
  return fmt::format("rank {} is behind: others have {} step {}", text_at(job.at("labels").as_object(), "rank"),
                     furthest.first == place_of(job).first ? "finished their work in" : "begun", furthest.first);
}

}  // namespace

int show_status(const StatusOptions& options) {
  json::object status = status_with_rates();
  json::array& jobs = status.at("jobs").as_array();
  if (options.json) {
    for (json::value& job : jobs) {
      for (const char* laid_out : {"kernel_report", "summary"}) job.as_object().erase(laid_out);
    }
    fmt::print("{}\n", json::serialize(status));
    return 0;
  }
  const std::string metrics = text_at(status, "metrics");
  fmt::print("gpulogd {}{}\n", text_at(status, "version"), metrics.empty() ? "" : ", metrics at " + metrics);
  std::vector<Row> rows{
      {"APP", "USER", "PID", "RANK", "GPU", "TRANSPORT", "STATE", "STEP", "STEPS/S", "RECORDS", "RECORDS/S", "LOST"}};
  for (const json::value& job : jobs) rows.push_back(row_of(job.as_object()));
  jobs.empty() ? fmt::print("no producers\n") : print_table(rows);
  for (const json::value& job : jobs) {
    if (const std::string lag = lag_of(job.as_object(), jobs); !lag.empty()) print_about(job.as_object(), lag);
  }

  for (const json::value& each : jobs) {
    const json::object& job = each.as_object();
    for (const char* key : {"non_finite", "waits"}) {
      for (const json::value& text : job.at(key).as_array()) print_about(job, text.as_string());
    }
    const std::string values = options.values ? text_at(job, "summary") : "";
    const std::string kernels = options.kernels ? fitted_to_terminal(text_at(job, "kernel_report"), STDOUT_FILENO) : "";
    for (const std::string& text : {values, kernels}) fmt::print("{}{}", text.empty() ? "" : "\n", text);
  }
  if (options.kernels &&
      std::ranges::all_of(jobs, [](const json::value& job) { return job.at("kernels").as_array().empty(); })) {
    fmt::print("\nno kernel has been timed; use GPULOG_SPAN, gpulog::Timer or `gpulog run --kernels`\n");
  }
  return 0;
}

int set_level(const LevelOptions& options) {
  const DaemonClient client{{{"command", "level"},
                             {"level", options.level},
                             {"app", options.app},
                             {"rank", options.rank},
                             {"pid", options.pid}}};
  const auto changed = client.reply.at("changed").to_number<u64>();
  if (changed == 0) throw std::runtime_error{"no running job of yours matches; `gpulog status` lists them"};
  fmt::print("set the level of {} job{} to {}\n", changed, changed == 1 ? "" : "s", options.level);
  return 0;
}

}  // namespace gpulog
