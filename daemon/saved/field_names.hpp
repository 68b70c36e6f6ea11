// What a field's names say of it, which is all that a line does.
#pragma once

#include <algorithm>
#include <functional>
#include <string_view>

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// Adds a name to the id of the names before it.
inline u64 id_with(u64 id, std::string_view name) {
  return id * 0x9e3779b97f4a7c15 + std::hash<std::string_view>{}(name);
}

enum class RecordKind : u8 {
  kLogged,
  kTensor,        ///< The figures of a tensor that the program has named. Its `nan` and `inf` count NaN and Inf.
  kTripwire,      ///< They count a model's tensors with NaN and Inf.
  kModelFigures,  ///< Samples, and thousands of them.
};

/// `fields` have a `name`.
RecordKind record_kind(std::string_view kernel, const auto& fields) {
  const auto has = [&fields](std::string_view name) {
    return std::ranges::any_of(fields, [name](const auto& field) { return field.name == name; });
  };
  if (kernel == "python" || !has("nan") || !has("inf")) return RecordKind::kLogged;
  if (kernel == "tripwire") return RecordKind::kTripwire;
  // A tensor with no finite value has those two alone.
  if (fields.size() != 2 && !(has("min") && has("max") && has("mean") && has("l2"))) return RecordKind::kLogged;
  const bool is_models = kernel == "activation" || kernel == "eval" || kernel == "gradient" || kernel == "weight";
  return is_models ? RecordKind::kModelFigures : RecordKind::kTensor;
}

}  // namespace gpulog
