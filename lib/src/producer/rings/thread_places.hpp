// Lends each host thread a place in the wait tables, and a track.
#pragma once

#include "gpulog/abi/base.hpp"

namespace gpulog {

/// The calling thread's until it ends. If all are lent, threads share the last. It takes no lock and allocates nothing.
u32 place_of_this_thread();

}  // namespace gpulog
