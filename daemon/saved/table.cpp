#include "saved/table.hpp"

#include <fmt/compile.h>

#include <map>
#include <set>

#include "config/glob.hpp"
#include "os/quantity.hpp"
#include "saved/field_names.hpp"
#include "sinks/lines/json_format.hpp"

namespace gpulog {
namespace {

using Type = LineField::Type;

/// What tells sessions apart, in the order in which a person would.
constexpr std::array<std::string_view, 8> kSessionKeys{"app", "run", "rank", "file", "gpu", "host", "pid", "session"};

struct CellHeader {
  u32 column : 28;
  u32 type : 4;
  u32 bytes;
};

void for_each_cell(std::string_view cells, const auto& visit) {
  for (CellHeader header{}; !cells.empty(); cells.remove_prefix(sizeof header + header.bytes)) {
    std::memcpy(&header, cells.data(), sizeof header);
    visit(header, cells.substr(sizeof header, header.bytes));
  }
}

void append_text(Buffer& out, std::string_view text, bool guards) {
  const std::string_view trimmed = text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  const bool is_guarded = guards && !trimmed.empty() && abi::is_one_of(trimmed.front(), "=+-@");
  // Some spreadsheets split at semicolons and tabs too.
  const bool is_quoted = text.find_first_of(",;\t\"\r\n") != std::string_view::npos;
  if (is_quoted) out.append('"');
  if (is_guarded) out.append('\'');
  for (const char c : text) c == '"' ? out.append("\"\"") : out.append(c);
  if (is_quoted) out.append('"');
}

/// As an order of "2" before "10".
auto natural(const std::string& text) { return std::tuple{whole_number_in<u64>(text), std::string_view{text}}; }

}  // namespace

u32 Table::column_of(const Line& line, u64 record_id, std::string_view name) {
  const auto [found, is_new] = columns_by_id_.try_emplace(id_with(record_id, name), columns_.size());
  if (!is_new) return found->second;
  if (columns_.size() == kMostColumns)
    throw std::runtime_error{
        fmt::format("there are over {} fields; choose lines with --app or --kernel", kMostColumns)};
  const LineSource& source = line.source;
  const std::string in_record = fmt::format("{}/{}", line.message ? source.at : source.record, name);
  Column& column = columns_.emplace_back(
      Column{.names = {std::string{name}, in_record,
                       fmt::format("{}/{}", line.message ? source.function : source.kernel, in_record)},
             .is_of_message = line.message.has_value()});
  const auto fits = [&column](const std::string& pattern) {
    return std::ranges::any_of(column.names, [&pattern](const std::string& each) { return fits_glob(pattern, each); });
  };
  const auto pattern = std::ranges::find_if(patterns_, fits);
  if (pattern != patterns_.end()) column.rank = pattern - patterns_.begin();
  column.is_figure = record_kind(source.kernel, line.fields) >= RecordKind::kTripwire;
  if (patterns_.empty() && !column.is_figure) column.rank = 0;
  return found->second;
}

/// A session that goes on in another file keeps the name of the first.
u32 Table::session_of(const Identity& who, const std::string& log) {
  if (!sessions_.empty() && !who.session.empty() && who.session == sessions_[last_session_].keys.back())
    return last_session_;
  const auto [found, is_new] = sessions_by_key_.try_emplace(who.session_key(log), sessions_.size());
  if (is_new) {
    const std::array<std::string_view, kSessionKeys.size()> keys{who.app, who.run,  who.rank, log,
                                                                 who.gpu, who.host, who.pid,  who.session};
    std::ranges::copy(keys, sessions_.emplace_back().keys.begin());
  }
  return last_session_ = found->second;
}

std::string_view Table::keep(std::string_view cells) {
  if (pages_.empty() || pages_.back().size() + cells.size() > pages_.back().capacity())
    pages_.emplace_back().reserve(std::max<std::size_t>(cells.size(), 1 << 20));
  pages_.back().append(cells);
  return pages_.back().view().substr(pages_.back().size() - cells.size());
}

void Table::add(const Line& line, const std::string& log) {
  const LineSource& source = line.source;
  if (!source.event.empty() || (line.message && has_step_records_)) return;
  const u64 record_id = line.message ? id_with(id_with(1, source.function), source.at)
                                     : id_with(id_with(0, source.kernel), source.record);
  cells_.truncate(0);
  for (const LineField& field : line.fields) {
    const u32 index = column_of(line, record_id, field.name);
    Column& column = columns_[index];
    if (!column.rank || field.type == Type::kNull) continue;
    column.has_reals = column.has_reals || field.type == Type::kReal;
    const CellHeader header{index & 0xfffffff, static_cast<u32>(field.type) & 0xf, static_cast<u32>(field.text.size())};
    cells_.append({reinterpret_cast<const char*>(&header), sizeof header});
    cells_.append(field.text);
  }
  if (cells_.size() == 0) return;
  if (patterns_.empty() && !line.message && !std::exchange(has_step_records_, true)) {
    entries_.clear();
    pages_.clear();
  }
  entries_.push_back({session_of(*line.who, log), whole_number_in<u16>(line.who->ring).value_or(0), line.step, line.seq,
                      line.time_ns.value_or(0), keep(cells_.view())});
}

std::optional<std::string> Table::unused_pattern() const {
  for (const std::string& pattern : patterns_) {
    const auto fits = [&pattern](const std::string& name) { return fits_glob(pattern, name); };
    if (std::ranges::none_of(columns_, [&](const Column& each) { return std::ranges::any_of(each.names, fits); }))
      return pattern;
  }
  return std::nullopt;
}

std::string Table::some_fields() const {
  constexpr std::size_t kMost = 12;
  std::vector<std::string_view> names;
  for (const Column& column : columns_) {
    if (!column.is_figure && names.size() <= kMost)
      names.emplace_back(names.size() < kMost ? column.names[1] : std::string_view{"..."});
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

std::size_t Table::figures_left_out() const {
  return patterns_.empty()
             ? static_cast<std::size_t>(std::ranges::count_if(columns_, [](const Column& each) { return !each.rank; }))
             : 0;
}

/// Leaves each with the shortest of its names that is its alone, as its first.
std::vector<Table::Column*> Table::arrange_columns() {
  std::vector<Column*> shown;
  std::map<std::string, u32, std::less<>> uses{{"step", 1}, {"time", 1}};
  for (const std::string_view key : kSessionKeys) uses.emplace(key, 1);
  for (Column& column : columns_) {
    if (!column.rank || (column.is_of_message && has_step_records_)) continue;
    shown.push_back(&column);
    for (const std::string& name : column.names) ++uses[name];
  }
  std::ranges::stable_sort(shown, {}, &Column::rank);
  for (u32 place = 0; Column* column : shown) {
    column->place = place++;
    const auto* const own =
        std::ranges::find_if(column->names, [&](const std::string& name) { return uses[name] == 1; });
    column->names[0] = own != column->names.end() ? *own : fmt::format("{}#{}", column->names.back(), place);
  }
  return shown;
}

/// Returns the keys that it takes to tell the sessions apart.
std::vector<std::size_t> Table::arrange_sessions() {
  std::vector<bool> has_rows(sessions_.size());
  for (const Entry& entry : entries_) has_rows[entry.session] = true;
  std::vector<Session*> shown;
  for (std::size_t i = 0; i < sessions_.size(); ++i) {
    if (has_rows[i]) shown.push_back(&sessions_[i]);
  }
  std::ranges::stable_sort(shown, {}, [](const Session* each) {
    return std::tuple{natural(each->keys[0]), natural(each->keys[1]), natural(each->keys[2])};
  });
  for (u32 place = 0; Session* session : shown) session->place = place++;

  std::vector<std::size_t> keys;
  std::vector<std::string> so_far(shown.size());
  for (std::size_t key = 0, told_apart = 1; key < kSessionKeys.size(); ++key) {
    for (std::size_t i = 0; i < shown.size(); ++i) so_far[i] += shown[i]->keys.at(key) + '\n';
    const std::size_t now = std::set<std::string_view>{so_far.begin(), so_far.end()}.size();
    if (now > std::exchange(told_apart, std::max<std::size_t>(now, 1))) keys.push_back(key);
  }
  return keys;
}

/// Writes one step of one session. An entry joins the row that is open, unless that has one of its fields already.
class Table::Rows {
 public:
  Rows(const Table& table, std::size_t width, Style style) : table_{&table}, style_{style}, cells_(width) {}

  void add(Buffer& out, const Entry& entry, std::string_view session) {
    bool is_taken = false;
    for_each_cell(entry.cells, [&](CellHeader cell, std::string_view) {
      is_taken = is_taken || cells_[table_->columns_[cell.column].place].has_value();
    });
    if (first_ != nullptr && (is_taken || first_->session != entry.session || first_->step != entry.step)) end(out);
    if (first_ == nullptr) begin(out, entry, session);
    for_each_cell(entry.cells, [&](CellHeader cell, std::string_view text) {
      cells_[table_->columns_[cell.column].place] = {cell, text};
    });
  }

  void end(Buffer& out) {
    if (std::exchange(first_, nullptr) == nullptr) return;
    for (auto& each : cells_) {
      out.append(',');
      if (!each) continue;
      const auto [cell, text] = *std::exchange(each, std::nullopt);
      const auto type = static_cast<Type>(cell.type);
      type <= Type::kBool ? out.append(text) : append_text(out, text, style_.guards_text);
      // The first release wrote whole floats with no point, by which some readers would type the column.
      if (type == Type::kInteger && table_->columns_[cell.column].has_reals) out.append(".0");
    }
    out.append('\n');
  }

 private:
  void begin(Buffer& out, const Entry& entry, std::string_view session) {
    first_ = &entry;
    if (entry.step != abi::kNoStep) out.end_at(fmt::format_to(out.room(24), FMT_COMPILE("{}"), entry.step));
    if (style_.with_time) {
      out.append(',');
      times_.append(out, entry.time_ns);
      out.append('Z');
    }
    out.append(session);
  }

  const Table* table_;
  Style style_;
  UtcTimes times_;
  const Entry* first_ = nullptr;
  std::vector<std::optional<std::pair<CellHeader, std::string_view>>> cells_;
};

void Table::write(Style style, const std::function<void(std::string_view)>& out) {
  const std::vector<Column*> columns = arrange_columns();
  const std::vector<std::size_t> keys = arrange_sessions();
  Buffer text;
  std::vector<std::string> sessions;
  for (const Session& session : sessions_) {
    for (const std::size_t key : keys) {
      text.append(',');
      append_text(text, session.keys.at(key), style.guards_text);
    }
    sessions.emplace_back(text.view());
    text.truncate(0);
  }
  text.append(style.with_time ? "step,time" : "step");
  for (const std::size_t key : keys) text.append(fmt::format(",{}", kSessionKeys.at(key)));
  for (const Column* column : columns) {
    text.append(',');
    append_text(text, column->names[0], style.guards_text);
  }
  text.append('\n');

  // Lines with no step come first, as they were written before the first.
  const auto order = [this](const Entry& each) {
    return std::tuple{sessions_[each.session].place, each.step + 1, each.ring,
                      each.seq < 0 ? ~0ULL : static_cast<u64>(each.seq)};
  };
  if (!std::ranges::is_sorted(entries_, {}, order)) std::ranges::stable_sort(entries_, {}, order);
  Rows rows{*this, columns.size(), style};
  for (const Entry* last = nullptr; const Entry& entry : entries_) {
    const bool is_repeat = last != nullptr && entry.seq >= 0 && order(*last) == order(entry);
    if (!is_repeat) rows.add(text, *(last = &entry), sessions[entry.session]);
    if (text.size() < 1 << 18) continue;
    out(text.view());
    text.truncate(0);
  }
  rows.end(text);
  out(text.view());
}

}  // namespace gpulog
