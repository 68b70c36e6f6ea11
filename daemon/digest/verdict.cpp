#include "digest/verdict.hpp"

#include <fmt/format.h>

#include "os/quantity.hpp"
#include "sinks/series/kernel_report.hpp"

namespace gpulog {
namespace {

using FieldRole = Digest::Field::Role;

constexpr std::size_t kMostApps = 2;
constexpr std::array<std::size_t, 6> kMostFindings{2, 2, 3, 1, 2, 2};  ///< By kind. That leaves four lines of values.
constexpr std::size_t kLongestLine = 400;
constexpr std::size_t kLongestName = 48;

std::string describe(const Digest::Field& field) {
  const History& history = field.history;
  std::string last = number_text(history.last().y);
  if (field.role == FieldRole::kMean) return fmt::format("{}, of {} values", last, field.weight);
  if (field.role == FieldRole::kTotal || history.count() == 1) return last;
  const auto [least, greatest] = history.extremes();
  if (least == greatest && !field.first_bad) return last + " throughout";
  const std::string ends = fmt::format("last {}, first {}", last, number_text(history.first().y));
  return least > greatest ? ends
                          : fmt::format("{}, least {}, greatest {}", ends, number_text(least), number_text(greatest));
}

std::string seconds_text(double seconds) {
  std::string text = duration_text(seconds);
  return text.erase(text.find_last_not_of(' ') + 1);
}

/// Names differ at their ends.
std::string end_of(const std::string& name) {
  std::string text = escaped(name, Escaping::kTerminal);
  if (text.size() <= kLongestName) return text;
  std::size_t start = text.size() - kLongestName + 3;
  while ((text[start] & 0xc0) == 0x80) ++start;
  return "..." + text.substr(start);
}

}  // namespace

void Verdict::add(const Digest& digest) {
  Run& run = runs_.emplace_back(Run{digest.about(), digest.step(), digest.mean_step_seconds(),
                                    digest.troubles().state(), digest.findings(), digest.all_clear()});
  for (const Digest::Field& field : digest.fields()) {
    run.has_figures = run.has_figures || field.kind >= RecordKind::kTripwire;
    if (field.kind >= RecordKind::kTripwire || field.role == FieldRole::kPace || field.history.count() == 0) continue;
    const int rank = field.kind == RecordKind::kTensor ? 3 : strcasestr(field.name.c_str(), "loss") != nullptr ? 0 : 1;
    run.values.push_back({field.group + ' ' + field.name, describe(field), rank});
  }
  for (const auto& [name, launches, seconds] : digest.kernels()) {
    run.values.push_back({"time of " + shortened(escaped(name, Escaping::kTerminal), kLongestName - 8),
                          fmt::format("mean {} of {}, total {}", seconds_text(seconds / static_cast<double>(launches)),
                                      launches, seconds_text(seconds)),
                          2});
  }
}

/// Nothing if all runs go by one name.
std::string Verdict::prefix_of(const Run& run) const {
  const auto name_of = [](const Run& each) {
    return TextHeading::who(shortened(each.about.label("app"), kLongestName), each.about.label("rank"));
  };
  return name_of(runs_.front()) == name_of(runs_.back()) ? "" : name_of(run) + ' ';
}

void Verdict::add_apps(std::vector<std::string>& lines) const {
  const auto app_of = [](const Run& run) { return run.about.label("app"); };
  std::size_t apps = 0;
  for (auto first = runs_.begin(), end = first; first != runs_.end(); first = end) {
    end = std::find_if(first, runs_.end(), [&](const Run& run) { return app_of(run) != app_of(*first); });
    if (++apps > kMostApps) continue;
    std::vector<std::string> parts;
    if (end - first > 1) parts.push_back(fmt::format("{} sessions", end - first));
    std::set<u64> steps;
    for (const Run& run : std::span{first, end}) steps.insert(run.step);
    steps.erase(abi::kNoStep);
    if (steps.size() == 1) parts.push_back(fmt::format("reached step {}", *steps.begin()));
    if (steps.size() > 1) parts.push_back(fmt::format("reached steps {} to {}", *steps.begin(), *steps.rbegin()));
    if (first->step_seconds) parts.push_back(seconds_text(*first->step_seconds) + " a step");
    if (std::any_of(first, end, [](const Run& run) { return run.state == "running" || run.state == "stalled"; }))
      parts.emplace_back("left running");
    if (std::all_of(first, end, [](const Run& run) { return run.findings.empty(); }))
      parts.emplace_back(first->all_clear);
    lines.push_back(fmt::format("{}{}{}", end_of(app_of(*first)), parts.empty() ? "" : ": ", fmt::join(parts, ", ")));
  }
  if (apps > kMostApps) lines.back() += fmt::format("; and {} more apps", apps - kMostApps);
}

/// What happened in several runs is told of the one in which it happened first.
void Verdict::add_findings(std::vector<std::string>& lines) const {
  struct Told {
    const Finding* finding;
    const Run* run;
    std::size_t others = 0;
  };
  std::vector<Told> all;
  for (const Run& run : runs_) {
    for (const Finding& finding : run.findings) all.push_back({&finding, &run});
  }
  std::ranges::stable_sort(all, {}, [](const Told& each) { return std::pair{each.finding->kind, each.finding->when}; });
  for (std::size_t kind = 0; kind < kMostFindings.size(); ++kind) {
    std::vector<Told> told;
    for (const Told& each : all) {
      if (static_cast<std::size_t>(each.finding->kind) != kind) continue;
      const auto same =
          std::ranges::find(told, each.finding->subject, [](const Told& other) { return other.finding->subject; });
      same == told.end() ? told.push_back(each) : void(++same->others);
    }
    for (const auto& [finding, run, others] : told | std::views::take(kMostFindings.at(kind))) {
      lines.push_back(shortened(prefix_of(*run) + finding->sentence(false), kLongestLine));
      if (others != 0) lines.back() += fmt::format("; also in {} other session{}", others, others == 1 ? "" : "s");
    }
    if (told.size() > kMostFindings.at(kind))
      lines.back() += fmt::format("; and {} more of this kind", told.size() - kMostFindings.at(kind));
  }
}

/// Each value of an app is that of its lowest rank, in its latest run.
std::size_t Verdict::add_values(std::vector<std::string>& lines) const {
  std::vector<Value> values;
  std::set<std::pair<std::string, std::string>> seen;
  for (const Run& run : runs_) {
    for (const Value& value : run.values) {
      if (seen.emplace(run.about.label("app"), value.name).second)
        values.push_back({prefix_of(run) + end_of(value.name), value.text, value.rank});
    }
  }
  std::ranges::stable_sort(values, {}, &Value::rank);
  const std::size_t all = values.size();
  values.resize(std::min(all, kMostLines - 1 - lines.size()));
  std::size_t width = 0;
  for (const Value& value : values) width = std::max(width, value.name.size());
  for (const Value& value : values) lines.push_back(fmt::format("{:<{}}  {}", value.name, width, value.text));
  return all - values.size();
}

std::string Verdict::text(std::string_view hint) {
  if (runs_.empty()) return "";
  std::ranges::sort(runs_, {}, [](const Run& run) {
    const std::string rank = run.about.label("rank");
    return std::tuple{run.about.label("app"), whole_number_in<u64>(rank), rank, -run.about.start_ns};
  });
  std::vector<std::string> lines;
  add_apps(lines);
  add_findings(lines);
  const std::size_t left_out = add_values(lines);
  std::vector<std::string> hints;
  if (left_out != 0)
    hints.push_back(fmt::format("--details shows {} more value{}", left_out, left_out == 1 ? "" : "s"));
  if (left_out == 0 && std::ranges::any_of(runs_, &Run::has_figures))
    hints.emplace_back("--details shows the model's figures");
  if (!hint.empty()) hints.emplace_back(hint);
  if (!hints.empty()) lines.push_back(fmt::format("({})", fmt::join(hints, "; ")));
  return fmt::format("  {}\n", fmt::join(lines, "\n  "));
}

}  // namespace gpulog
