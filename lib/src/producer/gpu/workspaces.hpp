// Device memory in which the blocks of one launch meet.
#pragma once

#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "transport/cuda_driver.hpp"

namespace gpulog {

class Gpu;

/// Launches that may overlap get different spaces: one for each stream, and for each stream of each capture.
/// A capture's space is used again once its graph, and all that was made from that, has been destroyed.
class Workspaces {
 public:
  explicit Workspaces(Gpu& gpu) : gpu_{&gpu} {}

  /// It is zero at first. A launch must leave it so that the next can use it. All calls ask for the same `bytes`.
  cuda::Pointer of(cuda::Stream stream, std::size_t bytes);

 private:
  using Key = std::tuple<cuda::Stream, u64, std::thread::id>;  ///< With the capture's id plus one, or zero.
  using Spaces = std::map<Key, cuda::Pointer>;
  struct Loan;

  void lend(cuda::Graph graph, const Key& key);

  Gpu* gpu_;
  std::mutex mutex_;  ///< Never held over a CUDA call, since the driver's own thread takes it.
  Spaces in_use_;
  Spaces spare_;
};

}  // namespace gpulog
