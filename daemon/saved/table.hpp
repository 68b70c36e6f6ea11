// Fields by step, as CSV.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "saved/line.hpp"

namespace gpulog {

class Table {
 public:
  static constexpr std::size_t kMostColumns = 100'000;

  /// `patterns` choose the fields, by `field`, `record/field` or `kernel/record/field`. With none, they are those of
  /// step records other than a watched model's figures, or if there are none, those of messages.
  explicit Table(std::vector<std::string> patterns) : patterns_{std::move(patterns)} {}

  void add(const Line& line, const std::string& log);

  /// The first pattern that no field has fitted.
  [[nodiscard]] std::optional<std::string> unused_pattern() const;
  /// The first few that it has met, for a message.
  [[nodiscard]] std::string some_fields() const;
  /// How many of a watched model's figures were left out.
  [[nodiscard]] std::size_t figures_left_out() const;

  struct Style {
    bool with_time = false;
    bool guards_text = true;  ///< From being taken for a formula, with an apostrophe.
  };
  /// One row for each step of each session, and more where a field has several values in a step.
  void write(Style style, const std::function<void(std::string_view)>& out);

 private:
  struct Column {
    std::array<std::string, 3> names;  ///< From the shortest to the fullest.
    std::optional<std::size_t> rank;   ///< Its pattern's, or zero. Nothing if it is not wanted.
    bool is_of_message = false;
    bool is_figure = false;
    bool has_reals = false;
    u32 place = 0;
  };
  struct Session {
    std::array<std::string, 8> keys;
    u32 place = 0;
  };
  /// A line's wanted fields. Each is a CellHeader and its text.
  struct Entry {
    u32 session;
    u16 ring;
    u64 step;
    i64 seq;
    i64 time_ns;
    std::string_view cells;
  };
  class Rows;

  u32 column_of(const Line& line, u64 record_id, std::string_view name);
  u32 session_of(const Identity& who, const std::string& log);
  std::string_view keep(std::string_view cells);
  std::vector<Column*> arrange_columns();
  std::vector<std::size_t> arrange_sessions();

  std::vector<std::string> patterns_;
  std::vector<Column> columns_;
  std::unordered_map<u64, u32> columns_by_id_;
  std::vector<Session> sessions_;
  std::unordered_map<std::string, u32> sessions_by_key_;
  u32 last_session_ = 0;
  bool has_step_records_ = false;
  std::deque<Entry> entries_;
  std::deque<Buffer> pages_;
  Buffer cells_;
};

}  // namespace gpulog
