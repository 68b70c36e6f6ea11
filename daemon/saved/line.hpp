// A JSON line, read back; docs/log-format.md describes the keys. Its views last as long as its LineParser's result.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sinks/lines/text_format.hpp"

namespace gpulog {

/// What the lines of one ring and one level have in common. A key that is absent is empty.
struct Identity {
  std::string_view host, user, app, pid, gpu, rank, run, session, ring;
  std::optional<Level> level;
  std::vector<std::pair<std::string_view, std::string_view>> labels;

  /// Lines that have been stripped of their session are told apart as far as they can be.
  [[nodiscard]] std::string session_key(std::string_view log) const {
    std::string key{session};
    for (const std::string_view part : {log, host, app, run, rank, pid}) {
      if (session.empty()) key.append("\n").append(part);
    }
    return key;
  }
};

struct LineField {
  /// NaN and the infinities are kReal, although JSON has them as strings.
  enum class Type : u8 { kInteger, kReal, kBool, kText, kNested, kNull };

  std::string_view name;
  std::string_view text;  ///< A string without its quotes and escapes; anything else as JSON.
  Type type = Type::kNull;
  double number = 0;  ///< It may be off in its last digit, which `text` is not.

  [[nodiscard]] bool is_number() const { return type <= Type::kBool; }
};

struct Line {
  std::string_view json;
  const Identity* who = nullptr;
  std::optional<i64> time_ns;
  i64 seq = -1;
  u64 step = abi::kNoStep;
  LineSource source;
  std::string_view check;
  std::optional<std::string_view> message;
  Place place;
  std::span<const LineField> fields;

  [[nodiscard]] Level level() const { return who->level.value_or(Level::kInfo); }
  [[nodiscard]] bool is_step_record() const { return !message; }

  /// Of the type kNull if there is none.
  [[nodiscard]] LineField field(std::string_view name) const {
    const auto found = std::ranges::find(fields, name, &LineField::name);
    return found == fields.end() ? LineField{} : *found;
  }

  /// Its message, or a step record's fields, for a terminal.
  void append_body(Buffer& out) const {
    if (message) return append_message_for_terminal(out, *message);
    for (const LineField& each : fields) append_field(out, each.name, each.text, &each == fields.data());
  }
};

}  // namespace gpulog
