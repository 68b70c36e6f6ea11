// A site is all that is known of a record before it is written.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gpulog/abi/catalog.hpp"
#include "gpulog/abi/field_type.hpp"

namespace gpulog {

/// The producer's bytes make no sense. Reading that ring stops, and nothing else does.
struct BadSegment : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The producer asks more of the reader than its user may. That too stops one ring.
struct OverLimit : BadSegment {
  using BadSegment::BadSegment;
};

/// What a record is. Where it goes is for Routes and Role to say.
enum class Kind : u8 {
  kStepRecord,
  kMessage,
  kFailedCheck,
  kEvent,    ///< gpulog's own line; `name` says which.
  kNumbers,  ///< News for the series: what totals have gained, a duration, a tick, a stall.
  kSpan,     ///< Its records are pieces, which the source joins into durations.
  kWait,     ///< Has no records: it describes entries of the wait table, and marks.
  kRegion,   ///< Likewise, but only marks.
};

struct Routes {
  bool line = false;      ///< Each record can become a line.
  bool incident = false;  ///< Its lines say how a job went wrong, and are worth keeping longest.
  bool figures = false;   ///< A watcher made it, so its series give way to those that the program logs itself.
};

/// What a field means to the series. Those that count are gains since the site's last record.
enum class Role : u8 {
  kNone,
  kValue,       ///< A measurement.
  kCounted,     ///< Of GPULOG_COUNT.
  kObserved,    ///< Of GPULOG_OBSERVE: one value for each of a histogram's cells.
  kDurationNs,  ///< Which ended at the record's time. A kernel's GPU and stream may follow.
  kMark,        ///< The first member of an abi::Mark, which only a trace takes.
  kFailures,    ///< Of a check, that got no record.
  kSteps,       ///< How many ended, which is zero if unknown, and the seconds that each took. The record's has begun.
  kWaitedNs,
  kLost,  ///< For the reason that is the site's name.
  kTruncated,
  kDiverted,
  kSeriesDropped,
  kStalled,  ///< 1 or 0. This and the next two replace the ring's last ones.
  kStalledWarps,
  kWaitingFor,
};

/// A rule's wish to see a field under a name of its own.
struct Export {
  enum class Type : u8 { kGauge, kCounter, kHistogram };
  std::string metric;
  Type type = Type::kGauge;
  std::vector<double> buckets;
  bool operator==(const Export&) const = default;
};

/// One number, one string or one array in a record's bytes.
struct Value {
  abi::FieldType type;  ///< Of an element, if it has any.
  u32 offset;
  abi::Shape shape = {};

  [[nodiscard]] bool is_string() const { return type.type_class == abi::TypeClass::kString; }
  [[nodiscard]] bool is_array() const { return shape.dimensions != 0 && !is_string(); }
  [[nodiscard]] bool is_number() const { return shape.dimensions == 0 && !is_string(); }

  /// Not counting the elements of a run.
  [[nodiscard]] u32 bytes() const {
    return !shape.is_run ? shape.rows * shape.columns * type.bytes : shape.dimensions == 2 ? 4 : 2;
  }
};

/// An argument: one value, or the several of a vector or a struct.
struct Field {
  std::string name;  ///< Empty if it appears in the message only.
  std::string signature;
  u32 first_value = 0;
  u32 value_count = 0;
  Role role = Role::kNone;
  std::optional<Export> exported;
  double counts = 0;  ///< NaN or infinity, if it says how many of those a watched tensor has.
  /// Set if an earlier reader of the ring saw it NaN or infinite; to abi::kNoStep if that may be, and is not known.
  std::optional<u64> first_non_finite_step;
  std::optional<double> unreported_value;  ///< That value, if only the library has seen it and this reader is a daemon.
};

struct Site {
  Kind kind = Kind::kMessage;
  Routes routes;
  bool has_records = false;  ///< Whether writers store records of it, rather than add to totals or open a wait.
  Level level = Level::kInfo;
  abi::Syntax syntax = abi::Syntax::kBraces;
  std::string file;
  u32 line = 0;
  std::string function;  ///< A step record's kernel.
  std::string instance;  ///< In a template, the function with its scope and arguments, as in `attention<64>`.
  std::string name;      ///< Of a step record, a counter or an event; a check's condition; a loss's reason.
  std::string format;
  u8 kernel_id = 0;
  u8 record_type = 0;
  u32 id = 0;          ///< The same for every reader of the ring.
  u32 cell = 0;        ///< The first of its totals, or zero. For a span, its table.
  u32 line_every = 1;  ///< Only every Nth step, or record, becomes a line. Zero for none.

  std::vector<Field> fields;
  std::vector<Value> values;
  u32 declared_fields = 0;  ///< Of a step record. The rest get series only once they are written.
  u32 value_bytes = 0;
  bool has_runs = false;

  u32 index = 0;  ///< Numbers the sites of one ring from zero, so that sinks can keep what they prepare in an array.

  /// Sets the fields from a signature. They are named by `names`, or else by the format. Throws BadSegment.
  void set_fields(std::string_view signature, const std::vector<std::string>& names = {});

  /// Makes it a site of Kind::kNumbers, with a field for each of `roles`.
  void set_numbers(std::string_view signature, const std::vector<Role>& roles);

  [[nodiscard]] Role first_role() const { return fields.empty() ? Role::kNone : fields.front().role; }

  [[nodiscard]] const std::string& full_function() const { return instance.empty() ? function : instance; }

  /// "file:line".
  [[nodiscard]] std::string place() const;
};

/// The punctuation before each value of a field, and after the last: `[`, `,` and `]` for a vector in JSON.
std::vector<std::string> punctuation_of(const Field& field, bool json);

/// Decodes a copy of a whole catalog entry. Throws BadSegment.
Site parse_entry(std::string_view entry);

}  // namespace gpulog
