// The event ring's writer, which every kind of message shares.
#pragma once

#include "gpulog/device/encode.hpp"
#include "gpulog/device/site_table.hpp"
#include "gpulog/device/tickets.hpp"

namespace gpulog::detail {

/// A site in a session. The compiler knows every member but `control`.
struct SiteRef {
  abi::EventControl* control;
  u64 key;
  const Site* site;
  const char* signature;

  GPULOG_INLINE Call& start(Call& call) const {
    call.control = control;
    call.key = key;
    call.site = site;
    call.signature = signature;
    return call;
  }
};

template <u64 kSiteHash, class Values>
GPULOG_INLINE SiteRef reference(abi::EventControl* control, const Site& site) {
  using Codes = typename Shape<Values>::Codes;
  constexpr u64 kKey = key_of(kSiteHash, Codes::kText);
  return {control, kKey, &site, Codes::text()};
}

struct RecordCall {
  Call call;
  alignas(16) u32 slot[abi::kSlotWords];  ///< The slot being built. For a short record the site fills in the values.
  Run* volatile run;                      ///< For a long one, the next bytes to store.
  u32* volatile to;
  volatile u32 continues;
  volatile u32 bytes_left;
  volatile u32 own_slots;
  volatile u32 slots_before;  ///< Those of the earlier lanes.
};

GPULOG_INLINE void set_step(u32 (&slot)[abi::kSlotWords], u64 step) {
  slot[abi::kSiteWord] = static_cast<u32>(step >> 32) << 16;
  slot[abi::kStepWord] = static_cast<u32>(step);
}

GPULOG_INLINE void set_time_and_origin(u32 (&slot)[abi::kSlotWords], u32 slots) {
  const u64 time = clock_ns();
  const abi::Origin writer = origin();
  slot[abi::kClockLowWord] = static_cast<u32>(time);
  slot[abi::kClockHighWord] = (static_cast<u32>(time >> 32) & 0xffffff) | slots << 24;
  slot[abi::kBlockXWord] = writer.block_x;
  slot[abi::kBlockYzWord] = writer.block_yz;
  slot[abi::kThreadWord] = writer.thread;
}

/// Waits until `call.ticket`, the first of the lanes' claim, has room. Counts their records if they must be dropped.
GPULOG_INLINE void settle_claim(Call& call) {
  if (rank_in(call.lanes) == 0) {
    wait_for_room(call);
    if (call.ticket == kNoTicket) add_total(call.control, abi::kDropped, count_of(call.lanes));
  }
  call.ticket = from_lane(call.lanes, call.ticket, first_of(call.lanes));
}

/// Takes `total` tickets for `lanes` with one atomic. Returns the first, and whether they surely fit.
GPULOG_INLINE u64 claim(abi::EventControl* control, u32 lanes, u32 total, bool& fits) {
  u64 first = 0;
  const u64 limit = load(&control->limit);
  if (rank_in(lanes) == 0) first = fetch_add(&control->ticket, total);
  first = from_lane(lanes, first, first_of(lanes));
  fits = ballot(lanes, first + total > (limit & ~abi::kShut)) == 0;
  return first;
}

/// Stores a whole warp's slots, four neighbours to a slot: the link carries that as one write and not as four.
GPULOG_OUTLINE void store_together(const RecordCall& record) {
  assume_local(record);
  GPULOG_NO_UNROLL
  for (u32 owner = lane() & ~3U; owner <= (lane() | 3); ++owner) {
    u32 share[4] = {};
    GPULOG_NO_UNROLL
    for (u32 quarter = 0; quarter < 4; ++quarter) {
      u32 own[4];
      load_own_quarter(record.slot + u64{4} * quarter, own);
      GPULOG_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        const u32 word = from_lane(~0U, own[i], owner);
        if (quarter == lane() % 4) share[i] = word;
      }
    }
    u32* to = bit_cast<u32*>(from_lane(~0U, bit_cast<u64>(+record.to), owner));
    store_quarter(to + u64{4} * (lane() % 4), join(share[0], share[1]), join(share[2], share[3]));
  }
}

GPULOG_INLINE void store_event_slot(RecordCall& record, u32 continues) {
  const u64 geometry = record.call.control->geometry;

  const u64 ticket = record.call.ticket;
  abi::add_tags(record.slot, abi::tag_of(ticket, slot_bits_of(geometry)) | continues);
  u32* to = slot_of(geometry, ticket);
  if (active_lanes() == ~0U) {
    record.to = to;
    store_together(record);
    return;
  }
  GPULOG_UNROLL
  for (u32 at = abi::kSlotWords; at != 0; at -= 4) {
    const u32* w = record.slot + at - 4;
    store_quarter(to + at - 4, join(w[0], w[1]), join(w[2], w[3]));
  }
}

/// Finishes a record of one slot for which try_short has made a claim.
GPULOG_OUTLINE void finish_short(RecordCall& record) {
  assume_local(record);
  Call& call = record.call;
  find_site(call);
  if (call.total_slots != 0) settle_claim(call);
  if (call.ticket == kNoTicket) return;
  call.ticket = call.ticket + rank_in(call.lanes);
  record.slot[abi::kSiteWord] |= id_of(call.place);
  set_time_and_origin(record.slot, 1);
  store_event_slot(record, 0);
}

/// Claims a ticket for a record of one slot, whose values are in the slot already. For a few lanes at a known site,
/// with room in the ring, it also writes the record and returns true.
GPULOG_OUTLINE bool try_short(RecordCall& record, abi::EventControl* control, const u64* step_counter, u64 key) {
  assume_local(record);
  Call& call = record.call;
  // These loads and the claim's atomic are all in flight at once.
  const SiteLookup lookup{control, key};
  const u64 step = load(step_counter);
  const u32 lanes = active_lanes();
  bool fits = false;
  const u64 first = claim(control, lanes, count_of(lanes), fits);
  if (GPULOG_UNLIKELY(!fits || lanes == ~0U || ballot(lanes, !lookup.found(key)) != 0)) {
    call.ticket = first;
    call.lanes = lanes;
    call.total_slots = fits ? 0 : count_of(lanes);
    set_step(record.slot, step);
    return false;
  }
  const u64 ticket = first + rank_in(lanes);
  call.ticket = ticket;
  const u64 geometry = load_cached(&states_of(control)[home_of(key)].geometry);
  u32* to = slot_of(geometry, ticket);
  const u32 tag = abi::tag_of(ticket, slot_bits_of(geometry));
  u32 slot[abi::kSlotWords] = {tag};
  // A quarter at a time, as abi::add_tags would have it, so that few words are in registers at once.
  const auto store_tagged = [&](u32 at, const u32* w) {
    slot[0] |= (w[0] & 0xff) << 2 * at;
    store_quarter(to + at, join((w[0] & ~0xffU) | tag, w[1]), join(w[2], w[3]));
  };
  GPULOG_UNROLL
  for (u32 at = 12; at >= abi::kFirstValueWord; at -= 4) {
    u32 values[4];
    load_own_quarter(record.slot + at, values);
    store_tagged(at, values);
  }
  set_step(slot, step);
  set_time_and_origin(slot, 1);
  store_tagged(4, slot + 4);
  store_quarter(to, join(slot[0], slot[abi::kSiteWord] | id_of(lookup.place())), join(slot[2], slot[3]));
  return true;
}

/// Fills the slot, from byte `at`, with the record's next bytes.
GPULOG_OUTLINE void take_bytes(RecordCall& record, u32 at) {
  assume_local(record);
  while (at < abi::kSlotBytes && record.bytes_left != 0) {
    Run* run = record.run;
    const u32 count = run->size < abi::kSlotBytes - at ? run->size : abi::kSlotBytes - at;
    const char* from = run->data;
    *run = {from + count, run->size - count};
    record.run = run->size == 0 ? run + 1 : run;
    record.bytes_left = record.bytes_left - count;
    copy_bytes(reinterpret_cast<char*>(record.slot) + at, from, count);
    at += count;
  }
}

/// Writes a record of any length, and leaves its last ticket in the call.
GPULOG_OUTLINE void write_long(RecordCall& record, const u64* step_counter) {
  assume_local(record);
  Call& call = record.call;
  GPULOG_UNROLL
  for (u32& word : record.slot) word = 0;
  set_step(record.slot, load(step_counter));
  find_site(call);
  record.slot[abi::kSiteWord] |= id_of(call.place);

  const u32 lanes = active_lanes();
  const u32 slots = abi::slots_for(record.bytes_left);
  u32 before = 0;
  u32 total = 0;
  GPULOG_NO_UNROLL
  for (u32 bit = 1; bit <= abi::slots_for(abi::kMaxEventBytes); bit *= 2) {
    const u32 holders = ballot(lanes, (slots & bit) != 0);
    before += rank_in(holders) * bit;
    total += count_of(holders) * bit;
  }
  call.lanes = lanes;
  call.total_slots = total;
  record.own_slots = slots;
  record.slots_before = before;
  bool fits = false;
  call.ticket = claim(call.control, lanes, total, fits);
  if (!fits) settle_claim(call);
  if (call.ticket == kNoTicket) return;
  call.ticket = call.ticket + record.slots_before;

  set_time_and_origin(record.slot, record.own_slots);
  record.continues = 0;
  GPULOG_NO_UNROLL
  while (true) {
    take_bytes(record, abi::kSlotBytes - (record.continues == 0 ? abi::kFirstSlotBytes : abi::kNextSlotBytes));
    store_event_slot(record, record.continues);
    if (record.bytes_left == 0) return;
    call.ticket = call.ticket + 1;
    record.continues = abi::kContinues;
  }
}

/// Uses up `runs`, which hold `bytes` in all.
GPULOG_INLINE u64 write_runs(const SiteRef& ref, const u64* step_counter, Run* runs, u32 bytes) {
  RecordCall record;
  ref.start(record.call);
  record.run = runs;
  record.bytes_left = bytes;
  write_long(record, step_counter);
  return record.call.ticket;
}

/// Returns the record's last ticket, or kNoTicket if it was dropped.
/// A `kRare` site goes the general way, which is slower but takes fewer registers.
template <bool kRare = false, class Values>
GPULOG_INLINE u64 write_record(const SiteRef& ref, const u64* step_counter, const Values& values) {
  using Payload = Packed<Values>;
  const Payload payload{values};
  if constexpr (!kRare && Payload::kStrings == 0 && Payload::kBytes <= abi::kFirstSlotBytes) {
    RecordCall record;
    ref.start(record.call);
    GPULOG_UNROLL
    for (u32 i = abi::kFirstValueWord; i < abi::kSlotWords; ++i)
      record.slot[i] = payload.words[i - abi::kFirstValueWord];
    if (!try_short(record, ref.control, step_counter, ref.key)) finish_short(record);
    return record.call.ticket;
  } else {
    Run runs[1 + Payload::kStrings] = {{reinterpret_cast<const char*>(payload.words), Payload::kBytes}};
    GPULOG_UNROLL
    for (u32 i = 1; i <= Payload::kStrings; ++i) runs[i] = payload.strings[i - 1];
    return write_runs(ref, step_counter, runs, payload.total_bytes);
  }
}

}  // namespace gpulog::detail
