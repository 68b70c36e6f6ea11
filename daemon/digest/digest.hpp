// All that a person asks of one run, which is one session: its fields by step, its pace, and what went wrong.
// The daemon fills it from records and `gpulog report` from lines. The verdict and the page only read it.
#pragma once

#include <deque>
#include <unordered_map>

#include "digest/allowance.hpp"
#include "digest/history.hpp"
#include "digest/troubles.hpp"
#include "saved/field_names.hpp"

namespace gpulog {

class Digest {
 public:
  static constexpr std::size_t kMostFields = 32768;

  struct About {
    std::string id;
    Labels labels;  ///< With `user`.
    std::string pid;
    std::string device;  ///< The GPU's name.
    i64 start_ns = 0;

    [[nodiscard]] std::string label(const std::string& name) const {
      return labels.contains(name) ? labels.at(name) : "";
    }
  };

  struct Field {
    enum class Role : u8 { kValue, kTotal, kMean, kPace };

    u64 id;
    std::string group;  ///< "kernel/record", or what the role is.
    std::string name;
    Role role = Role::kValue;
    RecordKind kind = RecordKind::kLogged;
    double counts = 0;  ///< NaN or infinity, if it says how many of those a tensor has.
    History history;
    bool has_steps = false;  ///< Otherwise its values are numbered.
    bool is_among_first = false;
    std::optional<Moment> first_bad;
    u64 weight = 0;  ///< Of a mean.
  };

  struct Kernel {
    std::string name;
    u64 launches;
    double seconds;
  };

  Digest(About about, std::shared_ptr<Allowance> allowance);

  /// A field of a step record. Null if there is no room for it.
  Field* field_of(std::string_view kernel, std::string_view record, RecordKind kind, std::string_view name);
  Field* total_of(Field::Role role, std::string_view name);

  void add(Field& field, double value, Moment when) {
    if (field.counts != 0 ? value > 0 : !std::isfinite(value)) [[unlikely]]
      note_non_finite(field, field.counts != 0 ? field.counts : value, when);
    if (!field.has_steps && when.step != abi::kNoStep) [[unlikely]] {
      field.has_steps = true;
      field.history.move_all_to(0);
    }
    const double x = !field.has_steps            ? static_cast<double>(field.history.count() + 1)
                     : when.step == abi::kNoStep ? field.history.last().x
                                                 : static_cast<double>(when.step);
    field.history.add({x, value}, [&](std::size_t buckets) { return may_double(field, buckets); });
  }

  /// What a total has gained, or a mean of `count` more values.
  void add_gain(Field& field, double sum, u64 count, i64 now_ns);

  /// `value` is unknown if only an earlier daemon saw it.
  void note_non_finite(Field& field, std::optional<double> value, Moment when);

  /// A step has begun, if it is a later one.
  void note_step(Moment when);

  /// Any line but a step record.
  void note(const Line& line);

  /// Any line, where there are no records.
  void add_line(const Line& line);

  void update(const JobSnapshot& job);

  /// Frees all but its first few fields. Only while no sink holds any.
  void keep_first_fields();

  [[nodiscard]] const About& about() const { return about_; }
  [[nodiscard]] const std::deque<Field>& fields() const { return fields_; }
  [[nodiscard]] const Field* find(u64 id) const { return by_id_.contains(id) ? by_id_.at(id) : nullptr; }
  [[nodiscard]] bool lacks_fields() const { return lacks_fields_; }
  [[nodiscard]] const std::vector<Kernel>& kernels() const { return kernels_; }  ///< The longest first.
  [[nodiscard]] const Troubles& troubles() const { return troubles_; }
  [[nodiscard]] std::vector<Finding> findings() const;
  [[nodiscard]] bool has_trouble() const;
  /// What to say where there is no finding.
  [[nodiscard]] const char* all_clear() const;
  [[nodiscard]] u64 step() const { return std::max(latest_.step + 1, last_told_step_ + 1) - 1; }
  /// What came before it may have been rotated away, or read by an earlier daemon.
  [[nodiscard]] std::optional<double> first_recorded_step() const;

  /// Over the last few seconds, or the last steps if they are slower. Zero once steps have stopped.
  [[nodiscard]] double steps_per_second() const;
  /// From the first step to the last. Nothing with fewer than two.
  [[nodiscard]] std::optional<double> mean_step_seconds() const;

  /// Its owner's to use. No member takes it.
  mutable std::mutex mutex;

 private:
  Field* find_or_add(u64 id, const auto& make);
  bool may_double(const Field& field, std::size_t buckets);
  [[nodiscard]] double seconds_since_step() const;

  About about_;
  Allowance::Part memory_;
  std::deque<Field> fields_;
  std::unordered_map<u64, Field*> by_id_;
  std::size_t logged_fields_ = 0;
  bool lacks_fields_ = false;
  std::vector<Kernel> kernels_;
  Troubles troubles_;
  Field* pace_ = nullptr;
  Moment first_;
  std::array<Moment, 2> marks_;  ///< Steps at least two seconds apart, the older first.
  Moment latest_;
  u64 last_told_step_ = abi::kNoStep;  ///< By an event, such as a failure in a step that has no record.
};

}  // namespace gpulog
