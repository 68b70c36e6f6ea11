// Sites that are made at run time, for timers, profilers and other languages. They use the macros' own writer.
#pragma once

#include <map>

#include "producer/api/lane_record.hpp"
#include "producer/gpu/gpu.hpp"
#include "reader/decode/site.hpp"

namespace gpulog {

class RunTimeSite {
 public:
  /// Keeps the site for good, and equal ones once. Throws std::runtime_error when the room for them is used up.
  static const RunTimeSite& of(const abi::Entry& entry);

  RunTimeSite(std::string_view encoded, abi::SiteKind kind, u32 number);

  /// For the writers of `gpu`, or with null of the host, in the ring that `handle` leads to.
  [[nodiscard]] detail::SiteRef in(const abi::Handle& handle, Gpu* gpu) const;

 private:
  std::vector<detail::Quarter> entry_;
  abi::SiteKind kind_;
  u32 number_;
  mutable std::map<const Gpu*, cuda::Pointer> copies_;
};

/// Writes a record from the calling thread. `bytes` suit the signature of `parsed`.
void write_from_host(const abi::Handle& handle, const RunTimeSite& site, const Site& parsed, std::string_view bytes);

}  // namespace gpulog
