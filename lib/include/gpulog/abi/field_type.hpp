// The types of a record's fields, and the signature that lists them.
//
// A signature has one item for each argument:  item = code | "(" item... ")" | "{" name " " name... ":" item... "}"
// Parentheses hold a vector's elements, and braces a struct's members. The values are packed in order with no padding.
// A string's value is a 16-bit length; the bytes of all strings follow the last value.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog::abi {

enum class TypeClass : u8 { kNone, kBool, kChar, kSigned, kUnsigned, kReal, kPointer, kString };

struct FieldType {
  char code;
  TypeClass type_class;
  u8 bytes;
  const char* name;
};

inline constexpr u32 kStringCut = 0x8000;  ///< Set in a string's length if it did not fit.

GPULOG_HD constexpr FieldType field_type(char code) {
  switch (code) {
    case '?': return {code, TypeClass::kBool, 1, "bool"};
    case 'c': return {code, TypeClass::kChar, 1, "char"};
    case 'b': return {code, TypeClass::kSigned, 1, "int8"};
    case 'B': return {code, TypeClass::kUnsigned, 1, "uint8"};
    case 'h': return {code, TypeClass::kSigned, 2, "int16"};
    case 'H': return {code, TypeClass::kUnsigned, 2, "uint16"};
    case 'i': return {code, TypeClass::kSigned, 4, "int32"};
    case 'I': return {code, TypeClass::kUnsigned, 4, "uint32"};
    case 'q': return {code, TypeClass::kSigned, 8, "int64"};
    case 'Q': return {code, TypeClass::kUnsigned, 8, "uint64"};
    case 'o': return {code, TypeClass::kSigned, 16, "int128"};
    case 'O': return {code, TypeClass::kUnsigned, 16, "uint128"};
    case 'e': return {code, TypeClass::kReal, 2, "half"};
    case 'E': return {code, TypeClass::kReal, 2, "bfloat16"};
    case 'f': return {code, TypeClass::kReal, 4, "float"};
    case 'd': return {code, TypeClass::kReal, 8, "double"};
    case 'P': return {code, TypeClass::kPointer, 8, "pointer"};
    case 's': return {code, TypeClass::kString, 2, "string"};
    default: return {code, TypeClass::kNone, 0, "unknown"};
  }
}

/// Calls `visit(type)` for each value of the item that starts at `at`, and returns where the next item starts.
template <class Visit>
GPULOG_HD constexpr const char* walk_item(const char* at, Visit& visit) {
  int depth = 0;
  do {
    if (*at == 0) break;
    if (*at == '{') {
      while (at[1] != 0 && *at != ':') ++at;
      ++depth;
    } else if (*at == '(') {
      ++depth;
    } else if (*at == ')' || *at == '}') {
      --depth;
    } else {
      visit(field_type(*at));
    }
    ++at;
  } while (depth > 0);
  return at;
}

}  // namespace gpulog::abi
