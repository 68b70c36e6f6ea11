#include "inject/kernel_names.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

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

}  // namespace

std::string readable_name(const char* symbol) {
  const std::unique_ptr<char, decltype(&std::free)> demangled{
      std::string_view{symbol}.starts_with("_Z") ? __cxxabiv1::__cxa_demangle(symbol, nullptr, nullptr, nullptr)
                                                 : nullptr,
      std::free};
  std::string signature = demangled ? demangled.get() : symbol;
  if (signature.starts_with("void ")) signature.erase(0, 5);
  for (const char* noise : {"(anonymous namespace)::", "at::native::", "c10::", "std::"}) remove_all(signature, noise);
  std::string name;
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
