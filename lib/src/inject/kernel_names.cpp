#include "inject/kernel_names.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <memory>
#include <vector>

namespace gpulog {
namespace {

constexpr std::size_t kShortEnough = 120;

void remove_all(std::string& text, std::string_view part) {
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at)) text.erase(at, part.size());
}

/// Leaves out the parameter list, and whatever is nested deeper than `deepest` in template arguments.
std::string outline(const std::string& signature, int deepest) {
  std::string name;
  int depth = 0;
  for (const char c : signature) {
    if (c == '(' && depth == 0) break;
    if (c == '>') --depth;
    if (depth <= deepest) name += c;
    if (c == '<' && ++depth == deepest + 1) name += "...";
  }
  return name;
}

bool is_plumbing(std::string_view word) {
  constexpr std::array kWords{
      "at",       "lambda", "operator", "const", "void",          "array",         "char",
      "unsigned", "int",    "long",     "bool",  "false",         "true",          "native",
      "detail",   "memory", "ReduceOp", "Array", "BinaryFunctor", "AUnaryFunctor", "BUnaryFunctor"};
  constexpr std::array kParts{"gpu_",      "TensorIterator", "OffsetCalculator",   "LoadWith",
                              "StoreWith", "_internal",      "TensorListMetadata", "func_wrapper"};
  return std::isdigit(static_cast<unsigned char>(word.front())) != 0 || std::ranges::count(kWords, word) != 0 ||
         std::ranges::any_of(kParts, [word](const char* part) { return word.find(part) != std::string_view::npos; });
}

/// Most of PyTorch's operations share a few kernels, and are named deep in their template arguments. So those come
/// first, with their types. Empty for any other kernel.
std::string operation_first(const std::string& signature) {
  constexpr std::size_t kMostWords = 4;
  const std::string kernel = signature.substr(0, signature.find_first_of("<("));
  if (kernel.find("elementwise_kernel") == std::string::npos && kernel != "reduce_kernel" &&
      kernel != "multi_tensor_apply_kernel")
    return "";
  std::vector<std::string> words;
  std::string word;
  for (const char c : outline(signature, std::numeric_limits<int>::max() - 1).substr(kernel.size())) {
    if (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_') {
      word += c;
      continue;
    }
    if (!word.empty() && !is_plumbing(word) && std::ranges::count(words, word) == 0) words.push_back(word);
    word.clear();
  }
  std::ranges::stable_partition(words, [](const std::string& each) {
    return each != "float" && each != "double" && each != "Half" && each != "complex" &&
           each.find("Float") == std::string::npos;
  });
  std::string name;
  for (std::size_t i = 0; i < std::min(words.size(), kMostWords); ++i) name += words[i] + ' ';
  return name.empty() ? "" : name + '(' + kernel + ')';
}

}  // namespace

std::string readable_name(const char* symbol) {
  const std::unique_ptr<char, decltype(&std::free)> demangled{
      std::string_view{symbol}.starts_with("_Z") ? __cxxabiv1::__cxa_demangle(symbol, nullptr, nullptr, nullptr)
                                                 : nullptr,
      std::free};
  std::string signature = demangled ? demangled.get() : symbol;
  if (signature.starts_with("void ")) signature.erase(0, 5);
  const bool is_pytorchs = signature.starts_with("at::native::");
  for (const char* noise : {"(anonymous namespace)::", "at::native::", "c10::", "std::"}) remove_all(signature, noise);
  std::string name = is_pytorchs ? operation_first(signature) : "";
  for (int deepest = 8; deepest >= 0 && (name.empty() || name.size() > kShortEnough); --deepest) {
    // The first template argument that is cut often says which operation this is, so one level is kept if it fits at
    // all.
    if (deepest == 0 && !name.empty() && name.size() <= 2 * kShortEnough) break;
    name = outline(signature, deepest);
  }
  return name.empty() ? signature : name;
}

const std::string& KernelNames::of(const char* symbol) {
  const auto [entry, is_new] = by_symbol_.try_emplace(symbol);
  if (is_new) {
    const std::string name = readable_name(symbol);
    entry->second = names_.size() < kMaxNames || names_.contains(name) ? *names_.insert(name).first : kOthers;
  }
  return entry->second;
}

}  // namespace gpulog
