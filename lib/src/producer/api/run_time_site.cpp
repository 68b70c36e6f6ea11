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
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only what is filled is read.
  std::array<char, abi::kMaxGroupQuarters / 32 * abi::kQuarterBytes> memory;
  detail::LaneBuilder lane{memory.data(), parsed.value_bytes};
  lane.add_values(bytes.data(), parsed.value_bytes);
  const Payload payload{parsed, bytes};
  const char* run = bytes.data() + parsed.value_bytes;
  for (const Value& value : parsed.values) {
    if (!value.shape.is_run) continue;
    lane.extend_run(run, payload.run_bytes(value));
    run += lane.run_size();
    lane.end_run();
  }
  lane.write(handle, site.in(handle, nullptr));
}

}  // namespace gpulog
