#include "sinks/lines/text_format.hpp"

#include <fmt/chrono.h>
#include <fmt/compile.h>
#include <unistd.h>

#include <cstdlib>

namespace gpulog {
namespace {

constexpr std::array<std::string_view, 5> kPlainLevels{" TRACE ", " DEBUG ", " INFO  ", " WARN  ", " ERROR "};
constexpr std::array<std::string_view, 5> kColours{"\x1b[0;2m", "\x1b[0;36m", "\x1b[0;32m", "\x1b[0;1;33m",
                                                   "\x1b[0;1;31m"};
constexpr std::string_view kDim = "\x1b[0;2m";
constexpr std::string_view kReset = "\x1b[0m";

void append_axes(Buffer& out, std::string_view opening, const std::array<u32, 3>& coordinates, u32 dimensions) {
  for (u32 i = 0; i < dimensions; ++i)
    out.end_at(fmt::format_to(out.room(16), FMT_COMPILE("{}{}"), i == 0 ? opening : "/", coordinates[i]));
}

}  // namespace

void LineSource::append_to(Buffer& out) const {
  const auto add = [&out](std::string_view before, std::string_view text) {
    out.append(before);
    append_escaped(out, text, Escaping::kTerminal);
  };
  constexpr std::size_t kLongest = 60;
  if (!event.empty()) {
    add("[", event);
    out.append(']');
  } else if (!kernel.empty() || !record.empty()) {
    add("", kernel);
    add("/", record);
  } else {
    add("", at);
    // Python has such names as <module>.
    if (function.find('<', 1) == std::string_view::npos || function.starts_with("operator")) return;
    add(" ", function.substr(0, function.size() <= kLongest ? kLongest : kLongest / 2));
    if (function.size() > kLongest) add("...", function.substr(function.size() - kLongest / 2));
  }
}

void append_coordinates(Buffer& out, const Place& place) {
  if (place.dimensions == 0) return;
  append_axes(out, " (b", place.block, place.dimensions);
  append_axes(out, " t", place.thread, place.dimensions);
  out.append(')');
}

void append_field(Buffer& out, std::string_view name, std::string_view value, bool is_first) {
  if (!is_first) out.append(' ');
  append_escaped(out, name, Escaping::kTerminal);
  out.append('=');
  append_escaped(out, value.substr(0, value.size() - (value.ends_with(".0") ? 2 : 0)), Escaping::kTerminal);
}

void TextHeading::append_time(Buffer& out, i64 time_ns) {
  if (std::exchange(second_, time_ns / 1'000'000'000) != time_ns / 1'000'000'000)
    clock_ = fmt::format("{:%H:%M:%S}", fmt::localtime(static_cast<std::time_t>(second_)));
  out.append(clock_);
  char* point = out.room(7);
  out.end_at(fmt::format_to(point, FMT_COMPILE("{}"), static_cast<u32>(time_ns % 1'000'000'000 / 1000 + 1'000'000)));
  *point = '.';  // Over the 1 that kept the leading zeros.
}

void TextHeading::append(Buffer& out, const Parts& parts) {
  if (colour_) out.append(kDim);
  parts.time_ns ? append_time(out, std::max<i64>(*parts.time_ns, 0)) : out.append("--:--:--.------");
  const auto level = static_cast<u8>(parts.level);
  if (colour_) out.append(kColours.at(level));
  out.append(kPlainLevels.at(level));
  if (colour_) out.append(kDim);
  out.append(parts.who);
  if (parts.step != abi::kNoStep) out.end_at(fmt::format_to(out.room(32), FMT_COMPILE(" step {}"), parts.step));
  out.append(' ');
  out.append(parts.where);
  append_coordinates(out, parts.place);
  out.append(' ');
  if (colour_) out.append(kReset);
}

std::string TextHeading::who(std::string_view app, std::string_view rank) {
  return escaped(rank.empty() ? std::string{app} : fmt::format("{}[{}]", app, rank), Escaping::kTerminal);
}

bool wants_colour(int fd) {
  const char* plain = secure_getenv("NO_COLOR");
  const char* terminal = secure_getenv("TERM");
  return isatty(fd) != 0 && (plain == nullptr || *plain == 0) &&
         (terminal == nullptr || std::string_view{terminal} != "dumb");
}

TextFormat::TextFormat(const Ring& ring, bool colour)
    : who_{TextHeading::who(ring.label("app"), ring.label("rank"))}, colour_{colour} {}

void TextFormat::prepare(const Site& site) {
  if (!site.routes.line) return;
  const std::string place = site.place();
  const LineSource source = site.kind == Kind::kStepRecord ? LineSource{.kernel = site.function, .record = site.name}
                            : site.kind == Kind::kEvent    ? LineSource{.event = site.name}
                                                           : LineSource{.at = place, .function = site.instance};
  Buffer where;
  source.append_to(where);
  Prepared& prepared = sites_.add(site);
  prepared.where = where.view();
  if (site.kind != Kind::kStepRecord) prepared.message = {site, Escaping::kTerminal};
}

void TextFormat::append_message(Buffer& out, const Record& record, const Payload& payload) const {
  const Site& site = *record.site;
  if (site.kind != Kind::kStepRecord) return sites_[site].message.append(out, payload);
  Buffer json;
  for (std::size_t i = 0; i < site.values.size() && payload.has(site.values[i]); ++i, json.truncate(0)) {
    append_json(json, payload, site.values[i]);
    const std::size_t quotes = json.view().starts_with('"') ? 1 : 0;
    append_field(out, site.fields[i].name, json.view().substr(quotes, json.size() - 2 * quotes), i == 0);
  }
}

void TextFormat::append(Buffer& out, const Batch& batch, std::span<const Record* const> records) const {
  TextHeading heading{colour_};
  for (const Record* record : records) {
    heading.append(out, {record->time_ns, record->site->level, who_, record->step, sites_[*record->site].where,
                         record->site->kind == Kind::kStepRecord ? Place{} : Place::of(record->origin)});
    append_message(out, *record, batch.payload(*record));
    out.append('\n');
  }
}

}  // namespace gpulog
