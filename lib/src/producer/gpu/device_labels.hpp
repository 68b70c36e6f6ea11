// What a GPU is called.
#pragma once

#include "reader/decode/ring.hpp"
#include "transport/cuda_driver.hpp"

namespace gpulog {

/// `gpu`, and the entries of Ring::device behind kDeviceLabelPrefix.
Labels describe_device(const cuda::Driver& api, int device);

}  // namespace gpulog
