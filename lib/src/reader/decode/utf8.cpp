#include "reader/decode/utf8.hpp"

#include <fmt/compile.h>

#include <bit>

namespace gpulog {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

struct CodePoint {
  char32_t value;
  u32 bytes;  ///< Zero if the text does not start with a valid sequence.
};

CodePoint decode(std::string_view text) {
  const auto first = static_cast<u8>(text.front());
  const auto bytes = static_cast<u32>(std::countl_one(first));
  if (bytes == 0) return {first, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return {first, 0};
  char32_t value = first & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return {first, 0};
    value = value << 6 | static_cast<char32_t>(next & 0x3f);
  }
  constexpr char32_t kSmallest[] = {0x80, 0x800, 0x10000};
  const bool valid = value >= kSmallest[bytes - 2] && value <= 0x10ffff && (value < 0xd800 || value > 0xdfff);
  return valid ? CodePoint{value, bytes} : CodePoint{first, 0};
}

/// C0 and C1 controls, line separators, and the marks that reorder text.
bool steers_display(char32_t c) {
  return c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x61c || c == 0x200e || c == 0x200f ||
         (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

char* spell(char* to, CodePoint point, Escaping escaping) {
  const auto value = static_cast<u32>(point.value);
  if (point.bytes == 0 && escaping == Escaping::kJson) return std::ranges::copy(kReplacement, to).out;
  if (value == '\t' && escaping == Escaping::kTerminal) return std::ranges::copy(std::string_view{"\t"}, to).out;
  if (value == '\n' || value == '\r' || value == '\t')
    return fmt::format_to(to, FMT_COMPILE("\\{}"), value == '\n' ? 'n' : value == '\r' ? 'r' : 't');
  if (escaping == Escaping::kTerminal && point.bytes <= 1) return fmt::format_to(to, FMT_COMPILE("\\x{:02x}"), value);
  return fmt::format_to(to, FMT_COMPILE("\\u{:04x}"), value);
}

constexpr std::size_t kBlockBytes = 16;

/// Has no branch, so that the compiler tests the whole block at once.
bool is_plain_block(const char* text) {
  unsigned char special = 0;
  for (std::size_t i = 0; i < kBlockBytes; ++i) {
    const auto c = static_cast<signed char>(text[i]);
    special |= static_cast<unsigned char>(c < ' ' || c == 0x7f || c == '"' || c == '\\');
  }
  return special == 0;
}

}  // namespace

void append_escaped(Buffer& out, std::string_view text, Escaping escaping) {
  char* to = out.room(6 * text.size());
  for (; text.size() >= kBlockBytes && is_plain_block(text.data()); text.remove_prefix(kBlockBytes))
    to = std::copy_n(text.data(), kBlockBytes, to);
  while (!text.empty()) {
    const char c = text.front();
    if (c >= ' ' && c <= '~') [[likely]] {
      if (escaping == Escaping::kJson && (c == '"' || c == '\\')) *to++ = '\\';
      *to++ = c;
      text.remove_prefix(1);
      continue;
    }
    const CodePoint point = decode(text);
    to = point.bytes == 0 || steers_display(point.value) ? spell(to, point, escaping)
                                                         : std::ranges::copy(text.substr(0, point.bytes), to).out;
    text.remove_prefix(std::max(point.bytes, 1U));
  }
  out.end_at(to);
}

std::string escaped(std::string_view text, Escaping escaping) {
  Buffer out;
  append_escaped(out, text, escaping);
  return std::string{out.view()};
}

std::string shortened(std::string text, std::size_t bytes) {
  if (text.size() <= bytes) return text;
  for (bytes -= 3; bytes != 0 && (text[bytes] & 0xc0) == 0x80;) --bytes;
  return text.erase(bytes) + "...";
}

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const u32 bytes = decode(text).bytes;
    valid += bytes == 0 ? kReplacement : text.substr(0, bytes);
    text.remove_prefix(std::max(bytes, 1U));
  }
  return valid;
}

}  // namespace gpulog
