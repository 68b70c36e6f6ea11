#include "producer/trace/track_reader.hpp"

namespace gpulog {
namespace {

/// A writer stores so many slots before its head.
constexpr u32 kSlotsAtOnce = 3;

u32 distance(u32 from_slot, u32 to_slot) { return (to_slot - from_slot) % abi::kSlotCycle; }

abi::Mark mark_of(const abi::TrackSlot& slot, const abi::TrackSlot& times, const abi::TrackSlot& place) {
  const u32 end_high = times.words[2];
  const u64 start_ns = join(slot.words[1], end_high - static_cast<u16>(end_high - times.words[1]));
  return {.start_ns = start_ns,
          .duration_ns = join(slot.words[2], end_high) - start_ns,
          .value = join(slot.words[0], times.words[0]),
          .block_x = place.words[0],
          .block_yz = place.words[1],
          .launch = place.words[2],
          .replay = static_cast<u8>(times.words[1] >> 16 ^ times.words[1] >> 24)};
}

}  // namespace

TrackReader::TrackReader(std::shared_ptr<EventRing> ring)
    : ring_{std::move(ring)},
      tracks_{ring_->tracks()},
      heads_(tracks_.first != nullptr ? tracks_.last + 1 : 0),
      cursors_(heads_.size()) {}

bool TrackReader::look() {
  const std::vector<abi::TrackHead> heads = ring_->fetch_heads(tracks_);
  const auto slots = &abi::TrackHead::slots;
  quiet_looks_ = std::ranges::equal(std::exchange(heads_, heads), heads, {}, slots, slots) ? quiet_looks_ + 1 : 0;
  return quiet_looks_ == 0;
}

void TrackReader::skip() {
  for (u32 track = 0; track < heads_.size(); ++track) {
    const abi::TrackHead& head = heads_[track];
    if (cursors_[track].slots == head.slots) continue;
    // The next mark may rely on a context that lies before it.
    const u32 back = static_cast<u32>(
        std::min<u64>(abi::kSlotsPerContext + kSlotsAtOnce, head.marks() < abi::kTrackSlots ? head.slots : ~0U));
    cursors_[track].slots = head.slots - back;
    read_track(track, [](u32 /*site*/, const abi::Mark& /*mark*/) { return true; });
    cursors_[track].marks = head.marks();
  }
}

void TrackReader::rewind() { std::ranges::fill(cursors_, Cursor{}); }

u32 TrackReader::unread_slots(u32 track) const {
  const bool has_lapped =
      heads_[track].marks() > cursors_[track].marks + abi::kTrackSlots;  // Even if the slots have wrapped.
  return has_lapped ? abi::kTrackSlots
                    : std::min(distance(cursors_[track].slots, heads_[track].slots), abi::kTrackSlots);
}

u64 TrackReader::unread(u32 least_slots) const {
  u64 count = 0;
  for (u32 track = 0; track < heads_.size(); ++track)
    count += unread_slots(track) >= least_slots ? unread_slots(track) : 0;
  return count;
}

void TrackReader::read(u32 least_slots, const Visit& visit) {
  for (u32 track = 0; track < heads_.size(); ++track) {
    const bool is_only_counted = track == tracks_.last && heads_[track].marks() != cursors_[track].marks;
    if (unread_slots(track) >= least_slots || cursors_[track].owes_gap || is_only_counted) read_track(track, visit);
  }
}

/// Any that have been overwritten meanwhile have another tag than they should.
std::vector<abi::TrackSlot> TrackReader::fetch(u32 track, u32 first, u32 end) const {
  std::vector<abi::TrackSlot> slots(end - first);
  const abi::TrackSlot* all = &tracks_.first[track].slots[0];
  const std::size_t before_wrap = std::min<std::size_t>(slots.size(), abi::kTrackSlots - first % abi::kTrackSlots);
  ring_->fetch_to(slots.data(), all + first % abi::kTrackSlots, before_wrap * sizeof slots[0]);
  ring_->fetch_to(slots.data() + before_wrap, all, (slots.size() - before_wrap) * sizeof slots[0]);
  if (ring_->is_on_gpu()) return slots;
  // A host thread stores a slot in halves.
  abi::TrackHead now{};
  ring_->fetch_to(&now, &tracks_.first[track].head, sizeof now);
  for (u32 i = 0; i < slots.size() && distance(first + i, now.slots + kSlotsAtOnce) > abi::kTrackSlots; ++i)
    slots[i].tag = ~abi::track_tag(0, first + i);
  return slots;
}

void TrackReader::read_track(u32 track, const Visit& visit) {
  const abi::TrackHead& head = heads_[track];
  Cursor& cursor = cursors_[track];
  const u32 first = track == tracks_.last ? head.slots : head.slots - unread_slots(track);
  bool has_gap = distance(cursor.slots, first) != 0 || track == tracks_.last;
  if (has_gap) cursor.context.reset();

  std::vector<std::pair<u32, abi::Mark>> marks;
  std::optional<abi::TrackSlot> times;
  for (u32 position = first; const abi::TrackSlot& slot : fetch(track, first, head.slots)) {
    const u32 id = slot.tag & 0xffff;
    const bool is_whole = slot.tag == abi::track_tag(id, position++);
    if (is_whole && id == abi::kContextPlace && times) {
      cursor.context = {*times, slot};
    } else if (is_whole && id < abi::kSiteWithoutRoom && cursor.context) {
      marks.emplace_back(id, mark_of(slot, cursor.context->times, cursor.context->place));
    } else if (!is_whole || id != abi::kContextTimes) {
      has_gap = true;
      if (!is_whole || id != abi::kSiteWithoutRoom) cursor.context.reset();
    }
    times = is_whole && id == abi::kContextTimes ? std::optional{slot} : std::nullopt;
  }

  const auto give = [&](u32 site, abi::Mark mark) {
    mark.track = track;
    mark.on_gpu = ring_->is_on_gpu() ? 1 : 0;
    cursor.thread = mark.block_x;
    return visit(site, mark);
  };
  cursor.slots = head.slots;
  has_gap = std::exchange(cursor.owes_gap, true) || has_gap;
  bool has_given_all = true;
  if (const u64 lost = head.marks() - cursor.marks - marks.size(); has_gap && static_cast<i64>(lost) > 0) {
    const abi::Mark* next = marks.empty() ? nullptr : &marks.front().second;
    has_given_all = give(abi::kSiteWithoutRoom,
                         {.start_ns = next != nullptr ? next->start_ns + next->duration_ns : ring_->clock_ns(),
                          .value = lost,
                          .block_x = next != nullptr ? next->block_x : cursor.thread,
                          .kind = abi::MarkKind::kGap});
    cursor.marks += has_given_all ? lost : 0;
  }
  for (const auto& [site, mark] : marks) {
    if (give(site, mark))
      ++cursor.marks;
    else
      has_given_all = false;
  }
  cursor.owes_gap = !has_given_all;
}

}  // namespace gpulog
