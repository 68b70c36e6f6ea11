#include "digest/digest.hpp"

#include <fmt/format.h>

#include "sinks/series/kernel_report.hpp"

namespace gpulog {
namespace {

/// What a field may take: it is made, and it grows, only while less than these shares of the allowance are used.
struct Claim {
  double share_to_begin;
  double share_to_grow;
  std::size_t most_buckets;
};

/// A run's first few fields come before its others, and those before a model's figures, whatever run came first.
Claim claim_of(const Digest::Field& field) {
  if (field.kind == RecordKind::kModelFigures) return {0.5, 0.4, 128};
  return field.is_among_first ? Claim{1, 0.95, 1024} : Claim{0.8, 0.6, 1024};
}

u64 bytes_of(const Digest::Field& field) {
  constexpr u64 kIndexBytes = 64;
  return sizeof field + field.group.size() + field.name.size() + kIndexBytes +
         field.history.most_buckets() * History::kBucketBytes;
}

constexpr std::size_t kFirstFields = 8;
constexpr i64 kMarkEveryNs = 2'000'000'000;

double seconds_per_step(Moment from, Moment to) {
  return (static_cast<double>(to.time_ns) - static_cast<double>(from.time_ns)) / 1e9 /
         static_cast<double>(to.step - from.step);
}

}  // namespace

Digest::Digest(About about, std::shared_ptr<Allowance> allowance)
    : about_{std::move(about)}, memory_{std::move(allowance)} {}

Digest::Field* Digest::find_or_add(u64 id, const auto& make) {
  if (const auto found = by_id_.find(id); found != by_id_.end()) return found->second;
  Field field = make();
  const bool is_figure = field.kind == RecordKind::kModelFigures;
  field.is_among_first = field.kind == RecordKind::kLogged && logged_fields_ < kFirstFields;
  if (fields_.size() >= kMostFields - (is_figure ? 1024 : 0) ||
      !memory_.take(bytes_of(field), claim_of(field).share_to_begin)) {
    lacks_fields_ = true;
    return nullptr;
  }
  logged_fields_ += field.kind == RecordKind::kLogged ? 1 : 0;
  return by_id_[id] = &fields_.emplace_back(std::move(field));
}

bool Digest::may_double(const Field& field, std::size_t buckets) {
  const Claim claim = claim_of(field);
  return buckets < claim.most_buckets && memory_.take(buckets * History::kBucketBytes, claim.share_to_grow);
}

void Digest::keep_first_fields() {
  if (std::ranges::all_of(fields_, &Field::is_among_first)) return;
  lacks_fields_ = true;
  std::erase_if(fields_, [this](const Field& field) {
    if (!field.is_among_first) memory_.give_back(bytes_of(field));
    return !field.is_among_first;
  });
  by_id_.clear();
  pace_ = nullptr;
  for (Field& field : fields_) by_id_[field.id] = &field;
}

Digest::Field* Digest::field_of(std::string_view kernel, std::string_view record, RecordKind kind,
                                std::string_view name) {
  const u64 id = id_with(id_with(id_with(0, kernel), record), name);
  return find_or_add(id, [&] {
    const bool counts = kind != RecordKind::kLogged && (name == "nan" || name == "inf");
    return Field{.id = id,
                 .group = fmt::format("{}/{}", kernel, record),
                 .name = std::string{name},
                 .kind = kind,
                 .counts = !counts         ? 0
                           : name == "nan" ? std::nan("")
                                           : HUGE_VAL};
  });
}

Digest::Field* Digest::total_of(Field::Role role, std::string_view name) {
  const u64 id = id_with(static_cast<u64>(role), name);
  const char* group = role == Field::Role::kTotal ? "count of" : role == Field::Role::kMean ? "mean of" : "";
  return find_or_add(id, [&] { return Field{id, group, std::string{name}, role}; });
}

void Digest::add_gain(Field& field, double sum, u64 count, i64 now_ns) {
  const double before = field.history.last().y;
  field.weight += count;
  add(field,
      field.role == Field::Role::kTotal
          ? before + sum
          : before + (sum - before * static_cast<double>(count)) / static_cast<double>(field.weight),
      {latest_.step, now_ns});
}

void Digest::note_non_finite(Field& field, std::optional<double> value, Moment when) {
  if (field.first_bad && !(when < *field.first_bad)) return;
  field.first_bad = when;
  if (field.kind == RecordKind::kModelFigures) return;
  // A watcher has a line of its own for these, which says where.
  if (field.kind == RecordKind::kTripwire || (field.kind == RecordKind::kTensor && field.counts == 0)) return;
  troubles_.note_non_finite(field.counts != 0 ? field.group : field.group + ' ' + field.name, value, when);
}

void Digest::note_step(Moment when) {
  if (when.step == abi::kNoStep || (latest_.step != abi::kNoStep && when.step <= latest_.step)) return;
  const Moment before = std::exchange(latest_, when);
  if (before.step == abi::kNoStep) {
    marks_.fill(first_ = when);
    pace_ = total_of(Field::Role::kPace, "seconds per step");
    return;
  }
  if (pace_ != nullptr && when.time_ns >= before.time_ns) add(*pace_, seconds_per_step(before, when), {when.step - 1});
  if (static_cast<u64>(when.time_ns) - static_cast<u64>(marks_[1].time_ns) >= kMarkEveryNs) marks_ = {marks_[1], when};
}

void Digest::note(const Line& line) {
  troubles_.note(line, step());
  if (line.step != abi::kNoStep) last_told_step_ = line.step;
  if (line.source.event != "non_finite") return;
  // Its record may have had no line, or one that has been rotated away.
  const auto name = [&line](const char* key) { return line.field(key).text; };
  const Field* known = find(id_with(id_with(id_with(0, name("kernel")), name("record")), name("field")));
  if (known != nullptr && known->kind != RecordKind::kLogged) return;
  troubles_.note_non_finite(fmt::format("{}/{} {}", name("kernel"), name("record"), name("field")),
                            line.field("value").number, {line.step, line.time_ns.value_or(0)});
}

void Digest::add_line(const Line& line) {
  const Moment when{line.step, line.time_ns.value_or(0)};
  if (line.source.event.empty() && line.time_ns) note_step(when);
  if (!line.is_step_record()) return note(line);
  const RecordKind kind = record_kind(line.source.kernel, line.fields);
  for (const LineField& each : line.fields) {
    Field* field = field_of(line.source.kernel, line.source.record, kind, each.name);
    if (field != nullptr && each.is_number()) add(*field, each.number, when);
  }
}

void Digest::update(const JobSnapshot& job) {
  troubles_.update(job, latest_.step);
  kernels_.clear();
  for (const Sample* kernel : timed_kernels_of(job))
    kernels_.push_back({kernel->key->labels[0], kernel->as<Durations>().count, kernel->as<Durations>().sum});
}

double Digest::seconds_since_step() const {
  return (static_cast<double>(unix_time_ns()) - static_cast<double>(latest_.time_ns)) / 1e9;
}

std::vector<Finding> Digest::findings() const { return troubles_.findings(seconds_since_step()); }

bool Digest::has_trouble() const { return std::ranges::any_of(findings(), &Finding::is_trouble); }

const char* Digest::all_clear() const {
  const auto is_bad = [](const Field& field) { return field.first_bad.has_value(); };
  const auto is_checked = [](const Field& field) { return field.role == Field::Role::kValue; };
  return std::ranges::any_of(fields_, is_checked) && std::ranges::none_of(fields_, is_bad)
             ? "no NaN or Inf in a step record, and no failed check, stall or lost record"
             : "no failed check, stall or lost record";
}

std::optional<double> Digest::first_recorded_step() const {
  std::optional<double> first;
  for (const Field& field : fields_) {
    if (field.role == Field::Role::kValue && field.has_steps)
      first = std::min(first.value_or(HUGE_VAL), field.history.first().x);
  }
  return first;
}

double Digest::steps_per_second() const {
  const double usual = marks_[0].step == latest_.step ? 0 : seconds_per_step(marks_[0], latest_);
  return usual <= 0 || seconds_since_step() > std::max(3 * usual, 2.0) ? 0 : 1 / usual;
}

std::optional<double> Digest::mean_step_seconds() const {
  return first_.step == latest_.step ? std::nullopt : std::optional{seconds_per_step(first_, latest_)};
}

}  // namespace gpulog
