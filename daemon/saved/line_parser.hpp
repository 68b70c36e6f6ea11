// Blocks of JSON lines into Lines, for everything that reads a log.
//
// Over half of a line that gpulog wrote is its Identity, byte for byte that of its neighbours. That part is parsed and
// filtered once, and the time, `seq` and `step` have fixed places around it. So most lines that a filter drops never
// reach the JSON parser, and of the others only the end does. A line in any other form is parsed whole.
#pragma once

#include <deque>
#include <map>

#include "saved/json_object.hpp"
#include "saved/line_filter.hpp"

namespace gpulog {

class LineParser {
 public:
  explicit LineParser(LineFilter filter = {}) : filter_{std::move(filter)}, needles_{filter_.needles()} {}

  struct Result {
    std::vector<Line> lines;       ///< Those that pass the filter.
    std::vector<u64> bad_numbers;  ///< Of those that are not gpulog's, counting from 1.
    u64 line_count = 0;
  };

  /// The result lasts until the next call, and as long as `block` does.
  const Result& parse(std::string_view block);

 private:
  struct Known {
    Identity who;
    Buffer text;
    bool passes = false;
    std::pair<const std::string, Known>* next = nullptr;  ///< Which followed it last, as ranks take turns.
  };
  using KnownByBytes = std::map<std::string, Known, std::less<>>;

  bool has_nothing_wanted(std::string_view block);
  /// Returns false if the line is not one of gpulog's.
  bool parse_line(std::string_view json);
  bool parse_whole(std::string_view json);
  /// Null if the line has another form. Otherwise `last_known_` has its bytes.
  const Known* identify(std::string_view json);
  /// Reads the time, and takes `seq` and `step` from the `rest`. Returns false if the line has another form.
  bool skim(std::string_view& rest, Line& line);
  std::optional<i64> time_in(std::string_view text);
  bool finish(std::string_view json, Line& line, Identity& who);

  LineFilter filter_;
  std::vector<std::string> needles_;
  ObjectReader objects_;
  KnownByBytes known_;
  KnownByBytes::value_type* last_known_ = nullptr;
  std::array<char, sizeof "2027-01-02T03:" - 1> hour_{};
  std::optional<i64> hour_ns_;

  Result result_;
  std::vector<LineField> fields_;
  std::vector<std::size_t> field_ends_;  ///< By line.
  std::deque<Identity> identities_;      ///< Of lines in another form.
  Identity unused_;
  Buffer text_;
  Buffer scratch_;
};

}  // namespace gpulog
