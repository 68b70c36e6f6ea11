#include "producer/rings/event_ring.hpp"

#include <cstring>
#include <ranges>

#include "os/per_process.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {
namespace {

std::atomic<u32> last_stamp{0};

const RingContext& with_geometry(RingContext& context, u32 slots) {
  context.description.kind = abi::kEventSource;
  context.description.slots = slots;
  context.description.catalog_bytes = abi::kMaxCatalogBytes;
  context.description.wait_slots = abi::kWarpPlaces;
  context.description.cells = abi::kSegmentCells;
  return context;
}

/// Of closed sessions. They are large, and cannot be freed while a kernel may be running.
class SpareTracks {
 public:
  static std::shared_ptr<SpareTracks> of_this_process() {
    static PerProcess<SpareTracks> spares;
    return spares.get([] { return std::make_shared<SpareTracks>(); });
  }

  void add(const Gpu* gpu, abi::Track* first) {
    const std::scoped_lock lock{mutex_};
    by_gpu_.emplace(gpu, first);
  }

  abi::Track* take(const Gpu* gpu) {
    const std::scoped_lock lock{mutex_};
    const auto spare = by_gpu_.extract(gpu);
    return spare ? spare.mapped() : nullptr;
  }

 private:
  std::mutex mutex_;
  std::multimap<const Gpu*, abi::Track*> by_gpu_;
};

}  // namespace

EventRing::EventRing(RingContext context, u32 slots)
    : WriterSide{with_geometry(context, slots), {}}, control_{allocate<abi::EventControl>(sizeof(abi::EventControl))} {
  const SegmentView& view = segment_->view();
  handle_ = abi::handle_for(control_, segment_->expose<char>(0), view.description(), last_stamp += 2);
  const abi::EventCounters counters = abi::first_counters(view.description(), segment_totals());
  tracks_.last = gpu_ != nullptr ? gpu_->multiprocessors() * abi::kWarpsPerMultiprocessor : abi::kWarpPlaces - 1;
  write(&control_->counters, &counters, sizeof counters);
}

abi::Handle EventRing::handle(const u64* step, u32 levels) const {
  abi::Handle handle = handle_;
  if (step != nullptr) handle.step = step;
  handle.tracks = tracks();
  handle.levels = handle.tracks.first != nullptr ? levels : levels & ~abi::kTracing;
  return handle;
}

u64 EventRing::clock_ns() const {
  return static_cast<u64>(unix_time_ns()) - load_shared(&segment_->status().clock_offset_ns);
}

std::optional<Gpu::ClockPoint> EventRing::clock_point() const {
  return gpu_ != nullptr ? std::optional{gpu_->clock_point()} : std::nullopt;
}

void EventRing::add_tracks() {
  const std::size_t bytes = (tracks().last + 1) * sizeof(abi::Track);
  abi::Track* first = SpareTracks::of_this_process()->take(gpu_);
  if (first != nullptr)
    clear(first, bytes);
  else
    first = allocate<abi::Track>(bytes);
  const std::scoped_lock lock{mutex_};
  tracks_.first = first;
}

std::vector<abi::TrackHead> EventRing::fetch_heads(const abi::Tracks& tracks) const {
  std::vector<abi::TrackHead> heads(tracks.first != nullptr ? tracks.last + 1 : 0);
  if (gpu_ != nullptr && !heads.empty()) {
    gpu_->read_rows(heads.data(), std::bit_cast<cuda::Pointer>(tracks.first), sizeof heads[0], heads.size(),
                    sizeof(abi::Track));
  } else {
    for (std::size_t i = 0; i < heads.size(); ++i) {
      // A host thread stores a head in halves. Its bias changes seldom.
      const abi::TrackHead& shared = tracks.first[i].head;
      for (int turn = 0; turn < 100; ++turn) {
        const u64 bias = load_shared(&shared.bias);
        fetch_to(&heads[i], &shared, sizeof shared);
        if (heads[i].bias == bias) break;
      }
    }
  }
  return heads;
}

void EventRing::pass_tracks_on() {
  const std::scoped_lock lock{mutex_};
  if (tracks_.first != nullptr) SpareTracks::of_this_process()->add(gpu_, std::exchange(tracks_.first, nullptr));
}

abi::Tracks EventRing::tracks() const {
  const std::scoped_lock lock{mutex_};
  return tracks_;
}

std::vector<std::pair<u32, abi::Mark>> EventRing::open_waits() const {
  const std::scoped_lock lock{mutex_};
  return open_waits_;
}

void EventRing::fetch_to(void* to, const void* from, std::size_t bytes) const {
  gpu_ != nullptr ? gpu_->read(to, std::bit_cast<cuda::Pointer>(from), bytes)
                  : copy_shared(to, static_cast<const u64*>(from), bytes);
}

template <class T>
std::vector<T> EventRing::fetch(const T* from, std::size_t count) const {
  std::vector<T> copy(count);
  fetch_to(copy.data(), from, count * sizeof(T));
  return copy;
}

void EventRing::find_owners() {
  for (std::string entry; !(entry = segment_->view().catalog_entry(catalog_read_)).empty();) {
    const auto id = static_cast<u32>(catalog_read_ / abi::kCatalogUnit);
    catalog_read_ += entry.size();
    abi::EntryHeader header{};
    std::memcpy(&header, entry.data(), sizeof header);
    const auto kind = abi::SiteKind{header.kind};
    if (kind == abi::SiteKind::kCheck || kind == abi::SiteKind::kAssert) checks_.push_back(id);
    if (kind == abi::SiteKind::kWait) waits_.add_site(is_on_gpu() ? header.cell : 0);
    // The reader's process can write the catalog too.
    if (header.cell != 0 && header.cell + abi::share_of(kind) <= size_of(pool_of(kind)))
      owners_.push_back({kind, header.cell});
  }
}

void EventRing::fetch_waits() {
  const u64 now = clock_ns();
  const bool had_run_out = waits_.has_run_out();
  const auto waits = waits_.look(control_->waits, now, std::bind_front(&EventRing::fetch_to, this));
  if (is_on_gpu() && waits_.has_run_out() && !had_run_out)
    notice(
        "a warp is in 32 waits besides those of the first 32 sites, so of any further ones only the innermost shows");
  decltype(open_waits_) marks;
  u64* published = segment_->view().words(segment_->view().layout().waits);
  for (const abi::Wait& wait : waits | std::views::take(abi::kWarpPlaces)) {
    for (const u64 word : std::bit_cast<std::array<u64, sizeof wait / 8>>(wait)) store_shared(published++, word);
    marks.emplace_back(wait.site, abi::Mark{wait.since_ns, now - wait.since_ns, join(wait.values[0], wait.values[1]),
                                            wait.block_x, wait.block_yz, 0, static_cast<u32>(wait.place),
                                            abi::MarkKind::kOpenWait, 0, static_cast<u8>(is_on_gpu() ? 1 : 0), 0});
  }
  store_shared(&segment_->status().open_waits, marks.size());
  const std::scoped_lock lock{mutex_};
  open_waits_ = std::move(marks);
}

void EventRing::fetch_spans() {
  for (const Owner& site : owners_) {
    if (site.kind != abi::SiteKind::kSpan) continue;
    const auto stripes = fetch(&control_->spans[site.cell][0][0], abi::kSpanStripes * abi::kSpanSlots);
    u64 slots = 0;
    for (std::size_t i = 0; i < stripes.size(); ++i)
      slots |= u64{stripes[i].inside != 0 ? 1U : 0U} << i % abi::kSpanSlots;
    set_total(abi::kEventCells + site.cell, slots);
  }
}

bool EventRing::fetch_cells() {
  u32 cells = abi::kFixedTotals;
  for (const Owner& site : owners_) {
    if (abi::cells_of(site.kind) != 0) cells = std::max(cells, site.cell + abi::cells_of(site.kind));
  }
  const auto stripes =
      fetch(&control_->totals[0], std::size_t{abi::round_up(cells, abi::kCellsPerLine)} * abi::kStripes);
  bool changed = false;
  const auto publish = [&](u32 cell, auto sum) {
    for (u32 stripe = 0; stripe < abi::kStripes; ++stripe)
      sum += std::bit_cast<decltype(sum)>(stripes[abi::striped_index(cell, stripe)]);
    changed = set_total(cell, std::bit_cast<u64>(sum)) || changed;
  };
  for (const u32 cell : {abi::kUncounted, abi::kDropped, abi::kUntimed}) publish(cell, u64{0});
  for (const Owner& site : owners_) {
    for (u32 i = 0; i < abi::cells_of(site.kind); ++i)
      i == abi::kSumCell ? publish(site.cell + i, 0.0) : publish(site.cell + i, u64{0});
  }
  return changed;
}

bool EventRing::fetch_failures() {
  bool changed = false;
  if (catalog_read_ + abi::kMaxEntryBytes > abi::kMaxCatalogBytes)
    changed =
        set_total(abi::kCheckCells + abi::kSiteWithoutRoom, fetch(&control_->failures[abi::kSiteWithoutRoom], 1)[0]);
  if (checks_.empty()) return changed;
  const auto failures = fetch(&control_->failures[0], checks_.back() + 1);
  for (const u32 id : checks_) changed = set_total(abi::kCheckCells + id, failures[id]) || changed;
  return changed;
}

void EventRing::renew_rations() {
  if (checks_.empty() || Clock::now() - rations_renewed_ < std::chrono::minutes{1}) return;
  rations_renewed_ = Clock::now();
  const std::vector<u64> zeros(checks_.back() + 1);
  write(&control_->rations[0], zeros.data(), zeros.size() * sizeof(u64));
}

void EventRing::note_fault() {
  WriterSide::note_fault();
  set_total(abi::kFaults, 1);
}

bool EventRing::fetch_totals() {
  const u64 cursor = load_shared(&segment_->view().header().progress.cursor);
  const auto tag = static_cast<u32>(fetch(reinterpret_cast<const u64*>(&control_->counters.next_tag), 1).front());
  store_shared(&segment_->status().claimed, cursor + (tag - abi::tag_of(cursor)) / abi::kTagUnit);
  find_owners();
  fetch_waits();
  fetch_spans();
  renew_rations();
  if (gpu_ == nullptr) return true;
  const bool has_failures = fetch_failures();
  return fetch_cells() || has_failures;
}

}  // namespace gpulog
