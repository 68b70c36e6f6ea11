#include "reader/sources/event_source.hpp"

#include <fmt/format.h>

#include <bit>

namespace gpulog {
namespace {

/// A hole looks like a slow writer. After this long, the records behind it are delivered anyway.
constexpr std::chrono::milliseconds kHolePatience{100};

/// How far behind a hole to look when the producer's own position, which lags, does not say further.
constexpr u64 kPeekQuarters = 256;

/// Enough to hide the latency of memory that a GPU has just written.
constexpr u64 kPrefetchQuarters = 256;

/// Gathers each lane's bytes, without the tags. Returns whether every quarter had arrived.
bool copy_lanes(const u64* shared, abi::GroupShape shape, u32 tag, char* to) {
  const std::size_t stride = std::size_t{shape.quarters} * abi::kQuarterBytes;
  u32 mismatch = 0;
  for (u32 quarter = 0; quarter < shape.quarters; ++quarter, to += abi::kQuarterBytes) {
    for (u32 lane = 0; lane < shape.lanes; ++lane, shared += 2) {
      const u64 low = load_shared(shared);  // First: its tag vouches for the word that is loaded after it.
      const u64 high = load_shared(shared + 1);
      const auto first = static_cast<u32>(low >> 32);
      mismatch |= static_cast<u32>(low) ^ tag;
      std::memcpy(to + lane * stride, &first, sizeof first);
      std::memcpy(to + lane * stride + sizeof first, &high, sizeof high);
    }
  }
  return mismatch == 0;
}

/// Moves each run up to what comes before it. `bytes` has `size` of them, and the result is how many are left.
u32 close_up_runs(const Site& site, char* bytes, u32 size) {
  const Payload values{site, {bytes, site.value_bytes}};
  u32 end = site.value_bytes;
  u32 from = abi::quarters_for(abi::kThreadBytes + end) * abi::kQuarterBytes - abi::kThreadBytes;
  for (const Value& value : site.values) {
    const u32 length = values.run_bytes(value);
    if (from + length > size) throw BadSegment{"a record is shorter than its fields"};
    if (end + length > abi::kMaxEventBytes) throw BadSegment{"a record has more than 1 KiB"};
    std::memmove(bytes + end, bytes + from, length);
    end += length;
    if (value.shape.is_run) from += abi::quarters_of_run(length) * abi::kQuarterBytes;
  }
  return end;
}

u32 dimensions_of(u32 extent) { return extent == 0 ? 0 : extent >> 16 > 1 ? 3 : (extent & 0xffff) > 1 ? 2 : 1; }

}  // namespace

EventSource::EventSource(const SegmentView& segment, Ring ring, const ReadOptions& options)
    : Source{segment, std::move(ring), options},
      waits_{segment, sites_, options.stall_after},
      spans_{segment, sites_, accounts_, clock_},
      quarters_{segment.words(segment.layout().slots)},
      capacity_{abi::capacity_of(segment.description())},
      next_{load_shared(&segment.header().progress.cursor)},
      urgent_quarters_{load_shared(&segment.header().progress.urgent_quarters)},
      stuck_since_{Clock::now()} {
  segment.grant_room();  // The last reader may have been killed just before it did.
}

void EventSource::begin(Batch& batch) {
  for (const u32 id : sites_.non_finite().site_ids()) sites_.find(batch, id & 0xffff);
}

void EventSource::set_goal(const Pass& /*pass*/) { goal_ = next_ + capacity_; }

Probe EventSource::probe() const {
  const u32 same = ~(abi::tag_of(next_) ^ abi::delivered_tag_of(next_));
  return {quarter(next_), same, abi::tag_of(next_) & same, true};
}

u64 EventSource::claimed_ahead() const {
  const u64 claimed = load_shared(&segment_.header().status.claimed);
  return claimed > next_ ? std::min(claimed - next_, capacity_) : 0;
}

/// `lanes` is the end of the batch's data, where copy_lanes has put them.
void EventSource::add_records(Batch& batch, const abi::GroupHead& head, u64 position, const Site& site, char* lanes) {
  const auto shape = abi::GroupShape::of(head.shape);
  const u32 stride = shape.quarters * abi::kQuarterBytes;
  const u32 dimensions = dimensions_of(head.extent) << 30;
  Record record{.site = &site,
                .time_ns = clock_.to_unix(head.clock_ns),
                .step = head.step,
                .seq = static_cast<i64>(position),
                .origin = {head.block_x, head.block_yz, 0},
                .offset = static_cast<u32>(batch.data.size() + abi::kThreadBytes),
                .bytes = static_cast<u16>(site.value_bytes)};
  // A wide load of what was just stored in parts stalls. So the copies are amended and not the original, and this keeps
  // GCC 13 from building the original anew for each lane, which made the reader four times slower.
  asm("" : "+m"(record));
  batch.data.end_at(lanes + std::size_t{shape.lanes} * stride);
  for (u32 lane = 0; lane < shape.lanes; ++lane, lanes += stride) {
    u32 thread = 0;
    std::memcpy(&thread, lanes, sizeof thread);
    const u32 size = site.has_runs ? close_up_runs(site, lanes + abi::kThreadBytes, stride - abi::kThreadBytes) : 0;
    Record& added = batch.records.emplace_back(record);
    added.seq += lane;
    added.origin.thread = thread % (1U << 30) | dimensions;
    added.offset += lane * stride;
    if (size != 0) added.bytes = static_cast<u16>(size);
  }
}

/// Takes the group that starts at `position`. Returns its size, or zero if it has not all arrived.
u32 EventSource::take(Batch& batch, u64 position, const Pass& pass) {
  abi::GroupHead head{};
  copy_shared(&head, quarter(position), sizeof head);
  const u32 tag = abi::tag_of(position);
  const bool was_delivered = head.tag0 == abi::delivered_tag_of(position);
  if ((head.tag0 != tag && !was_delivered) || head.tag1 != tag || head.tag2 != tag) return 0;
  const auto shape = abi::GroupShape::of(head.shape);
  if (shape.lanes - 1 >= 32 || shape.quarters == 0 || shape.size() > abi::kMaxGroupQuarters) [[unlikely]]
    throw BadSegment{fmt::format("a group claims {} lanes of {} quarters", shape.lanes, shape.quarters)};
  last_share_ = shape.share;
  if (was_delivered) return shape.size();

  const u32 stride = shape.quarters * abi::kQuarterBytes;
  if (std::exchange(dropped_, head.dropped) != head.dropped) {
    accounts_.note_gap(batch, head.dropped, pass.now);
    spans_.note_gap(head.clock_ns);
  }
  char* lanes = batch.data.room(std::size_t{shape.lanes} * stride);
  if (!copy_lanes(quarter(position) + 2 * abi::kHeadQuarters, shape, tag, lanes)) return 0;
  if (shape.site == abi::kSiteWithoutRoom) [[unlikely]] {
    accounts_.lose(Loss::kCatalogFull, shape.lanes);
    return shape.size();
  }
  const Site* site = sites_.find(batch, shape.site);
  if (site == nullptr && shape.site < segment_.description().catalog_bytes / abi::kCatalogUnit) [[unlikely]]
    return 0;  // Its entry is on its way.
  if (site == nullptr || !site->has_records) [[unlikely]]
    throw BadSegment{fmt::format("a record refers to site {}, which is not a message in the catalog", shape.site)};
  if (abi::kThreadBytes + site->value_bytes > stride) [[unlikely]]
    throw BadSegment{"a record is shorter than its fields"};
  if (site->kind == Kind::kSpan) {
    abi::SpanPiece piece{.lowest_block = join(head.block_x, head.block_yz)};
    std::memcpy(&piece, lanes + abi::kThreadBytes, site->value_bytes);
    std::memcpy(&piece.strangers, lanes, sizeof piece.strangers);
    spans_.add(batch, *site, head, piece, pass.now);
  } else {
    add_records(batch, head, position, *site, lanes);
  }
  return shape.size();
}

/// Moves past a group. At the end of a lap it clears the tags that this lap has not overwritten, which could otherwise
/// last until the tags come round. No writer can reach them before the cursor has passed this group.
void EventSource::advance(Batch& batch, u32 size) {
  const u64 end = (next_ & (capacity_ - 1)) + size;
  next_ += size;
  if (last_share_ == abi::kUrgentShare) urgent_quarters_ += size;
  if (end < capacity_) [[likely]]
    return;
  const u64 overhang = end - capacity_;
  for (u64 i = 0; i < std::max(overhang, overhang_); ++i)
    batch.updates.push_back({quarters_ + 2 * (i < overhang ? i : capacity_ + i), 0});
  overhang_ = overhang;
}

/// The cursor goes first. If the reader is killed in between, no limit has to go down.
void EventSource::release(Batch& batch) const {
  batch.updates.push_back({&segment_.header().progress.cursor, next_});
  batch.updates.push_back({&segment_.header().progress.urgent_quarters, urgent_quarters_});
}

bool EventSource::read(Batch& batch, const Pass& pass) {
  waits_.look(batch, clock_, pass.now, pass.writers_gone);
  const bool caught_up = read_groups(batch, pass);
  using Urgency = SpanJoiner::Urgency;
  if (caught_up) {
    const u64 dropped = load_shared(segment_.words(segment_.layout().totals) + abi::kDropped);
    if (static_cast<int>(static_cast<u32>(dropped) - dropped_) > 0) spans_.note_gap(0);  // No group has come since.
    spans_.settle(batch, pass.now,
                  pass.writers_gone ? Urgency::kWritersGone
                  : pass.has_goal   ? Urgency::kClosedOnes
                                    : Urgency::kQuietOnes);
  }
  spans_.note_open_ones(batch);
  return caught_up;
}

bool EventSource::read_groups(Batch& batch, const Pass& pass) {
  const u64 start = next_;
  bool stuck = false;
  try {
    while (!stuck && !batch.full() && next_ - start < 16 * Batch::kRecords) {
      const u32 size = take(batch, next_, pass);
      // Only in a backlog: looking ahead of the writers would pull away the lines that they are about to fill.
      for (u64 i = 0; i < size && next_ - start > kPrefetchQuarters; i += abi::kQuartersPerSlot)
        __builtin_prefetch(quarter(next_ + kPrefetchQuarters + i), 0, 2);
      advance(batch, size);
      stuck = size == 0;
    }
    if (stuck && pass.writers_gone) {
      skip_unfinished(batch, pass);
      stuck = next_ >= abandoned_end_;
    }
  } catch (const BadSegment&) {
    release(batch);
    throw;
  }
  if (next_ != start) {
    release(batch);
    stuck_since_ = pass.now;
  }
  batch.more = !stuck;
  batch.fill = static_cast<double>(claimed_ahead()) / static_cast<double>(capacity_);
  if (!stuck) return pass.has_goal && next_ >= goal_;
  if (pass.writers_gone) return true;
  if (pass.now - stuck_since_ >= kHolePatience && pass.all_committed) return deliver_past_hole(batch, pass);
  return claimed_ahead() == 0;
}

/// Moves on to the next whole group, and counts the records that were begun before it.
void EventSource::skip_unfinished(Batch& batch, const Pass& pass) {
  const auto is_head = [this](u64 position) {
    return tag_at(position) == abi::tag_of(position) || tag_at(position) == abi::delivered_tag_of(position);
  };
  if (!abandoned_end_) {
    // A closing producer says how far it came. Otherwise its last position may be well behind.
    u64 ahead = flags() % 4 == abi::kClosed ? claimed_ahead() : capacity_;
    const auto is_of_unread_group = [&](u32 tag) { return tag % 2 != 0 && (tag - abi::tag_of(next_)) / 2 < ahead; };
    while (ahead != 0 && !is_of_unread_group(tag_at(next_ + ahead - 1))) --ahead;
    abandoned_end_ = next_ + ahead;
  }
  while (next_ < abandoned_end_ && !batch.full()) {
    if (const u32 size = take(batch, next_, pass)) {
      next_ += size;
    } else if (is_head(next_)) {
      const auto shape = abi::GroupShape::of(static_cast<u32>(load_shared(quarter(next_)) >> 32));
      accounts_.lose(Loss::kUnfinished, shape.lanes);
      next_ += shape.size();
    } else {
      accounts_.lose(Loss::kUnfinished, 1);  // At least: only a head says how many records its group has.
      ++next_;
      while (next_ < abandoned_end_ && !is_head(next_)) ++next_;
    }
  }
}

/// Delivers whole groups behind the hole, and marks them as delivered. Returns whether that was all of them.
bool EventSource::deliver_past_hole(Batch& batch, const Pass& pass) {
  // Looking backwards keeps each thread's order: if its later record is there, so by now is its earlier one.
  std::vector<std::pair<u64, u64>> waiting;
  for (u64 position = next_ + std::max(claimed_ahead(), kPeekQuarters) - 1; position != next_; --position) {
    const u64 first_word = load_shared(quarter(position));
    if (static_cast<u32>(first_word) == abi::tag_of(position)) waiting.emplace_back(position, first_word);
  }
  if (!waiting.empty()) {
    if (const u32 size = take(batch, next_, pass)) {  // It was no hole after all.
      advance(batch, size);
      release(batch);
      batch.more = true;
      return false;
    }
  }
  for (; !waiting.empty() && !batch.full(); waiting.pop_back()) {
    const auto [position, first_word] = waiting.back();
    if (take(batch, position, pass) == 0) continue;
    const u64 marked = join(abi::delivered_tag_of(position), static_cast<u32>(first_word >> 32));
    batch.updates.push_back({quarter(position), marked, true, first_word});
    batch.exclusive = true;
  }
  batch.more = !waiting.empty();
  if (!batch.more) stuck_since_ = pass.now;
  return !batch.more;
}

}  // namespace gpulog
