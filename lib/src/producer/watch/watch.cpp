// gpulog_watch.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <span>

#include "producer/api/guard.hpp"
#include "producer/api/handles.hpp"
#include "producer/api/run_time_site.hpp"

namespace gpulog {
namespace {

using detail::Tensor;

void check(bool condition, const gpulog_tensor& tensor, std::string_view problem) {
  if (!condition)
    throw std::invalid_argument{
        fmt::format("cannot watch \"{}\": {}", tensor.name == nullptr ? "" : tensor.name, problem)};
}

/// The figures do not depend on the order of the elements, so any dense layout becomes one run of memory.
Tensor simplified(const gpulog_tensor& given) {
  const i64 bytes = abi::field_type(given.type).bytes;
  check(given.type != 0 && abi::is_one_of(given.type, "eEfd?bBhHiIqQ"), given,
        "its type is not a float or an integer of up to 64 bits");
  check(std::bit_cast<u64>(given.data) % static_cast<u64>(bytes) == 0, given, "its data is not aligned to its type");
  Tensor tensor{};
  tensor.data = static_cast<const char*>(given.data);
  tensor.type = given.type;
  tensor.count = 1;
  std::vector<std::pair<u64, u64>> axes;
  for (std::size_t i = given.dimensions; i-- != 0;) {
    const i64 size = given.shape[i];
    const i64 stride = given.strides != nullptr ? given.strides[i] : static_cast<i64>(tensor.count);
    check(size >= 0 && !__builtin_mul_overflow(tensor.count, size, &tensor.count), given,
          "its shape is negative or too large");
    if (size > 1 && stride < 0) tensor.data += (size - 1) * stride * bytes;
    if (size > 1) axes.emplace_back(std::abs(stride), size);
  }
  std::ranges::sort(axes);
  if (axes.empty() || tensor.count == 0) axes = {{1, tensor.count}};
  for (const auto& [stride, size] : axes) {
    const u32 last = tensor.dimensions - 1;
    if (tensor.dimensions != 0 && tensor.strides[last] * tensor.sizes[last] == stride) {
      tensor.sizes[last] *= size;
      continue;
    }
    check(tensor.dimensions < detail::kMaxDimensions, given, "it has more than 6 dimensions that are not contiguous");
    tensor.strides[tensor.dimensions] = stride;
    tensor.sizes[tensor.dimensions++] = size;
  }
  check(tensor.count == 0 || given.data != nullptr, given, "its data is null");
  return tensor;
}

detail::Partial reduce_on_host(const Tensor& tensor) {
  const Value value{abi::field_type(tensor.type), 0};
  const Site site;
  detail::Partial partial;
  for (u64 i = 0; i < tensor.count; ++i)
    partial.add(
        Payload{site, {tensor.data + offset_in(tensor, i) * value.type.bytes, value.type.bytes}}.as_double(value));
  return partial;
}

/// Shares out one GPU's worth of blocks by the tensors' sizes.
u32 assign_blocks(std::span<Tensor> tensors, u32 multiprocessors) {
  constexpr double kBytesPerBlock = 32 << 10;
  const auto bytes_of = [](const Tensor& tensor) {
    return static_cast<double>(tensor.count) * abi::field_type(tensor.type).bytes;
  };
  double total = 0;
  for (const Tensor& tensor : tensors) total += bytes_of(tensor);
  const double budget =
      std::min(4 * multiprocessors, detail::kMaxWatchBlocks) - static_cast<double>(tensors.size() - 1);
  const double per_block = std::max(kBytesPerBlock, total / std::max(budget, 1.0));
  u32 blocks = 0;
  for (Tensor& tensor : tensors) {
    tensor.first_block = blocks;
    blocks += tensor.blocks = std::max(static_cast<u32>(bytes_of(tensor) / per_block + 1e-6), 1U);
  }
  return blocks;
}

void watch(SessionCore* session, const std::string& group, std::span<const gpulog_tensor> given, bool on_host,
           cuda::Stream stream) {
  std::vector<Tensor> tensors;
  for (const gpulog_tensor& each : given) {
    check(each.name != nullptr && abi::length_of(each.name) - 1 < abi::kMaxNameBytes &&
              group.size() - 1 < abi::kMaxNameBytes,
          each, "a name has 1 to 256 bytes");
    tensors.push_back(simplified(each));
  }
  if (session == nullptr) return;
  Gpu* gpu = on_host ? nullptr : session->gpu();
  const abi::Handle handle = on_host ? session->host_writers_handle() : session->kernel_writers_handle();
  if ((handle.levels & abi::kSessionOpen) == 0) return;

  const auto site = [&](abi::SiteKind kind, Level level, const char* function, const char* name, const char* format,
                        const char* signature) {
    const char* file = kind == abi::SiteKind::kCheck ? "watch" : "";
    return RunTimeSite::of({kind, level, abi::Syntax::kBraces, file, 0, function, name, format, signature})
        .in(handle, gpu);
  };
  detail::WatchLaunch launch{};
  launch.handle = handle;
  launch.nan_site =
      site(abi::SiteKind::kCheck, Level::kError, "watch", "no NaN", "{group} {tensor} has {count} NaN", "ssQ");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    Tensor& tensor = launch.tensors[launch.count++] = tensors[i];
    tensor.site =
        site(abi::SiteKind::kFigures, Level::kInfo, group.c_str(), given[i].name, detail::kFigureNames, "QQdddd");
    tensor.short_site =
        site(abi::SiteKind::kFigures, Level::kInfo, group.c_str(), given[i].name, detail::kShortFigureNames, "QQ");
    if (gpu == nullptr) {
      const detail::Partial whole = reduce_on_host(tensor);
      write_figures(launch, tensor, whole);
      if (whole.nans != 0) report_nans(launch, tensor, whole.nans);
      launch.count = 0;
    } else if (launch.count == detail::kTensorsPerLaunch || i + 1 == tensors.size()) {
      launch.space = std::bit_cast<detail::WatchSpace*>(gpu->workspaces().of(stream, sizeof(detail::WatchSpace)));
      void* arguments = &launch;
      gpu->launch_grid("gpulog_kernel_watch",
                       {assign_blocks({launch.tensors, launch.count}, gpu->multiprocessors()), 1, 1},
                       detail::kWatchThreads, stream, &arguments);
      launch.count = 0;
    }
  }
}

}  // namespace
}  // namespace gpulog

int gpulog_watch(gpulog_session* session, const char* group, const gpulog_tensor* tensors, size_t count, int on_host,
                 CUstream_st* stream) {
  return gpulog::guarded_arguments([&] {
    gpulog::watch(gpulog::core_of(session), group == nullptr ? "" : group, {tensors, count}, on_host != 0, stream);
  });
}
