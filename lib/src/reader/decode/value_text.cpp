#include "reader/decode/value_text.hpp"

#include <fmt/compile.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdio>

namespace gpulog {
namespace {

using abi::TypeClass;

/// The widest conversion: the 309 digits of a double before the point, and the largest precision after it.
constexpr std::size_t kMaxValueText = 2 * abi::kMaxWidth + 512;

template <class T>
void append_number(Buffer& out, T number) {
  out.end_at(fmt::format_to(out.room(48), FMT_COMPILE("{}"), number));
}

/// Calls `use` with the value as the C++ type that fmt should see. Not for strings.
template <class Use>
void with_value(const Payload& payload, const Value& value, const Use& use) {
  switch (value.type.code) {
    case 'i': return use(payload.at<int>(value.offset));
    case 'I': return use(payload.at<u32>(value.offset));
    case 'f': return use(payload.at<float>(value.offset));
    case 'd': return use(payload.at<double>(value.offset));
    case 'e':
    case 'E': return use(payload.as_float(value));
    case 'o': return use(payload.at<__int128_t>(value.offset));
    case 'O': return use(payload.at<__uint128_t>(value.offset));
    case '?': return use(payload.as_integer(value) != 0);
    case 'c': return use(payload.at<char>(value.offset));
    case 'P': return use(std::bit_cast<const void*>(payload.as_integer(value)));
    default: break;
  }
  if (value.type.type_class == TypeClass::kSigned) return use(static_cast<i64>(payload.as_integer(value)));
  return use(payload.as_integer(value));
}

/// What C passes for this argument, cut to the conversion's size and extended by the conversion's sign.
u64 printf_integer(const Payload& payload, const Value& value, const abi::Piece& piece) {
  const int bytes = piece.narrowed_bytes != 0 ? piece.narrowed_bytes : std::max<int>(value.type.bytes, 4);
  const int unused = 64 - 8 * bytes;
  const u64 high = payload.as_integer(value) << unused;
  return piece.type == 'd' || piece.type == 'i' ? static_cast<u64>(static_cast<i64>(high) >> unused) : high >> unused;
}

/// The common conversions, for which std::to_chars is defined to agree with printf and is several times as fast.
bool append_bare_conversion(Buffer& out, const Payload& payload, const Value& value, const abi::Piece& piece) {
  if (piece.specification.size != 0 || piece.width != abi::kUnset) return false;
  if (piece.precision == abi::kUnset && abi::is_one_of(piece.type, "diu")) {
    const u64 number = printf_integer(payload, value, piece);
    piece.type == 'u' ? append_number(out, number) : append_number(out, static_cast<i64>(number));
    return true;
  }
  if (!abi::is_one_of(piece.type, "feg")) return false;
  const auto style = piece.type == 'f'   ? std::chars_format::fixed
                     : piece.type == 'e' ? std::chars_format::scientific
                                         : std::chars_format::general;
  char* to = out.room(kMaxValueText);
  out.end_at(std::to_chars(to, to + kMaxValueText, payload.as_double(value), style,
                           piece.precision == abi::kUnset ? 6 : piece.precision)
                 .ptr);
  return true;
}

void append_json_array(Buffer& out, const Payload& payload, const Value& value) {
  const Payload::Elements elements = payload.elements(value);
  const bool has_rows = value.shape.dimensions == 2 && elements.count != 0;
  out.append(has_rows ? "[[" : "[");
  for (u32 i = 0; i < elements.count; ++i) {
    if (i != 0) out.append(i % elements.columns == 0 ? "],[" : ",");
    append_json(out, payload, elements[i]);
  }
  if (has_rows) out.append(']');
  if (payload.is_cut(value)) out.append(fmt::format(R"({}"{}")", elements.count == 0 ? "" : ",", kCutMark));
  out.append(']');
}

}  // namespace

void append_plain(Buffer& out, const Payload& payload, const Value& value, Escaping escaping) {
  if (value.type.type_class == TypeClass::kString) {
    append_escaped(out, payload.as_string(value), escaping);
    if (payload.is_cut(value)) out.append(kCutMark);
  } else if (value.type.type_class == TypeClass::kChar) {
    append_escaped(out, payload.bytes().substr(value.offset, 1), escaping);
  } else {
    with_value(payload, value, [&out](auto typed) { append_number(out, typed); });
  }
}

void append_json(Buffer& out, const Payload& payload, const Value& value) {
  if (value.is_array()) [[unlikely]]
    return append_json_array(out, payload, value);
  const TypeClass type = value.type.type_class;
  if (type == TypeClass::kReal) {
    const double number = payload.as_double(value);
    if (!std::isfinite(number)) [[unlikely]]
      return out.append(std::isnan(number) ? "\"NaN\"" : number > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    const std::size_t start = out.size();
    append_plain(out, payload, value, Escaping::kJson);
    // Or a reader would take its column for one of integers.
    if (number == std::trunc(number) && out.view().find_first_of(".e", start) == std::string_view::npos)
      out.append(".0");
    return;
  }
  const bool quoted = type == TypeClass::kString || type == TypeClass::kChar || type == TypeClass::kPointer;
  if (quoted) out.append('"');
  append_plain(out, payload, value, Escaping::kJson);
  if (quoted) out.append('"');
}

void append_formatted(Buffer& out, const Payload& payload, const Value& value, const std::string& format,
                      Escaping escaping) {
  fmt::memory_buffer text;
  const auto render = [&](auto typed) { fmt::format_to(fmt::appender{text}, fmt::runtime(format), typed); };
  const bool is_string = value.type.type_class == TypeClass::kString;
  try {
    // fmt measures a string in code points, and may misread invalid ones.
    is_string ? render(valid_utf8(payload.as_string(value))) : with_value(payload, value, render);
  } catch (const fmt::format_error&) {  // This version of fmt is stricter than the check.
    return append_plain(out, payload, value, escaping);
  }
  append_escaped(out, {text.data(), text.size()}, escaping);
  if (is_string && payload.is_cut(value)) out.append(kCutMark);
}

void append_printf(Buffer& out, const Payload& payload, const Value& value, const abi::Piece& piece,
                   Escaping escaping) {
  if (append_bare_conversion(out, payload, value, piece)) return;
  const TypeClass type = value.type.type_class;
  const bool is_integer = abi::is_one_of(piece.type, "diouxX");
  const bool has_precision = piece.type != 'c';
  const std::string format =
      fmt::format("%{}*{}{}{}", std::string_view{piece.specification.data, piece.specification.size},
                  has_precision ? ".*" : "", is_integer ? "ll" : "", piece.type);
  const int width = piece.width == abi::kUnset ? 0 : piece.width;
  std::array<char, kMaxValueText> text;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const auto print = [&](auto... arguments) {
    const int length = std::snprintf(text.data(), text.size(), format.c_str(), width, arguments...);
    append_escaped(out, {text.data(), std::min(static_cast<std::size_t>(std::max(length, 0)), text.size() - 1)},
                   escaping);
  };
  if (type == TypeClass::kString) {
    const std::string_view string = payload.as_string(value);
    const int length = static_cast<int>(string.size());
    print(piece.precision == abi::kUnset ? length : std::min(piece.precision, length), string.data());
    if (payload.is_cut(value) && piece.precision == abi::kUnset) out.append(kCutMark);
  } else if (type == TypeClass::kReal) {
    print(piece.precision, payload.as_double(value));
  } else if (type == TypeClass::kPointer) {
    print(piece.precision, std::bit_cast<void*>(payload.as_integer(value)));
  } else if (is_integer) {
    print(piece.precision, printf_integer(payload, value, piece));
  } else {
    print(static_cast<int>(payload.as_integer(value)));
  }
}

}  // namespace gpulog
