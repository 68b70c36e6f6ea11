#include "reader/decode/site.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <sstream>

#include "gpulog/abi/event_ring.hpp"
#include "gpulog/abi/format.hpp"
#include "gpulog/abi/scopes.hpp"
#include "gpulog/abi/step_ring.hpp"
#include "gpulog/abi/tracks.hpp"
#include "reader/decode/instance_name.hpp"
#include "reader/decode/utf8.hpp"

namespace gpulog {
namespace {

[[noreturn]] void refuse(std::string_view problem) { throw BadSegment{fmt::format("a site has {}", problem)}; }

/// Walks one item of a signature, checking it and gathering what goes between its values.
class Punctuator {
 public:
  Punctuator(const std::string& item, bool json) : rest_{item}, json_{json} {
    walk(0);
    if (!rest_.empty()) refuse("a malformed signature");
  }
  std::vector<std::string> parts{""};

 private:
  char take() {
    if (rest_.empty()) refuse("a malformed signature");
    const char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  void walk(int depth) {  // NOLINT(misc-no-recursion): the depth is bounded.
    if (depth > 16) refuse("structs nested more than 16 deep");
    const char* after_shape = rest_.data();  // The item is a whole string, so a NUL follows it.
    const bool has_shape = abi::take_shape(after_shape).dimensions != 0;
    rest_.remove_prefix(static_cast<std::size_t>(after_shape - rest_.data()));
    const char code = take();
    if (has_shape && (code == '(' || code == '{')) refuse("an array of structs");
    if (code == '(') {
      parts.back() += json_ ? '[' : '(';
      for (bool first = true; !rest_.starts_with(')'); first = false) {
        parts.back() += first ? "" : separator();
        walk(depth + 1);
      }
      parts.back() += json_ ? ']' : ')';
      take();
    } else if (code == '{') {
      parts.back() += '{';
      bool first = true;
      for (const std::string& name : take_names()) {
        parts.back() += std::exchange(first, false) ? "" : separator();
        parts.back() += json_ ? '"' + escaped(name, Escaping::kJson) + "\":" : name + '=';
        walk(depth + 1);
      }
      if (take() != '}') refuse("a struct with more members than names");
      parts.back() += '}';
    } else if (abi::field_type(code).type_class == abi::TypeClass::kNone) {
      refuse("a field of an unknown type");
    } else {
      parts.emplace_back();
    }
  }

  std::vector<std::string> take_names() {
    std::vector<std::string> names{""};
    for (char c = take(); c != ':'; c = take()) {
      if (c != ' ') names.back() += c;
      if (c == ' ') names.emplace_back();
    }
    std::erase(names, "");
    return names;
  }

  [[nodiscard]] const char* separator() const { return json_ ? "," : ", "; }

  std::string_view rest_;
  bool json_;
};

std::vector<std::string> names_in_format(const Site& site) {
  std::vector<std::string> names;
  for (abi::FormatParser parser{site.syntax, site.format.c_str()}; !parser.done();) {
    const abi::Piece piece = parser.next();
    if (piece.has_value) names.emplace_back(piece.name.data, piece.name.data + piece.name.size);
  }
  return names;
}

Kind kind_of(u8 declared) {
  switch (abi::SiteKind{declared}) {
    case abi::SiteKind::kStepRecord:
    case abi::SiteKind::kMeasurement:
    case abi::SiteKind::kSampledFigures:
    case abi::SiteKind::kFigures: return Kind::kStepRecord;
    case abi::SiteKind::kFinding:
    case abi::SiteKind::kMessage: return Kind::kMessage;
    case abi::SiteKind::kCheck:
    case abi::SiteKind::kAssert: return Kind::kFailedCheck;
    case abi::SiteKind::kCounter:
    case abi::SiteKind::kHistogram:
    case abi::SiteKind::kMark:
    case abi::SiteKind::kDuration: return Kind::kNumbers;
    case abi::SiteKind::kSpan: return Kind::kSpan;
    case abi::SiteKind::kWait: return Kind::kWait;
    case abi::SiteKind::kRegion: return Kind::kRegion;
    default: refuse(fmt::format("the unknown kind {}", declared));
  }
}

void give_measured_roles(Site& site, abi::SiteKind declared) {
  for (Field& field : site.fields) {
    field.role = Role::kValue;
    if (declared == abi::SiteKind::kFigures && field.name == "nan") field.counts = std::nan("");
    if (declared == abi::SiteKind::kFigures && field.name == "inf") field.counts = HUGE_VAL;
  }
}

}  // namespace

void Site::set_fields(std::string_view signature, const std::vector<std::string>& names) {
  const std::string codes{signature};
  fields.clear();
  values.clear();
  value_bytes = 0;
  has_runs = false;
  auto add_value = [this](abi::FieldType type, abi::Shape shape) {
    const Value& value = values.emplace_back(Value{type, value_bytes, shape});
    const bool fixed = shape.rows != 0 && shape.columns != 0;
    const bool starred = shape.dimensions == 0 || (shape.columns == 0 && (shape.dimensions == 1 || shape.rows == 0));
    if (!(shape.is_run ? starred : fixed) || (value.is_string() && shape.dimensions > (shape.is_run ? 0 : 1)))
      refuse("a malformed shape");
    if (shape.rows > abi::kMaxEventBytes || shape.columns > abi::kMaxEventBytes ||
        (value_bytes += value.bytes()) > abi::kMaxEventBytes)
      refuse("more than 1 KiB of values");
    has_runs = has_runs || shape.is_run;
  };
  for (const char* at = codes.c_str(); *at != 0;) {
    Field& field = fields.emplace_back();
    field.first_value = static_cast<u32>(values.size());
    const char* end = abi::walk_item(at, add_value);
    field.signature = {std::exchange(at, end), end};
    field.value_count = static_cast<u32>(values.size()) - field.first_value;
    if (punctuation_of(field, false).size() != field.value_count + 1) refuse("a malformed signature");
  }
  if (fields.size() > abi::kMaxEventBytes) refuse("more than 1024 fields");

  if (syntax == abi::Syntax::kStream) {
    syntax = abi::Syntax::kBraces;
    format.clear();
    for (std::size_t i = 0; i < fields.size(); ++i) format += "{}";
  }
  if (names.empty() && kind != Kind::kNumbers && kind != Kind::kSpan && kind != Kind::kStepRecord &&
      kind != Kind::kRegion && abi::check_format(syntax, format.c_str(), codes.c_str()) != abi::FormatError::kNone) {
    refuse(fmt::format("the format \"{}\", which does not suit its arguments", format.substr(0, 100)));
  }
  const std::vector<std::string> chosen = names.empty() ? names_in_format(*this) : names;
  std::set<std::string> taken;
  for (std::size_t i = 0; i < std::min(chosen.size(), fields.size()); ++i) {
    fields[i].name = valid_utf8(chosen[i]);
    if (!chosen[i].empty() && !taken.insert(fields[i].name).second) refuse("two fields of one name");
  }
}

void Site::set_numbers(std::string_view signature, const std::vector<Role>& roles) {
  kind = Kind::kNumbers;
  routes = {};
  syntax = abi::Syntax::kBraces;
  format.clear();
  set_fields(signature);
  for (std::size_t i = 0; i < roles.size(); ++i) fields.at(i).role = roles[i];
}

std::string Site::place() const { return fmt::format("{}:{}", file, line); }

std::vector<std::string> punctuation_of(const Field& field, bool json) {
  return Punctuator{field.signature, json}.parts;
}

Site parse_entry(std::string_view entry) {
  abi::EntryHeader header{};
  if (entry.size() < sizeof header) refuse("no header");
  std::memcpy(&header, entry.data(), sizeof header);
  entry.remove_prefix(sizeof header);
  auto next_text = [&entry](std::size_t limit = abi::kMaxEntryBytes) {
    const std::size_t end = entry.find('\0');
    if (end == std::string_view::npos) refuse("text that runs past its entry");
    if (end > limit) refuse(fmt::format("a name of more than {} bytes", limit));
    std::string text{entry.substr(0, end)};
    entry.remove_prefix(end + 1);
    return text;
  };

  Site site;
  const auto declared = abi::SiteKind{header.kind};
  site.kind = kind_of(header.kind);
  site.routes = {
      .line = site.kind == Kind::kStepRecord || site.kind == Kind::kMessage || site.kind == Kind::kFailedCheck,
      .incident = site.kind == Kind::kFailedCheck || declared == abi::SiteKind::kFinding,
      .figures = declared == abi::SiteKind::kFigures || declared == abi::SiteKind::kSampledFigures};
  site.has_records = site.routes.line || site.kind == Kind::kSpan || declared == abi::SiteKind::kDuration ||
                     declared == abi::SiteKind::kMark;
  if (header.level >= static_cast<u8>(Level::kOff)) refuse("an unknown level");
  if (header.syntax >= static_cast<u8>(abi::Syntax::kCount)) refuse("an unknown syntax");
  site.level = Level{header.level};
  site.syntax = abi::Syntax{header.syntax};
  site.line = header.line;
  site.kernel_id = header.kernel_id;
  site.record_type = header.record_type;
  site.cell = abi::cells_of(declared) == 0 && site.kind != Kind::kSpan ? 0 : header.cell;
  site.file = valid_utf8(next_text(abi::kMaxNameBytes));
  site.function = valid_utf8(next_text(site.kind == Kind::kStepRecord ? abi::kMaxNameBytes : abi::kMaxEntryBytes));
  site.name = valid_utf8(next_text(site.kind == Kind::kFailedCheck ? abi::kMaxEntryBytes : abi::kMaxNameBytes));
  site.format = next_text();
  const std::string signature = next_text();
  site.instance = instance_name(site.function, valid_utf8(next_text()));
  std::vector<std::string> names;
  while (names.size() < header.field_names) names.push_back(next_text(abi::kMaxNameBytes));

  const bool is_measurement = site.kind == Kind::kStepRecord && declared != abi::SiteKind::kStepRecord;
  if (declared != abi::SiteKind::kStepRecord && !names.empty()) refuse("names outside its format");
  std::istringstream listed{is_measurement ? std::exchange(site.format, {}) : ""};
  for (std::string name; std::getline(listed, name);) names.push_back(name);
  site.set_fields(signature, names);
  if (site.kind == Kind::kStepRecord) {
    const bool numbers = signature.size() == names.size() && site.fields.size() == names.size() &&
                         std::ranges::all_of(site.values, &Value::is_number);
    const bool named =
        std::ranges::all_of(names, [](const std::string& name) { return name.size() - 1 < abi::kMaxNameBytes; });
    if (!numbers || !named || !site.format.empty() || site.syntax != abi::Syntax::kBraces)
      refuse("fields that are not numbers with names of 1 to 256 bytes");
    site.declared_fields = static_cast<u32>(names.size());
    give_measured_roles(site, declared);
  }
  if (declared == abi::SiteKind::kDuration && signature != "Q" && signature != "QII")
    refuse("a duration that is not one integer");
  if (declared == abi::SiteKind::kDuration) site.set_numbers(signature, {Role::kDurationNs});
  if (declared == abi::SiteKind::kMark) site.set_numbers(abi::kMarkSignature, {Role::kMark});
  if (declared == abi::SiteKind::kCounter) site.set_numbers("Q", {Role::kCounted});
  if (declared == abi::SiteKind::kHistogram)
    site.set_numbers('(' + std::string(abi::kSumCell, 'Q') + "d)", {Role::kObserved});
  if (site.kind == Kind::kSpan && (signature != abi::kSpanSignature || site.cell >= abi::kSpanTables))
    refuse("a span whose pieces or table are unknown");
  if (site.kind == Kind::kWait && (site.has_runs || site.value_bytes > abi::kMaxWaitBytes))
    refuse("a wait whose values do not fit");
  return site;
}

}  // namespace gpulog
