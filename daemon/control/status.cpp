#include "control/status.hpp"

#include <fmt/format.h>

#include <boost/json/value.hpp>

#include "reader/decode/utf8.hpp"
#include "sinks/series/kernel_report.hpp"
#include "sinks/series/summary.hpp"

namespace gpulog {

namespace json = boost::json;

json::object status_of(const LogStatus& log, const std::optional<Peer>& owner) {
  return {{"file", valid_utf8(log.path)},
          {"uid", owner ? json::value(owner->uid) : json::value()},
          {"write_problem", valid_utf8(log.write_problem)},
          {"rotation_problem", valid_utf8(log.rotation_problem)}};
}

json::object status_of(const JobSnapshot& job) {
  json::object labels;
  for (const auto& [name, value] : job.labels) labels[name] = value;
  json::value step;
  for (const Sample& sample : job.each(family::kStep)) {
    if (sample.number() && (step.is_null() || sample.key->ring.empty())) step = as_count(*sample.number());
  }
  json::object losses;
  for (const auto& [reason, count] : losses_of(job)) losses[reason->name] = count;
  json::array waits;
  for (const Sample& wait : job.each(family::kWaitingFor)) {
    if (!wait.as<Note>().text.empty()) waits.emplace_back(wait.as<Note>().text);
  }
  json::array kernels;
  for (const Sample& kernel : job.each(family::kKernelDuration)) {
    const auto& times = kernel.as<Durations>();
    kernels.push_back(json::object{{"name", kernel.key->labels[0]},
                                   {"launches", times.count},
                                   {"total_seconds", times.sum},
                                   {"min_seconds", times.least},
                                   {"max_seconds", times.greatest},
                                   {"p99_seconds", times.quantile(0.99)}});
  }
  return {{"labels", labels},
          {"pid", job.producer.pid},
          {"session", fmt::format("{:016x}", job.producer.session)},
          {"transport", job.producer.transport},
          {"state", state_of(job)},
          {"step", step},
          {"steps_per_second", 0.0},
          {"non_finite", json::array{}},
          {"worked_step", as_count(job.total(family::kWorkedStep))},
          {"records", as_count(job.total(family::kRecords) + job.total(family::kMessages))},
          {"lost", as_count(job.total(family::kLost))},
          {"diverted", as_count(job.total(family::kDiverted))},
          {"losses", losses},
          {"waits", waits},
          {"kernels", kernels},
          {"kernel_report", kernel_overview_of(job)},
          {"summary", summary_of(job)}};
}

void add_status(json::object& status, const JobSnapshot& job, const Digest& digest) {
  if (job.live) status["steps_per_second"] = digest.steps_per_second();
  for (const Finding& finding : digest.findings()) {
    if (finding.kind == Finding::Kind::kNonFinite)
      status["non_finite"].as_array().emplace_back(finding.sentence(false));
  }
}

}  // namespace gpulog
