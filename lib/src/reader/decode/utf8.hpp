// Producers' text is arbitrary bytes. These make it safe for JSON, for labels and for terminals.
#pragma once

#include <string>
#include <string_view>

#include "gpulog/abi/base.hpp"
#include "reader/decode/buffer.hpp"

namespace gpulog {

/// Both forms are valid UTF-8 with no control or direction-changing character left as it is.
enum class Escaping : u8 {
  kJson,      ///< The inside of a JSON string. Invalid bytes become U+FFFD.
  kTerminal,  ///< Controls and invalid bytes are spelt out, as in `\n` and `\x1b`. Tabs stay.
};

void append_escaped(Buffer& out, std::string_view text, Escaping escaping);
std::string escaped(std::string_view text, Escaping escaping);

/// At most `bytes` of valid UTF-8, ending in "..." if that is not all.
std::string shortened(std::string text, std::size_t bytes);

/// `text` with each invalid byte replaced by U+FFFD.
std::string valid_utf8(std::string_view text);

}  // namespace gpulog
