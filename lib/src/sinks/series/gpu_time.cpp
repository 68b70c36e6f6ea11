#include "sinks/series/gpu_time.hpp"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

namespace gpulog {

namespace {

/// In lower case with nothing between its words, and where each of those starts.
std::pair<std::string, std::vector<std::size_t>> words_of(std::string_view name) {
  std::string letters;
  std::vector<std::size_t> starts;
  for (unsigned char before = 0; const char each : name) {
    const auto c = static_cast<unsigned char>(each);
    if (std::isalpha(before) == 0 || (std::isupper(c) != 0 && std::islower(before) != 0))
      starts.push_back(letters.size());
    if (std::isalnum(c) != 0) letters += static_cast<char>(std::tolower(c));
    before = c;
  }
  return {letters, starts};
}

}  // namespace

KernelClass class_of_kernel(std::string_view name) {
  const auto words = words_of(name);
  const auto has = [&words](std::initializer_list<const char*> wanted) {
    return std::ranges::any_of(words.second, [&](std::size_t start) {
      const std::string_view rest = std::string_view{words.first}.substr(start);
      return !rest.starts_with("flashinfer") &&
             std::ranges::any_of(wanted, [rest](const char* word) { return rest.starts_with(word); });
    });
  };
  // Inductor names its pointwise kernels and reductions after their neighbours too.
  if (has({"tritonpoi", "tritonred", "tritonper"})) return KernelClass::kOther;
  if (has({"nccl", "nvshmem", "allreduce", "allgather", "reducescatter", "alltoall", "crossdevicereduce"}))
    return KernelClass::kCollective;
  if (has({"flash", "fmha", "attention", "attn", "sdpa", "batchprefill", "batchdecode"}))
    return KernelClass::kAttention;
  const bool is_product = has({"gemm", "sgemm", "dgemm", "hgemm", "cgemm", "zgemm", "gemv", "nvjet", "xmma", "matmul",
                               "splitkreduce", "tritontem", "fprop", "dgrad", "wgrad", "convolve", "winograd"});
  return is_product ? KernelClass::kProduct : KernelClass::kOther;
}

u64 Coverage::add(u64 start_ns, u64 end_ns) {
  start_ns = std::max(start_ns, closed_ns_);
  if (end_ns <= start_ns) return 0;
  first_ns_ = std::min(first_ns_, start_ns);
  u64 covered_ns = 0;
  auto after = stretches_.upper_bound(end_ns);
  while (after != stretches_.begin() && std::prev(after)->second >= start_ns) {
    const auto [start, end] = *std::prev(after);
    covered_ns += end - start;
    start_ns = std::min(start_ns, start);
    end_ns = std::max(end_ns, end);
    after = stretches_.erase(std::prev(after));
  }
  stretches_.emplace_hint(after, start_ns, end_ns);
  if (stretches_.size() > kMostGaps) {
    closed_ns_ = stretches_.begin()->second;
    stretches_.erase(stretches_.begin());
  }
  return end_ns - start_ns - covered_ns;
}

}  // namespace gpulog
