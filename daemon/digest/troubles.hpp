// What went wrong in one run, as its lines tell it.
#pragma once

#include <map>
#include <set>

#include "reader/sources/loss.hpp"
#include "saved/line.hpp"
#include "sinks/series/job_series.hpp"

namespace gpulog {

struct Moment {
  u64 step = abi::kNoStep;
  i64 time_ns = 0;

  /// What has no step came before the first.
  bool operator<(const Moment& other) const {
    return std::pair{step + 1, time_ns} < std::pair{other.step + 1, other.time_ns};
  }
};

/// One sentence of a verdict. Its texts are single lines, escaped for a terminal.
struct Finding {
  /// In the order of a verdict.
  enum class Kind : u8 { kEnd, kNonFinite, kCheck, kError, kStall, kLoss };

  Kind kind;
  std::string subject;  ///< The same in other runs where the same thing happened.
  Moment when;
  std::string text;   ///< It may hold the job's own words.
  std::string brief;  ///< No more than the metrics say. Empty if that is nothing.
  bool is_trouble = true;

  [[nodiscard]] std::string sentence(bool is_brief) const;
};

class Troubles {
 public:
  static constexpr std::size_t kMostChecks = 32;

  /// Whether a line of this site can matter. Only the first does, unless it is an event.
  static bool concerns(Level level, bool is_event) { return is_event || level == Level::kError; }

  /// `step` is the run's, for a line that has none.
  void note(const Line& line, u64 step);

  /// Once for each field at least. Of those at one moment, the one that is noted first counts as the first.
  void note_non_finite(const std::string& field, std::optional<double> value, Moment when);

  /// The series have exact counts, and know the present.
  void update(const JobSnapshot& job, u64 step);

  /// `stopped_seconds` is how long ago the last step began.
  [[nodiscard]] std::vector<Finding> findings(double stopped_seconds) const;

  /// As `gpulog status` has it, or "logged" where lines alone tell of no end and no stall.
  [[nodiscard]] const std::string& state() const { return state_; }
  [[nodiscard]] std::optional<Moment> first_non_finite() const;
  [[nodiscard]] u64 failed_checks() const;
  [[nodiscard]] u64 lost() const;

 private:
  struct Note {
    Moment when;
    std::string text;
    u64 count = 0;
  };
  struct OpenWait {
    Note note;
    bool is_step;
    bool is_stalled;
  };

  void note_event(const Line& line, Moment when);
  void note_end(const Line& line, Moment when);
  Note* check_at(std::string_view place, Moment when);
  void add_stalls(std::vector<Finding>& findings, double stopped_seconds) const;

  std::string state_ = "logged";
  std::map<std::string, Note, std::less<>> ends_;  ///< By event.
  std::optional<Note> blame_;                      ///< A watcher's first error line.
  std::optional<Note> first_bad_;
  std::set<u64> bad_fields_;  ///< Hashes of their names.
  std::map<std::string, Note, std::less<>> checks_;
  u64 other_failures_ = 0;
  std::optional<Note> error_;
  std::optional<Note> stall_;  ///< The latest. Its count is of all.
  std::string recovery_;
  std::set<std::string, std::less<>> stalled_rings_;
  std::vector<OpenWait> waits_;
  std::map<const LossReason*, Note> losses_;
  std::optional<Note> diversion_;
};

/// To six digits, and NaN and Inf by those names.
std::string number_text(double value);

}  // namespace gpulog
