// The last words of `gpulog run`, for all the sessions of its command together.
#pragma once

#include "digest/digest.hpp"

namespace gpulog {

class Verdict {
 public:
  /// The line on how the command ended comes before these.
  static constexpr std::size_t kMostLines = 19;

  void add(const Digest& digest);

  /// `hint` joins the last line. Empty if there was no run.
  [[nodiscard]] std::string text(std::string_view hint);

 private:
  struct Value {
    std::string name;
    std::string text;
    int rank;  ///< The lowest is shown first.
  };
  struct Run {
    Digest::About about;
    u64 step;
    std::optional<double> step_seconds;
    std::string state;
    std::vector<Finding> findings;
    const char* all_clear;
    std::vector<Value> values;
    bool has_figures = false;
  };

  [[nodiscard]] std::string prefix_of(const Run& run) const;
  void add_apps(std::vector<std::string>& lines) const;
  void add_findings(std::vector<std::string>& lines) const;
  /// Returns how many found no room.
  std::size_t add_values(std::vector<std::string>& lines) const;

  std::vector<Run> runs_;
};

}  // namespace gpulog
