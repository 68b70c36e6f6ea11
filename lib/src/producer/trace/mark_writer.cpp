#include "producer/trace/mark_writer.hpp"

#include "gpulog/device/values.hpp"

namespace gpulog {

using namespace std::chrono_literals;

MarkWriter::MarkWriter(const EventRing& source, const EventRing& host_ring)
    : source_{source.segment()->view()},
      target_{host_ring.segment()->view()},
      handle_{host_ring.handle(nullptr, abi::kSessionOpen)} {}

const MarkWriter::Described& MarkWriter::describe(u32 site) {
  if (const auto known = sites_.find(site); known != sites_.end()) return known->second;
  const std::string entry = source_.catalog_entry(u64{site} * abi::kCatalogUnit);
  const Site parsed = site == abi::kSiteWithoutRoom || entry.empty() ? Site{} : parse_entry(entry);
  const bool is_wait = parsed.kind == Kind::kWait;
  const std::string name = (is_wait ? parsed.format : parsed.name).substr(0, abi::kMaxNameBytes);
  const bool has_value = !parsed.fields.empty() && parsed.fields.front().signature.size() == 1;
  const RunTimeSite& own =
      RunTimeSite::of({.kind = abi::SiteKind::kMark, .name = name.c_str(), .signature = abi::kMarkSignature});
  return sites_[site] = {own.in(handle_, nullptr), has_value ? parsed.fields.front().signature[0] : char{0}};
}

void MarkWriter::await_room() const {
  const abi::Progress& progress = target_.header().progress;
  const Clock::time_point began = Clock::now();
  Clock::time_point last_sign = began;
  for (u64 signs = 0;; std::this_thread::sleep_for(100us)) {
    const u64 cursor = load_shared(&progress.cursor);
    const u32 used =
        (__atomic_load_n(&handle_.control->counters.next_tag, __ATOMIC_RELAXED) - abi::tag_of(cursor)) / abi::kTagUnit;
    if (used < abi::capacity_of(target_.description()) / 2) return;
    // The program itself may be keeping it full. Then marks wait their turn, as its records do.
    if (Clock::now() - began > 50ms && load_shared(&progress.patience) == abi::kPatient) return;
    if (const u64 now = cursor + load_shared(&progress.heartbeat); std::exchange(signs, now) != now)
      last_sign = Clock::now();
    if (Clock::now() - last_sign > 3s) throw std::runtime_error{"nobody reads the session's records"};
  }
}

bool MarkWriter::write(u32 site, const abi::Mark& mark) {
  if (written_++ % 256 == 0) await_room();
  const Described& described = describe(site);
  return write_record<detail::Writers::kLane>(
             handle_, described.site,
             fields(mark.start_ns, mark.duration_ns, mark.value, mark.block_x, mark.block_yz, mark.launch, mark.track,
                    mark.kind, described.value_code, mark.on_gpu, mark.replay),
             detail::At{0}) != detail::kDroppedTag;
}

}  // namespace gpulog
