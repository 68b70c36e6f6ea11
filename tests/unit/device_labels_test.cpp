#include "producer/gpu/device_labels.hpp"

#include <gtest/gtest.h>

#include <cstring>

namespace gpulog {
namespace {

template <unsigned char kByte>
cuda::Result fill_uuid(unsigned char* id, int /*device*/) {
  std::memset(id, kByte, 16);
  return cuda::kSuccess;
}

TEST(DeviceLabels, AMigInstanceIsKnownByAnIdThatIsNotItsGpus) {
  cuda::Driver api{};
  api.device_name = api.device_bus_id = [](char*, int, int) { return cuda::kSuccess; };
  api.device_memory = [](std::size_t*, int) { return cuda::kSuccess; };
  api.device_attribute = [](int*, int, int) { return cuda::kSuccess; };
  api.device_uuid = api.whole_device_uuid = fill_uuid<0xab>;
  const std::string label = std::string{kDeviceLabelPrefix} + "uuid";
  EXPECT_EQ(describe_device(api, 0).at(label), "GPU-abababab-abab-abab-abab-abababababab");
  api.device_uuid = fill_uuid<0x01>;
  EXPECT_EQ(describe_device(api, 0).at(label), "MIG-01010101-0101-0101-0101-010101010101");
}

}  // namespace
}  // namespace gpulog
