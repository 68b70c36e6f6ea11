#pragma once

#include <vector>

#include "reader/decode/value_text.hpp"

namespace gpulog {

/// A site's format, parsed and escaped once, ready to be filled in for each record.
class MessageText {
 public:
  MessageText() = default;
  /// `site` must outlive this.
  MessageText(const Site& site, Escaping escaping);

  void append(Buffer& out, const Payload& payload) const;

 private:
  /// Literal text, and then a value.
  struct Part {
    std::string before;
    const Value* value;
    abi::Piece piece;
    std::string format;            ///< For fmt; empty for a bare placeholder and for printf.
    const Value* width = nullptr;  ///< printf's `*`.
    const Value* precision = nullptr;
  };

  void add_field(const Site& site, const Field& field, Part part);
  void append_array(Buffer& out, const Payload& payload, const Part& part) const;
  void append_value(Buffer& out, const Payload& payload, const Part& part, const Value& value) const;
  void append_conversion(Buffer& out, const Payload& payload, const Part& part, const Value& value) const;

  std::vector<Part> parts_;
  std::string tail_;
  Escaping escaping_ = Escaping::kJson;
  bool printf_ = false;
};

/// Escapes a message that was read back from JSON. The rows of a grid stay on lines of their own.
void append_message_for_terminal(Buffer& out, std::string_view message);

}  // namespace gpulog
