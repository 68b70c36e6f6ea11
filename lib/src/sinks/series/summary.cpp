#include "sinks/series/summary.hpp"

#include <fmt/format.h>

#include "reader/decode/utf8.hpp"

namespace gpulog {
namespace {

constexpr std::size_t kMaxLines = 200;

using Lines = std::vector<std::pair<std::string, std::string>>;

/// Finds the series of another family that has a sample's labels.
class Siblings {
 public:
  Siblings(const JobSnapshot& job, const Family& family) {
    for (const Sample& sample : job.each(family)) by_labels_[{sample.key->ring, sample.key->labels}] = &sample;
  }

  [[nodiscard]] const Sample* of(const Sample& sample) const {
    const auto found = by_labels_.find({sample.key->ring, sample.key->labels});
    return found == by_labels_.end() ? nullptr : found->second;
  }
  [[nodiscard]] std::optional<double> number_of(const Sample& sample) const {
    return of(sample) != nullptr ? of(sample)->number() : std::nullopt;
  }

 private:
  std::map<std::pair<std::string, std::array<std::string, 3>>, const Sample*> by_labels_;
};

double mean_of(const Histogram& histogram) { return histogram.sum / static_cast<double>(histogram.count); }

void add_steps(Lines& lines, const JobSnapshot& job) {
  const Siblings durations{job, family::kStepDuration};
  for (const Sample& step : job.each(family::kStep)) {
    if (!step.number()) continue;
    const Sample* times = durations.of(step);
    const bool timed = times != nullptr && times->as<Histogram>().count != 0;
    lines.emplace_back("step",
                       fmt::format("{}{}", *step.number(),
                                   timed ? fmt::format(", mean {:.4g} s", mean_of(times->as<Histogram>())) : ""));
  }
}

void add_fields(Lines& lines, const JobSnapshot& job) {
  const Siblings latest{job, family::kValue};
  const Siblings non_finite{job, family::kNonFinite};
  const Siblings first_non_finite{job, family::kFirstNonFinite};
  for (const Sample& sample : job.each(family::kValues)) {
    const auto& sums = sample.as<Histogram>();
    const auto last = latest.number_of(sample);
    const auto first_bad = first_non_finite.number_of(sample);
    if (!last && !first_bad) continue;
    std::string text =
        last ? fmt::format("last {:.6g}, mean {:.6g} of {}", *last, mean_of(sums), sums.count) : "no finite value";
    const double bad = non_finite.number_of(sample).value_or(0);
    if (first_bad)
      text += fmt::format(", {}non-finite from step {}", bad == 0 ? "" : fmt::format("{} ", bad), *first_bad);
    const auto& [kernel, record, field] = sample.key->labels;
    lines.emplace_back(fmt::format("{}/{} {}", kernel, record, field), text);
  }
}

void add_counts(Lines& lines, const JobSnapshot& job) {
  for (const Sample& sample : job.each(family::kCounted))
    lines.emplace_back(sample.key->labels[0], fmt::format("{}", *sample.number()));
  for (const Sample& sample : job.each(family::kObserved)) {
    if (const auto& values = sample.as<Histogram>(); values.count != 0)
      lines.emplace_back(sample.key->labels[0], fmt::format("mean {:.6g} of {}", mean_of(values), values.count));
  }
  for (const Sample& sample : job.each(family::kChecks)) {
    if (!sample.key->labels[0].empty())
      lines.emplace_back("check at " + sample.key->labels[0], fmt::format("failed {} times", *sample.number()));
  }
  for (const auto& [reason, count] : losses_of(job)) {
    if (count != 0) lines.emplace_back(reason->name, fmt::format("{} {}", count, reason->what));
  }
}

}  // namespace

std::string title_of(const JobSnapshot& job) {
  const std::string rank = job.producer.label("rank");
  return escaped(job.producer.label("app") + (rank.empty() ? "" : ", rank " + rank), Escaping::kTerminal);
}

std::vector<std::pair<const LossReason*, u64>> losses_of(const JobSnapshot& job) {
  std::map<std::string_view, double> lost;
  for (const Sample& sample : job.each(family::kLost)) lost[sample.key->labels[0]] += *sample.number();
  lost[reason_of(Loss::kTruncated).name] = job.total(family::kTruncated);
  lost[reason_of(Loss::kSeriesLimit).name] = job.total(family::kSeriesDropped);
  std::vector<std::pair<const LossReason*, u64>> losses;
  for (const LossReason& reason : kLossReasons) {
    if (reason.role != Role::kNone) losses.emplace_back(&reason, as_count(lost[reason.name]));
  }
  return losses;
}

std::string state_of(const JobSnapshot& job) {
  if (job.live) return job.total(family::kStalled) != 0 ? "stalled" : "running";
  return job.outcome.empty() ? "finished" : job.outcome;
}

std::string summary_of(const JobSnapshot& job) {
  Lines lines;
  Lines counts;
  add_steps(lines, job);
  add_fields(lines, job);
  add_counts(counts, job);
  // Fields give way, so that a large model hides no failed check and no loss.
  const std::size_t room = kMaxLines - std::min(counts.size(), kMaxLines / 2);
  lines.insert(lines.begin() + static_cast<std::ptrdiff_t>(std::min(lines.size(), room)), counts.begin(), counts.end());
  if (lines.empty()) return {};
  if (lines.size() > kMaxLines) {
    const std::size_t others = lines.size() - kMaxLines;
    lines.resize(kMaxLines);
    lines.emplace_back("...", fmt::format("and {} more", others));
  }
  std::size_t width = 0;
  for (auto& [name, text] : lines) width = std::max(width, (name = escaped(name, Escaping::kTerminal)).size());
  std::string summary = fmt::format("gpulog: summary of {}\n", title_of(job));
  for (const auto& [name, text] : lines)
    summary += fmt::format("  {:<{}}  {}\n", name, std::min<std::size_t>(width, 48), text);
  return summary;
}

}  // namespace gpulog
