#include "producer/api/run_time_site.hpp"

#include <bit>
#include <cstring>

#include "producer/rings/catalog_entry.hpp"
#include "producer/session/fork.hpp"
#include "reader/decode/record.hpp"

namespace gpulog {

const RunTimeSite& RunTimeSite::of(const abi::Entry& entry) {
  static auto& known = *new std::map<std::string, RunTimeSite>;
  const std::string encoded = encode_entry(entry);
  const auto held = hold_tables();
  if (known.size() == abi::kRunTimeSites && !known.contains(encoded))
    throw std::runtime_error{"there are too many different names and formats"};
  return known.try_emplace(encoded, encoded, entry.kind, static_cast<u32>(known.size())).first->second;
}

RunTimeSite::RunTimeSite(std::string_view encoded, abi::SiteKind kind, u32 number)
    : entry_(encoded.size() / sizeof(detail::Quarter)), kind_{kind}, number_{number} {
  std::memcpy(entry_.data(), encoded.data(), encoded.size());
}

detail::SiteRef RunTimeSite::in(const abi::Handle& handle, Gpu* gpu) const {
  const auto bytes = static_cast<u32>(entry_.size() * sizeof(detail::Quarter));
  const detail::Quarter* entry = entry_.data();
  if (gpu != nullptr) {
    auto held = hold_tables();
    cuda::Pointer& copy = copies_[gpu];
    if (copy == 0) {
      held.unlock();
      const Gpu::Mapped memory = gpu->allocate_mapped(bytes);
      std::memcpy(memory.host, entry, bytes);
      held.lock();
      copy = memory.device;
    }
    entry = std::bit_cast<const detail::Quarter*>(copy);
  }
  return detail::SiteRef::of(entry, &handle.control->run_time_sites[number_], bytes, kind_);
}

void write_from_host(const abi::Handle& handle, const RunTimeSite& site, const Site& parsed, std::string_view bytes) {
  // A lane's bytes, in which each run starts a quarter.
  std::array<char, abi::kMaxGroupQuarters / 32 * abi::kQuarterBytes>
      lane;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  char* end = std::fill_n(lane.data(), abi::kThreadBytes, 0);
  const auto add = [&](u32 count, u32 room) {
    end = std::fill_n(std::copy_n(bytes.data(), count, end), room - count, 0);
    bytes.remove_prefix(count);
  };
  const Payload payload{parsed, bytes};
  add(parsed.value_bytes,
      abi::round_up(abi::kThreadBytes + parsed.value_bytes, abi::kQuarterBytes) - abi::kThreadBytes);
  for (const Value& value : parsed.values) {
    if (const u32 count = payload.run_bytes(value); value.shape.is_run)
      add(count, abi::quarters_of_run(count) * abi::kQuarterBytes);
  }
  write_lane(handle, site.in(handle, nullptr), lane.data(), static_cast<u32>(end - lane.data()));
}

}  // namespace gpulog
