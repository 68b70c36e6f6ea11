#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

namespace gpulog {

/// A kernel's symbol as a person would write it: demangled, without its return type, parameters or anonymous
/// namespaces, and with its template arguments cut down until it fits in about 120 bytes. One of PyTorch's general
/// kernels goes by its operation, as in "MulFunctor float (elementwise_kernel)".
std::string readable_name(const char* symbol);

/// Gives each symbol its readable name, until there are too many.
class KernelNames {
 public:
  static constexpr std::size_t kMaxNames = 500;
  static constexpr const char* kOthers = "(other kernels)";

  const std::string& of(const char* symbol);

 private:
  std::unordered_map<std::string, std::string> by_symbol_;
  std::unordered_set<std::string> names_;
};

}  // namespace gpulog
