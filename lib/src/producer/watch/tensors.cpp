#include "producer/watch/tensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "producer/api/run_time_site.hpp"

namespace gpulog {
namespace {

using detail::Tensor;

/// Zero for an unknown type.
i64 bytes_of(char type) {
  i64 bytes = 0;
  detail::visit_number(type, [&bytes](auto zero) { bytes = sizeof zero; });
  return bytes;
}

template <class T>
void for_each_value(const Tensor& tensor, const auto& use) {
  const u64 width = tensor.sizes[0];
  for (u64 first = 0; first != tensor.count; first += width) {
    const T* row = reinterpret_cast<const T*>(tensor.data) + offset_in(tensor, first);
    for (u64 i = 0, stride = tensor.strides[0]; i != width; ++i) use(detail::value_of(row[i * stride]));
  }
}

}  // namespace

Tensor simplified(const gpulog_tensor& given) {
  const auto check = [&given](bool condition, std::string_view problem) {
    if (!condition) throw std::invalid_argument{fmt::format("cannot watch \"{}\": {}", given.name, problem)};
  };
  const i64 bytes = bytes_of(given.type);
  check(bytes != 0, "its type is not a float or an integer of up to 64 bits");
  check(std::bit_cast<u64>(given.data) % static_cast<u64>(bytes) == 0, "its data is not aligned to its type");
  Tensor tensor{.data = static_cast<const char*>(given.data), .count = 1, .type = given.type};
  std::vector<std::pair<u64, u64>> axes;
  for (std::size_t i = given.dimensions; i-- != 0;) {
    const i64 size = given.shape[i];
    const i64 stride = given.strides != nullptr ? given.strides[i] : static_cast<i64>(tensor.count);
    check(size >= 0 && !__builtin_mul_overflow(tensor.count, size, &tensor.count),
          "its shape is negative or too large");
    if (size > 1 && stride < 0) tensor.data += (size - 1) * stride * bytes;
    if (size > 1) axes.emplace_back(std::abs(stride), size);
  }
  std::ranges::sort(axes, {}, [](const auto& axis) { return axis.first - 1; });  // One that repeats goes last.
  if (axes.empty() || tensor.count == 0) axes = {{1, tensor.count}};
  for (const auto& [stride, size] : axes) {
    const u32 last = tensor.dimensions - 1U;
    if (tensor.dimensions != 0 && tensor.strides[last] * tensor.sizes[last] == stride) {
      tensor.sizes[last] *= size;
      continue;
    }
    check(tensor.dimensions < detail::kMaxDimensions, "it has more than 6 dimensions that are not contiguous");
    tensor.strides[tensor.dimensions] = stride;
    tensor.sizes[tensor.dimensions++] = size;
  }
  check(tensor.count == 0 || given.data != nullptr, "its data is null");
  return tensor;
}

u32 assign_blocks(std::span<Tensor* const> tensors, u32 first, u32 budget) {
  constexpr double kBytesPerBlock = 32 << 10;
  const auto size_of = [](const Tensor* tensor) {
    return static_cast<double>(tensor->count) * static_cast<double>(bytes_of(tensor->type));
  };
  double total = 0;
  for (const Tensor* tensor : tensors) total += size_of(tensor);
  const double per_block =
      std::max(kBytesPerBlock, total / std::max(budget + 1.0 - static_cast<double>(tensors.size()), 1.0));
  for (Tensor* tensor : tensors) {
    tensor->first_block = static_cast<u16>(first);
    first += tensor->blocks = std::max<u16>(static_cast<u16>(size_of(tensor) / per_block + 1e-6), 1);
  }
  return first;
}

detail::Partial measure_on_host(const Tensor& tensor, float scale) {
  detail::Partial partial;
  detail::visit_number(tensor.type, [&]<class T>(T /*zero*/) {
    for_each_value<T>(tensor, [&](double value) { partial.add(value, scale); });
  });
  return partial;
}

detail::Extremes extremes_on_host(const Tensor& tensor) {
  detail::Extremes extremes{};
  detail::visit_float(tensor.type, [&]<class T>(T zero) {
    auto finder = detail::finder_for(detail::value_of(zero));
    for_each_value<T>(tensor, [&finder](auto value) { finder.add(value); });
    extremes = finder.result();
  });
  return extremes;
}

detail::FigureSites figure_sites(abi::SiteKind kind, const char* group, const char* name, const abi::Handle& handle,
                                 Gpu* gpu) {
  const auto site = [&](const char* fields, const char* signature) {
    return RunTimeSite::of({.kind = kind, .function = group, .name = name, .format = fields, .signature = signature})
        .in(handle, gpu);
  };
  return {site(detail::FigureSites::kNames, detail::FigureSites::kSignature), site("nan\ninf", "QQ")};
}

}  // namespace gpulog
