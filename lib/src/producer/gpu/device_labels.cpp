#include "producer/gpu/device_labels.hpp"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

namespace gpulog {
namespace {

/// The index that nvidia-smi shows on the node: the GPU's place among all of them in bus order. CUDA's own numbering
/// starts again in each job and container.
std::string node_index(std::string bus_id, int device) {
  std::ranges::transform(bus_id, bus_id.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  // Not by std::filesystem::directory_iterator, which ends the process if an allocation fails.
  glob_t paths{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner{&paths, globfree};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is unsafe only with GLOB_TILDE, or while the locale changes.
  glob("/sys/bus/pci/drivers/nvidia/*:*", GLOB_NOSORT, nullptr, &paths);
  const std::span all{paths.gl_pathv, paths.gl_pathc};
  const auto own = std::ranges::find_if(all, [&](std::string_view path) { return path.ends_with("/" + bus_id); });
  if (own == all.end()) return std::to_string(device);
  return std::to_string(std::ranges::count_if(all, [&](std::string_view path) { return path < *own; }));
}

}  // namespace

Labels describe_device(const cuda::Driver& api, int device) {
  std::array<char, 128> name{};
  std::array<char, 32> bus_id{};
  std::array<unsigned char, 16> id{};
  std::array<unsigned char, 16> whole_id{};
  std::size_t memory = 0;
  int major = 0;
  int minor = 0;
  api.device_name(name.data(), static_cast<int>(name.size()) - 1, device);
  api.device_bus_id(bus_id.data(), static_cast<int>(bus_id.size()) - 1, device);
  api.device_uuid(id.data(), device);
  api.whole_device_uuid(whole_id.data(), device);
  api.device_memory(&memory, device);
  api.device_attribute(&major, cuda::kAttributeMajor, device);
  api.device_attribute(&minor, cuda::kAttributeMinor, device);
  // Only a MIG instance has an id of its own.
  std::string uuid = fmt::format("{}-{:02x}", id == whole_id ? "GPU" : "MIG", fmt::join(id, ""));
  for (const std::size_t at : {24U, 20U, 16U, 12U}) uuid.insert(at, "-");
  const std::string prefix{kDeviceLabelPrefix};
  return {{"gpu", node_index(bus_id.data(), device)},
          {prefix + "name", name.data()},
          {prefix + "uuid", uuid},
          {prefix + "memory_bytes", std::to_string(memory)},
          {prefix + "compute_capability", fmt::format("{}.{}", major, minor)}};
}

}  // namespace gpulog
