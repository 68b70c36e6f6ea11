#pragma once

#include "producer/api/run_time_site.hpp"
#include "producer/rings/event_ring.hpp"

namespace gpulog {

/// Writes the marks of one ring's writers as records of the host threads' ring, of which it leaves them half.
class MarkWriter {
 public:
  MarkWriter(const EventRing& source, const EventRing& host_ring);

  /// `site` is its id in the source's catalog. Returns false if it is dropped; throws if the ring's reader has stopped.
  bool write(u32 site, const abi::Mark& mark);

 private:
  struct Described {
    detail::SiteRef site;
    char value_code = 0;
  };

  const Described& describe(u32 site);
  void await_room() const;

  SegmentView source_;
  SegmentView target_;
  abi::Handle handle_;
  std::map<u32, Described> sites_;
  u64 written_ = 0;
};

}  // namespace gpulog
