// Lines for people: 05:47:46.123501 INFO  trainer step 41 update.cu:5 (b3 t17) row 785 has norm 2.5
#pragma once

#include "reader/decode/message.hpp"
#include "reader/drain/sink.hpp"
#include "sinks/lines/line_format.hpp"

namespace gpulog {

/// The keys that say where a line is from. Those of the other kinds of line are empty.
struct LineSource {
  std::string_view kernel, record;
  std::string_view at, function;
  std::string_view event;

  bool operator==(const LineSource&) const = default;

  /// Escaped. A template's function is given as far as it takes to tell it from other instantiations.
  void append_to(Buffer& out) const;
};

/// As in " (b3 t17)". Nothing for a host thread.
void append_coordinates(Buffer& out, const Place& place);

/// One field of a step record's text, from its value in JSON without quotes.
void append_field(Buffer& out, std::string_view name, std::string_view value, bool is_first);

/// Writes all of a text line that comes before its message.
class TextHeading {
 public:
  /// `who` and `where` are already escaped.
  struct Parts {
    std::optional<i64> time_ns;
    Level level = Level::kInfo;
    std::string_view who;
    u64 step = abi::kNoStep;
    std::string_view where;
    Place place;
  };

  explicit TextHeading(bool colour) : colour_{colour} {}
  void append(Buffer& out, const Parts& parts);

  static std::string who(std::string_view app, std::string_view rank);

 private:
  void append_time(Buffer& out, i64 time_ns);

  bool colour_;
  i64 second_ = -1;
  std::string clock_;
};

/// Whether `fd` is a terminal whose user has not asked for plain text.
bool wants_colour(int fd);

class TextFormat final : public LineFormat {
 public:
  TextFormat(const Ring& ring, bool colour);

  void prepare(const Site& site) override;
  void append(Buffer& out, const Batch& batch, std::span<const Record* const> records) const override;

  /// The message alone. That of a step record is its fields, as in `loss=0.25 grad_norm=1.5`.
  void append_message(Buffer& out, const Record& record, const Payload& payload) const;

 private:
  struct Prepared {
    std::string where;
    MessageText message;
  };

  std::string who_;
  bool colour_;
  PerSite<Prepared> sites_;
};

}  // namespace gpulog
