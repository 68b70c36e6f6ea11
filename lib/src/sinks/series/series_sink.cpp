#include "sinks/series/series_sink.hpp"

#include <cmath>

#include "reader/decode/level.hpp"
#include "reader/decode/message.hpp"

namespace gpulog {
namespace {

Rank rank_of(const Site& site) { return site.routes.figures ? Rank::kFigures : Rank::kLogged; }

double seconds_in(auto nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

void add_observations(Histogram& histogram, Counter& non_finite, const Payload& payload) {
  for (std::size_t i = 0; i < abi::kBucketCells; ++i) {
    histogram.buckets[i] += payload.at<u64>(8 * i);
    histogram.count += payload.at<u64>(8 * i);
  }
  non_finite.total += static_cast<double>(payload.at<u64>(std::size_t{8} * abi::kNonFiniteCell));
  const auto sum = payload.at<double>(std::size_t{8} * abi::kSumCell);
  if (std::isfinite(sum)) histogram.sum += sum;
}

}  // namespace

template <class T>
T& SeriesSink::unseen(const Family& family) {
  if (!unseen_.contains(&family)) unseen_.emplace(&family, initial_state(family));
  return std::get<T>(unseen_.at(&family));
}

template <class T>
T& SeriesSink::series(const Family& family, std::array<std::string, 3> labels, Rank rank) {
  // A session can go on opening further rings, each with series of its own.
  if (!ring_label_.empty()) rank = std::min(rank, Rank::kLogged);
  std::shared_ptr<Series> found = lease_->series({&family, ring_label_, std::move(labels)}, rank);
  return found ? std::get<T>(held_.emplace_back(std::move(found))->state) : unseen<T>(family);
}

SeriesSink::SeriesSink(std::shared_ptr<Registry::Lease> lease, const Ring& ring)
    : lease_{std::move(lease)},
      job_{lease_->job().get()},
      ring_label_{ring.is_further ? std::to_string(ring.number) : ""},
      source_{ring.kind == abi::kStepSource ? "steps"
              : ring.on_gpu                 ? "kernels"
                                            : "host"},
      is_step_ring_{ring.kind == abi::kStepSource},
      fill_{&series<Gauge>(family::kFill, {source_})},
      last_progress_{&series<Gauge>(family::kLastProgress)},
      stalled_{&series<Gauge>(family::kStalled, {source_})},
      waiting_for_{&series<Note>(family::kWaitingFor, {source_})} {
  // A counter that is born at 1 shows no increase, so these are there from the start.
  for (const LossReason& reason : kLossReasons) {
    if (reason.role == Role::kLost) series<Counter>(family::kLost, {std::string{reason.name}});
  }
  for (const Family* family : {&family::kWait, &family::kDiverted, &family::kSeriesDropped}) series<Counter>(*family);
  if (is_step_ring_) {
    series<Counter>(family::kTruncated);
  } else {
    series<Counter>(family::kChecks);
    for (u8 level = 0; level < kLevels; ++level) series<Counter>(family::kMessages, {name_of(Level{level})});
  }
  Gauge* warps = is_step_ring_ ? nullptr : &series<Gauge>(family::kStalledWarps, {source_});

  const std::scoped_lock lock{job_->mutex};
  clear_waiting();
  if (warps != nullptr) warps->value = 0;
  fill_->value = 0;
  last_progress_->value = last_progress_->value.value_or(seconds_in(unix_time_ns()));
  job_->has_steps = job_->has_steps || (is_step_ring_ && ring_label_.empty());
}

/// An event ring's open waits stay, for the line that reports a death.
SeriesSink::~SeriesSink() {
  const std::scoped_lock lock{job_->mutex};
  if (is_step_ring_) clear_waiting();
}

void SeriesSink::clear_waiting() {
  stalled_->value = 0;
  waiting_for_->text.clear();
}

void SeriesSink::add_measured(Target& target, const Site& site) {
  const Field& field = site.fields[target.measured.size()];
  const std::array labels{site.function, site.name, field.name};
  const Rank rank = rank_of(site);
  Measured& measured = target.measured.emplace_back(
      Measured{&series<Range>(family::kValue, labels, rank), &series<Histogram>(family::kValues, labels, rank),
               &series<Counter>(family::kNonFinite, labels, rank),
               &series<Gauge>(family::kFirstNonFinite, labels, rank), field.counts != 0});
  if (!field.first_non_finite_step) return;
  if (*field.first_non_finite_step == abi::kNoStep) {  // No figure is better than a later step.
    measured.first_non_finite = &unseen<Gauge>(family::kFirstNonFinite);
    return;
  }
  const auto step = static_cast<double>(*field.first_non_finite_step);
  const std::scoped_lock lock{job_->mutex};
  if (field.unreported_value) ++measured.non_finite->total;
  measured.first_non_finite->value = std::min(measured.first_non_finite->value.value_or(step), step);
}

SeriesSink::Update SeriesSink::update_for(const Site& site, const Field& field) {
  const Value* value = site.values.data() + field.first_value;
  const auto add_to = [value](Counter& counter, double unit = 1) -> Update {
    return [=, &counter](const Record&, const Payload& payload) { counter.total += payload.as_double(*value) / unit; };
  };
  const auto set = [value](Gauge& gauge) -> Update {
    return [=, &gauge](const Record&, const Payload& payload) { gauge.value = payload.as_double(*value); };
  };
  switch (field.role) {
    case Role::kCounted: return add_to(series<Counter>(family::kCounted, {site.name}, Rank::kLogged));
    case Role::kFailures: return add_to(series<Counter>(family::kChecks, {site.place()}));
    case Role::kWaitedNs: return add_to(series<Counter>(family::kWait), 1e9);
    case Role::kLost: return add_to(series<Counter>(family::kLost, {site.name}));
    case Role::kTruncated: return add_to(series<Counter>(family::kTruncated));
    case Role::kDiverted: return add_to(series<Counter>(family::kDiverted));
    case Role::kSeriesDropped: return add_to(series<Counter>(family::kSeriesDropped));
    case Role::kStalled: return set(*stalled_);
    case Role::kStalledWarps: return is_step_ring_ ? nullptr : set(series<Gauge>(family::kStalledWarps, {source_}));
    case Role::kWaitingFor:
      return [this, value](const Record&, const Payload& payload) {
        waiting_for_->text = valid_utf8(payload.as_string(*value)).append(payload.is_cut(*value) ? kCutMark : "");
      };
    case Role::kObserved:
      return [&histogram = series<Histogram>(family::kObserved, {site.name}, Rank::kLogged),
              &non_finite = series<Counter>(family::kObservedNonFinite, {site.name}, Rank::kLogged)](
                 const Record&, const Payload& payload) { add_observations(histogram, non_finite, payload); };
    case Role::kDurationNs:
      return [value, &durations = series<Durations>(family::kKernelDuration, {site.name}, Rank::kLogged)](
                 const Record&, const Payload& payload) { durations.observe_ns(payload.at<u64>(value->offset)); };
    case Role::kSteps:
      return [this, value, &step = series<Gauge>(family::kStep), &times = series<Histogram>(family::kStepDuration)](
                 const Record& record, const Payload& payload) {
        step.value = static_cast<double>(record.step);
        last_progress_->value = seconds_in(record.time_ns);
        if (const auto steps = payload.at<u64>(value[0].offset))
          times.observe(family::kDurationBounds, payload.at<double>(value[1].offset), steps);
      };
    case Role::kValue:
    case Role::kMark:
    case Role::kNone: break;
  }
  return nullptr;
}

SeriesSink::Update SeriesSink::update_for_export(const Site& site, const Field& field) {
  if (!field.exported || field.value_count != 1) return nullptr;
  const Value* value = &site.values[field.first_value];
  if (!value->is_number()) return nullptr;
  const auto if_finite = [value](auto use) -> Update {
    return [=](const Record&, const Payload& payload) {
      if (payload.has(*value) && std::isfinite(payload.as_double(*value))) use(payload.as_double(*value));
    };
  };
  const Family& family = lease_->family_of(*field.exported);
  const std::array labels{site.function, site.kind == Kind::kStepRecord ? site.name : "", field.name};
  if (family.type == Family::Type::kGauge)
    return if_finite([&gauge = series<Gauge>(family, labels, Rank::kLogged)](double x) { gauge.value = x; });
  if (family.type == Family::Type::kCounter)
    return if_finite(
        [&sum = series<Counter>(family, labels, Rank::kLogged)](double x) { sum.total += std::max(x, 0.0); });
  return if_finite([&family, &histogram = series<Histogram>(family, labels, Rank::kLogged)](double x) {
    histogram.observe(family.bounds, x);
  });
}

SeriesSink::Update SeriesSink::update_for_first_failure() {
  return [&note = series<Note>(family::kFirstFailedCheck)](const Record& record, const Payload& payload) {
    if (!note.text.empty()) return;
    Buffer text;
    text.append(record.site->place() + (record.step == abi::kNoStep ? "" : " in step " + std::to_string(record.step)) +
                ": ");
    MessageText{*record.site, Escaping::kTerminal}.append(text, payload);
    note.text = text.view();
  };
}

/// A collective spins while it waits for other ranks, so it would make the quickest look as busy as the slowest.
SeriesSink::Update SeriesSink::update_for_gpu_time(const Site& site) {
  return [this, is_work = class_of_kernel(site.name) != KernelClass::kCollective,
          &timed = series<Counter>(family::kGpuTimed), &busy = series<Counter>(family::kGpuBusy),
          &work = series<Counter>(family::kGpuWork)](const Record& record, const Payload& payload) {
    constexpr u32 kMostGpus = 16;
    GpuTime& gpu = gpus_[payload.at<u32>(8) % kMostGpus];
    const auto end_ns = static_cast<u64>(record.time_ns);
    const u64 start_ns = end_ns - std::min(payload.at<u64>(0), end_ns);
    const u64 extent_before = gpu.busy.extent_ns();
    busy.total += seconds_in(gpu.busy.add(start_ns, end_ns));
    timed.total += seconds_in(gpu.busy.extent_ns() - extent_before);
    if (is_work) work.total += seconds_in(gpu.work.add(start_ns, end_ns));
  };
}

void SeriesSink::prepare(const Site& site) {
  targets_.resize(site.index + 1);
  Target& target = targets_.back();
  if (site.kind == Kind::kStepRecord) {
    target.counters = {&series<Counter>(family::kRecords, {site.function, site.name}, rank_of(site))};
    for (u32 i = 0; i < site.fields.size(); ++i) {
      const bool is_known = i < site.declared_fields || site.fields[i].first_non_finite_step;
      while (is_known && target.measured.size() <= i) add_measured(target, site);
    }
  }
  if (site.kind == Kind::kMessage || site.kind == Kind::kFailedCheck)
    target.counters = {&series<Counter>(family::kMessages, {name_of(site.level)})};
  if (site.kind == Kind::kFailedCheck) {
    target.counters.push_back(&series<Counter>(family::kChecks, {site.place()}));
    target.updates.push_back(update_for_first_failure());
  }
  if (site.first_role() == Role::kDurationNs && site.fields.size() > 1)
    target.updates.push_back(update_for_gpu_time(site));
  if (site.name == family::kWorkTimer && site.first_role() == Role::kDurationNs) {
    target.updates.emplace_back([&step = series<Gauge>(family::kWorkedStep)](const Record& record, const Payload&) {
      if (record.step != abi::kNoStep) step.value = static_cast<double>(record.step);
    });
  }
  for (const Field& field : site.fields) {
    if (Update update = update_for(site, field)) target.updates.push_back(std::move(update));
    if (Update update = update_for_export(site, field)) target.updates.push_back(std::move(update));
  }
}

void SeriesSink::measure(Target& target, const Record& record, const Payload& payload, i64 period,
                         std::unique_lock<std::mutex>& lock) {
  const std::vector<Value>& values = record.site->values;
  for (std::size_t i = 0; i < values.size() && payload.has(values[i]); ++i) {
    if (i == target.measured.size()) [[unlikely]] {
      lock.unlock();
      add_measured(target, *record.site);
      lock.lock();
    }
    const Measured& field = target.measured[i];
    const double value = payload.as_double(values[i]);
    const bool is_finite = std::isfinite(value);
    if (is_finite) [[likely]] {
      field.range->set(value, period);
      field.sums->sum += value;
      ++field.sums->count;
      if (!field.counts_non_finite || value <= 0) continue;
    }
    field.non_finite->total += is_finite ? value : 1;
    if (!field.first_non_finite->value)
      field.first_non_finite->value = record.step == abi::kNoStep ? 0 : static_cast<double>(record.step);
  }
}

Sink::Work SeriesSink::accept(const Batch& batch, const std::shared_ptr<const Delivery>& delivery) {
  const i64 period = Range::period_of(batch.polled);
  std::unique_lock lock{job_->mutex};
  fill_->value = batch.fill;
  const Record* last_written = nullptr;
  for (const auto& [site, records] : batch.runs) {
    Target& target = targets_[site->index];
    for (Counter* counter : target.counters) counter->total += static_cast<double>(records.size());
    if (!target.counters.empty()) last_written = &records.back();
    if (site->kind != Kind::kStepRecord && target.updates.empty()) continue;
    for (const Record& record : records) {
      const Payload payload = batch.payload(record);
      if (site->kind == Kind::kStepRecord) measure(target, record, payload, period, lock);
      for (const Update& update : target.updates) update(record, payload);
    }
  }
  if (last_written != nullptr && !is_step_ring_ && !job_->has_steps)
    last_progress_->value = seconds_in(last_written->time_ns);
  const u64 dropped = std::exchange(job_->unreported_drops, 0);
  lock.unlock();
  delivery->lose(Loss::kSeriesLimit, dropped);
  return nullptr;
}

LastState last_state_of(const JobSnapshot& job) {
  LastState last;
  for (const Sample& step : job.each(family::kStep)) {
    if (step.key->ring.empty() && step.number()) last.step = as_count(*step.number());
  }
  for (const Sample& check : job.each(family::kFirstFailedCheck)) last.first_failed_check = check.as<Note>().text;
  for (const Sample& wait : job.each(family::kWaitingFor)) {
    const std::string& text = wait.as<Note>().text;
    if (!text.empty() && wait.key->labels[0] != "steps")
      last.open_waits += (last.open_waits.empty() ? "" : "; ") + text;
  }
  return last;
}

}  // namespace gpulog
