#include "sinks/series/gpu_time.hpp"

#include <algorithm>
#include <cctype>
#include <string>

namespace gpulog {

KernelClass class_of_kernel(std::string_view name) {
  std::string letters;
  for (const char c : name) {
    if (c != '_') letters += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  const auto has = [&letters](std::initializer_list<const char*> words) {
    return std::ranges::any_of(words, [&letters](const char* word) { return letters.find(word) != std::string::npos; });
  };
  // Inductor names its pointwise kernels and reductions after their neighbours too.
  if (has({"tritonpoi", "tritonred", "tritonper"})) return KernelClass::kOther;
  if (has({"nccl", "nvshmem", "allreduce", "allgather", "reducescatter", "alltoall", "crossdevicereduce"}))
    return KernelClass::kCollective;
  if (has({"flash", "fmha", "attention", "attn", "sdpa"})) return KernelClass::kAttention;
  const bool is_product = has({"gemm", "gemv", "nvjet", "xmma", "matmul", "splitkreduce", "tritontem", "fprop", "dgrad",
                               "wgrad", "convolve", "winograd"});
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
