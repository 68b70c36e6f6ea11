// All of gpulog's C++ interface. Under NVRTC, the part that kernels use.
#pragma once

#include "gpulog/device/macros.hpp"
#include "gpulog/device/step_view.hpp"

#ifndef __CUDACC_RTC__
#include "gpulog/host/collector.hpp"
#include "gpulog/host/session.hpp"
#include "gpulog/host/step_ring.hpp"
#include "gpulog/host/timing.hpp"
#include "gpulog/host/trace.hpp"
#include "gpulog/host/watch.hpp"
#ifdef __CUDACC__
#include "gpulog/host/parallel_for.hpp"
#endif
#endif
