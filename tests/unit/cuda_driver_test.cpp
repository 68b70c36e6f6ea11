// Holds gpulog's own declarations of the driver API to the toolkit's.
#include "transport/cuda_driver.hpp"

#include <cuda.h>
#include <gtest/gtest.h>

#include <array>

namespace gpulog::cuda {
namespace {

template <class Result, class... Parameters>
auto sizes_of(Result (*)(Parameters...)) {
  return std::array{sizeof(Result), sizeof(Parameters)...};
}

// cuda.h of CUDA 13 no longer declares this version. The driver still exports it.
#define cuStreamGetCaptureInfo_v2 capture_info_v2  // NOLINT(readability-identifier-naming)
[[maybe_unused]] CUresult (*capture_info_v2)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                             const CUgraphNode**, size_t*);

TEST(CudaDriver, EveryFunctionHasTheToolkitsParameters) {
#define GPULOG_COMPARE(member, symbol, ...) \
  EXPECT_EQ(sizes_of(decltype(Driver::member){}), sizes_of(std::decay_t<decltype(symbol)>{})) << #symbol;
  GPULOG_CUDA_FUNCTIONS(GPULOG_COMPARE)
}

TEST(CudaDriver, ConstantsAndStructsAreTheToolkits) {
  const std::array<std::pair<int, int>, 22> pairs{{
      {kNotReady, CUDA_ERROR_NOT_READY},
      {kCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT},
      {kCaptureActive, CU_STREAM_CAPTURE_STATUS_ACTIVE},
      {kAttributeMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
      {kAttributeMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
      {kAttributeMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
      {kAttributeHostNumaId, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID},
      {kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED},
      {kStreamNonBlocking, CU_STREAM_NON_BLOCKING},
      {kUserObjectNoDestructorSync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC},
      {kUserObjectMove, CU_GRAPH_USER_OBJECT_MOVE},
      {kRegisterPortableAndMapped, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP},
      {kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED},
      {kHandlePosixFd, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR},
      {kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE},
      {kLocationHostNuma, CU_MEM_LOCATION_TYPE_HOST_NUMA},
      {kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
      {sizeof(AllocationProperties), sizeof(CUmemAllocationProp)},
      {kMemoryUnified, CU_MEMORYTYPE_UNIFIED},
      {sizeof(RowCopy), sizeof(CUDA_MEMCPY2D)},
      {offsetof(RowCopy, to.address), offsetof(CUDA_MEMCPY2D, dstDevice)},
      {sizeof(Access), sizeof(CUmemAccessDesc)},
  }};
  for (const auto& [ours, theirs] : pairs) EXPECT_EQ(ours, theirs);
}

}  // namespace
}  // namespace gpulog::cuda
