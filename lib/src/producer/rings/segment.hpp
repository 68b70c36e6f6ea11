// A segment, from the producer's side.
#pragma once

#include <bit>
#include <optional>

#include "os/guarded_fd.hpp"
#include "producer/gpu/gpu.hpp"
#include "producer/session/fork.hpp"
#include "reader/sources/segment_view.hpp"

namespace gpulog {

/// Writers may outlive their ring: a graph can be replayed, or a thread be late. So once `expose` has been called the
/// addresses stay valid until the process exits. A GPU keeps its pages; host writers are left with blank ones.
class Segment {
 public:
  /// `gpu` is null for a segment that host threads write.
  Segment(const abi::Description& description, std::string_view catalog, Transport transport, const Gpu* gpu);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  [[nodiscard]] const SharedMemory& memory() const { return memory_; }
  /// -1 if the program has closed it.
  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] const SegmentView& view() const { return *view_; }
  [[nodiscard]] abi::Status& status() const { return view_->header().status; }
  void set_flag(abi::StatusFlag flag) const { __atomic_fetch_or(&status().flags, flag, __ATOMIC_ACQ_REL); }
  void clear_flag(abi::StatusFlag flag) const { __atomic_fetch_and(&status().flags, ~u64{flag}, __ATOMIC_ACQ_REL); }

  /// The address at which the segment's writers reach this offset.
  template <class T>
  T* expose(u64 offset) {
    if (!exposed_) keep_mapped();
    return std::bit_cast<T*>(writers_address_ + offset);
  }

 private:
  void keep_mapped();
  void blank() const;

  SharedMemory memory_;  ///< Without its descriptor.
  GuardedFd fd_;
  u64 writers_address_ = 0;
  const Gpu* gpu_;
  bool exposed_ = false;
  std::optional<SegmentView> view_;
  std::optional<ChildCleanup> in_child_;
};

}  // namespace gpulog
