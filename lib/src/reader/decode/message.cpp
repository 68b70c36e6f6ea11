#include "reader/decode/message.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace gpulog {
namespace {

/// Starts a row of a grid. No line of its own starts so, so a producer that writes this into a string forges none.
constexpr std::string_view kRowStart = "\n    [";

std::string_view view_of(abi::Span span) { return {span.data, span.size}; }

}  // namespace

MessageText::MessageText(const Site& site, Escaping escaping)
    : escaping_{escaping}, printf_{site.syntax == abi::Syntax::kPrintf} {
  if (site.kind == Kind::kFailedCheck)
    tail_ = fmt::format("check failed: {}{}", site.name, site.format.empty() ? "" : ": ");
  auto field = site.fields.begin();
  for (abi::FormatParser parser{site.syntax, site.format.c_str()}; !parser.done();) {
    Part part{};
    part.piece = parser.next();
    tail_ += view_of(part.piece.text);
    if (!part.piece.has_value) continue;
    if (part.piece.width == abi::kFromArgument) part.width = &site.values.at(field++->first_value);
    if (part.piece.precision == abi::kFromArgument) part.precision = &site.values.at(field++->first_value);
    if (!printf_ && part.piece.specification.size != 0)
      part.format = fmt::format("{{:{}}}", view_of(part.piece.specification));
    add_field(site, *field++, std::move(part));
  }
  if (tail_.ends_with('\n')) tail_.pop_back();  // Every record is a line already.
  tail_ = escaped(tail_, escaping_);
}

void MessageText::add_field(const Site& site, const Field& field, Part part) {
  const std::vector<std::string> punctuation = punctuation_of(field, false);
  for (u32 i = 0; i < field.value_count; ++i) {
    part.before = escaped(std::exchange(tail_, {}) + punctuation[i], escaping_);
    part.value = &site.values[field.first_value + i];
    parts_.push_back(part);
  }
  tail_ += punctuation.back();
}

void MessageText::append(Buffer& out, const Payload& payload) const {
  for (const Part& part : parts_) {
    out.append(part.before);
    part.value->is_array() ? append_array(out, payload, part) : append_value(out, payload, part, *part.value);
  }
  out.append(tail_);
}

void MessageText::append_array(Buffer& out, const Payload& payload, const Part& part) const {
  const Payload::Elements elements = payload.elements(*part.value);
  const bool is_grid = part.value->shape.dimensions == 2 && elements.count != 0;
  std::vector<std::string> cells;
  std::vector<std::size_t> widths(is_grid ? std::min(elements.columns, elements.count) : 0);
  Buffer cell;
  for (u32 i = 0; i < elements.count; ++i, cell.truncate(0)) {
    append_value(cell, payload, part, elements[i]);
    cells.emplace_back(cell.view());
    if (is_grid) widths[i % widths.size()] = std::max(widths[i % widths.size()], cell.size());
  }
  if (elements.count == 0) out.append('[');
  for (u32 i = 0; i < elements.count; ++i) {
    const u32 column = i % elements.columns;
    if (column == 0 && i != 0) out.append(']');
    if (column == 0 && is_grid) out.append(escaping_ == Escaping::kJson ? escaped(kRowStart, escaping_) : kRowStart);
    out.append(column != 0 ? ", " : is_grid ? "" : "[");
    if (is_grid) out.append(std::string(widths[column] - cells[i].size(), ' '));
    out.append(cells[i]);
  }
  out.append(']');
  if (payload.is_cut(*part.value)) out.append(kCutMark);
}

void MessageText::append_value(Buffer& out, const Payload& payload, const Part& part, const Value& value) const {
  if (printf_) return append_conversion(out, payload, part, value);
  if (part.format.empty()) return append_plain(out, payload, value, escaping_);
  append_formatted(out, payload, value, part.format, escaping_);
}

void append_message_for_terminal(Buffer& out, std::string_view message) {
  for (std::size_t end = 0; (end = message.find(kRowStart)) != std::string_view::npos;) {
    append_escaped(out, message.substr(0, end), Escaping::kTerminal);
    out.append(kRowStart);
    message.remove_prefix(end + kRowStart.size());
  }
  append_escaped(out, message, Escaping::kTerminal);
}

void MessageText::append_conversion(Buffer& out, const Payload& payload, const Part& part, const Value& value) const {
  const auto argument = [&payload](const Value& star) {
    return std::clamp(static_cast<int>(payload.as_integer(star)), -abi::kMaxWidth, abi::kMaxWidth);
  };
  abi::Piece piece = part.piece;
  if (part.width != nullptr) piece.width = argument(*part.width) == -1 ? 1 : argument(*part.width);  // -1 is kUnset.
  if (part.precision != nullptr) piece.precision = std::max(argument(*part.precision), abi::kUnset);
  append_printf(out, payload, value, piece, escaping_);
}

}  // namespace gpulog
