// One JSON object's members as those of a Line.
#pragma once

#include <memory>

#include "saved/line.hpp"

namespace gpulog {

class ObjectReader {
 public:
  /// `text` takes what cannot be a view of the JSON itself. It must not have to grow: see kGrowth.
  struct Target {
    Identity& who;
    Line& line;
    std::vector<LineField>& fields;
    Buffer& text;
  };
  /// The most bytes of `text` that a byte of JSON becomes, which is when a nested string is escaped anew.
  static constexpr std::size_t kGrowth = 6;

  ObjectReader();
  ObjectReader(const ObjectReader&) = delete;
  ObjectReader& operator=(const ObjectReader&) = delete;
  ~ObjectReader();

  enum class Result : u8 { kInvalid, kNoContent, kWithContent };  ///< Content is a message, or fields.

  /// Sets what the object has, and passes over keys that it does not know.
  Result read(std::string_view json, const Target& target);

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace gpulog
