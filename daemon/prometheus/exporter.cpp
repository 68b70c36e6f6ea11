#include "prometheus/exporter.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>

namespace gpulog {
namespace {

using prometheus::MetricType;
using Label = prometheus::ClientMetric::Label;
using MoreLabels = std::initializer_list<Label>;

struct Family {
  const char* name;
  MetricType type;
  const char* help;
};

constexpr auto kCounter = MetricType::Counter;
constexpr auto kGauge = MetricType::Gauge;
constexpr auto kHistogram = MetricType::Histogram;

// clang-format off
constexpr Family
    kRecords{"gpulog_records_total", kCounter, "Step records delivered."},
    kLost{"gpulog_records_lost_total", kCounter, "Records not delivered. The reason overrun_steps counts steps, and unwritten counts log lines."},
    kTruncated{"gpulog_records_truncated_total", kCounter, "Step records delivered without their values past the twelfth."},
    kValue{"gpulog_value", kGauge, "The latest finite value of a field."},
    kValueMin{"gpulog_value_min", kGauge, "The least finite value of a field in the last 64 to 80 seconds."},
    kValueMax{"gpulog_value_max", kGauge, "The greatest finite value of a field in the last 64 to 80 seconds."},
    kValues{"gpulog_values", MetricType::Summary, "The sum and the number of a field's finite values."},
    kNonFinite{"gpulog_nonfinite_total", kCounter, "Values of a field that were NaN or infinite."},
    kFirstNonFinite{"gpulog_first_nonfinite_step", kGauge, "The step in which a field was first NaN or infinite."},
    kStep{"gpulog_step", kGauge, "The newest step that has begun."},
    kStepDuration{"gpulog_step_duration_seconds", kHistogram, "The time from the start of one step to the start of the next."},
    kLastProgress{"gpulog_last_progress_timestamp_seconds", kGauge, "When the newest step began; without steps, when the last message was written."},
    kFill{"gpulog_ring_fill_ratio", kGauge, "The share of a ring that is written and not yet read."},
    kWait{"gpulog_writer_wait_seconds_total", kCounter, "Time during which writers waited for room in a ring."},
    kMessages{"gpulog_messages_total", kCounter, "Messages delivered."},
    kChecks{"gpulog_checks_failed_total", kCounter, "Failures of a check or an assert, whether or not they got a line."},
    kCounted{"gpulog_counted_total", kCounter, "The sum of the amounts given to GPULOG_COUNT."},
    kObserved{"gpulog_observed", kHistogram, "The finite values given to GPULOG_OBSERVE."},
    kObservedNonFinite{"gpulog_observed_nonfinite_total", kCounter, "Values given to GPULOG_OBSERVE that were NaN or infinite."},
    kKernelDuration{"gpulog_kernel_duration_seconds", kHistogram, "How long a timed kernel, scope or span took."},
    kStalled{"gpulog_stalled", kGauge, "1 while the step has stopped, or a marked wait has been open too long."},
    kStalledWarps{"gpulog_stalled_warps", kGauge, "Warps and host threads whose marked wait has been open too long."},
    kProducer{"gpulog_producer_info", kGauge, "1 for a connected producer, and 0 for one that has finished."},
    kEnded{"gpulog_producer_ended", kGauge, "1 for a finished producer, by how it ended."},
    kGpu{"gpulog_gpu_info", kGauge, "The GPU of a producer."},
    kExits{"gpulog_producer_exits_total", kCounter, "Sessions that have ended."},
    kRefusals{"gpulog_refusals_total", kCounter, "Producers and rings that the daemon turned away or stopped."},
    kReloads{"gpulog_config_reloads_total", kCounter, "Attempts to reload the configuration."},
    kBuild{"gpulog_build_info", kGauge, "The daemon's version."};
// clang-format on

/// Gathers samples into families.
class Page {
 public:
  /// These come first in every sample from now on.
  void set_labels(const Labels& labels) {
    common_.clear();
    for (const auto& [name, value] : labels) common_.push_back({name, value});
  }

  prometheus::ClientMetric& add(const Family& family, MoreLabels labels) {
    prometheus::MetricFamily& samples = families_[family.name];
    if (samples.name.empty()) samples = {family.name, family.help, family.type, {}};
    prometheus::ClientMetric& sample = samples.metric.emplace_back();
    sample.label.reserve(common_.size() + labels.size());
    sample.label = common_;
    std::ranges::copy_if(labels, std::back_inserter(sample.label),
                         [](const Label& label) { return !label.value.empty(); });
    return sample;
  }

  void add(const Family& family, MoreLabels labels, auto value) {
    prometheus::ClientMetric& sample = add(family, labels);
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
  }

  void add(const Family& family, MoreLabels labels, const Histogram& histogram) {
    auto& sample = add(family, labels).histogram;
    sample.sample_sum = histogram.sum;
    for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
      sample.bucket.push_back(
          {sample.sample_count += histogram.counts[i],
           i < histogram.bounds.size() ? histogram.bounds[i] : std::numeric_limits<double>::infinity()});
    }
  }

  /// A reload can change a name's type while a finished job still has the old one.
  [[nodiscard]] bool accepts(const Family& family) const {
    const auto found = families_.find(family.name);
    return found == families_.end() || found->second.type == family.type;
  }

  std::vector<prometheus::MetricFamily> finish() {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) all.push_back(std::move(family));
    return all;
  }

 private:
  std::vector<Label> common_;
  std::map<std::string_view, prometheus::MetricFamily> families_;
};

void add_field(Page& page, MoreLabels labels, const FieldSeries& field, i64 period) {
  auto& summary = page.add(kValues, labels).summary;
  summary.sample_sum = field.sum;
  summary.sample_count = field.count;
  page.add(kNonFinite, labels, field.non_finite);
  if (field.first_non_finite_step) page.add(kFirstNonFinite, labels, *field.first_non_finite_step);
  if (field.count == 0) return;
  const auto [least, greatest] = field.window.range(field.latest, period);
  page.add(kValue, labels, field.latest);
  page.add(kValueMin, labels, least);
  page.add(kValueMax, labels, greatest);
}

void add_named(Page& page, const NamedKey& key, const NamedSeries& series) {
  const Family family{key.metric.c_str(),
                      series.role == Role::kGauge     ? kGauge
                      : series.role == Role::kCounter ? kCounter
                                                      : kHistogram,
                      "A field, named by a rule in gpulogd's configuration."};
  const MoreLabels labels{{"kernel", key.kernel}, {"record", key.record}, {"field", key.field}};
  if (!page.accepts(family)) return;
  if (series.role == Role::kHistogram) page.add(family, labels, series.histogram);
  if (series.value) page.add(family, labels, *series.value);
}

void add_steps(Page& page, const RingSeries& ring) {
  if (ring.step) page.add(kStep, {}, *ring.step);
  page.add(kStepDuration, {}, ring.step_seconds);
  page.add(kTruncated, {}, ring.losses.at(static_cast<std::size_t>(Loss::kTruncated)));
}

void add_records(Page& page, const RingSeries& ring) {
  const i64 period = current_period();
  for (const auto& [key, record] : ring.records) {
    page.add(kRecords, {{"kernel", key.first}, {"record", key.second}}, record.count);
    for (const FieldSeries& field : record.fields)
      add_field(page, {{"kernel", key.first}, {"record", key.second}, {"field", field.name}}, field, period);
  }
}

void add_events(Page& page, const RingSeries& ring) {
  for (u8 level = 0; level < kLevels; ++level)
    page.add(kMessages, {{"level", name_of(Level{level})}}, ring.messages.at(level));
  // A check is unknown until it fails, and a counter that is born at 1 shows no increase. This one is there from the
  // start.
  page.add(kChecks, {}, ring.failed_check_count());
  for (const auto& [name, count] : ring.counted) page.add(kCounted, {{"name", name}}, count);
  for (const auto& [name, histogram] : ring.observed) page.add(kObserved, {{"name", name}}, histogram);
  for (const auto& [name, count] : ring.observed_non_finite) page.add(kObservedNonFinite, {{"name", name}}, count);
  for (const auto& [name, durations] : ring.durations) page.add(kKernelDuration, {{"kernel", name}}, durations.coarse);
  page.add(kStalledWarps, {}, ring.stalled_warps());
}

void add_ring(Page& page, const RingSeries& ring, bool has_events) {
  for (std::size_t i = 0; i < ring.losses.size(); ++i) {
    if (static_cast<Loss>(i) != Loss::kTruncated)
      page.add(kLost, {{"reason", std::string{kLossReasons.at(i).name}}}, ring.losses.at(i));
  }
  page.add(kWait, {}, static_cast<double>(ring.waited_ns) / 1e9);
  page.add(kLastProgress, {}, static_cast<double>(ring.last_progress_ns) / 1e9);
  page.add(kStalled, {}, ring.is_stalled() ? 1 : 0);
  for (const auto& [source, fill] : ring.fill) page.add(kFill, {{"source", source}}, fill);
  for (const auto& [key, series] : ring.named) add_named(page, key, series);
  add_records(page, ring);
  if (ring.has_steps) add_steps(page, ring);
  if (has_events) add_events(page, ring);
}

void add_job(Page& page, const JobSeries& job) {
  page.set_labels(job.labels);
  page.add(kProducer, {{"pid", std::to_string(job.producer.pid)}, {"transport", job.producer.transport}},
           job.live ? 1 : 0);
  if (!job.outcome.empty()) page.add(kEnded, {{"outcome", job.outcome}}, 1);
  if (!job.producer.device.empty()) {
    auto& sample = page.add(kGpu, {});
    sample.gauge.value = 1;
    for (const auto& [name, value] : job.producer.device) sample.label.push_back({name, value});
  }
  for (const auto& [label, ring] : job.rings) {
    Labels labels = job.labels;
    if (!label.empty()) labels["ring"] = label;
    page.set_labels(labels);
    add_ring(page, ring, label.empty());
  }
}

}  // namespace

std::vector<prometheus::MetricFamily> Exporter::Collect() const {
  Page page;
  page.add(kBuild, {{"version", GPULOG_VERSION}}, 1);
  for (const auto& [outcome, count] : tallies_->exits.read()) page.add(kExits, {{"outcome", outcome}}, count);
  for (const auto& [reason, count] : tallies_->refusals.read()) page.add(kRefusals, {{"reason", reason}}, count);
  for (const auto& [result, count] : tallies_->reloads.read()) page.add(kReloads, {{"result", result}}, count);
  const std::vector<JobSeries> jobs = series_->snapshot();
  for (const JobSeries& job : jobs) add_job(page, job);
  return page.finish();
}

std::string Exporter::scrape() const { return prometheus::TextSerializer{}.Serialize(Collect()); }

}  // namespace gpulog
