// Tells a process that has ended from one that has merely closed its connection, as closefrom does.
//
// A thread of the library holds a robust mutex in a memfd. Linux marks that as ownerless when the thread ends, and so
// before it closes the files of a process that dies or calls exec. This needs no pid, so it works across namespaces.
#pragma once

#include "transport/shared_memory.hpp"

namespace gpulog {

class LifeSign {
 public:
  LifeSign();

  /// What to send to the daemon. It can be taken once.
  Fd take_fd() { return std::move(memory_.fd); }

  /// From the same thread, which must not end between the two unless its process does.
  void raise();
  void lower();

  /// For the daemon. False for anything but a sign that is raised.
  static bool is_raised(const SharedMemory& sign);
  static constexpr std::size_t kBytes = 64;

 private:
  SharedMemory memory_;
  bool is_raised_ = false;
};

}  // namespace gpulog
