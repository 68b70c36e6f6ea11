// The objects behind GPULOG_SPAN and GPULOG_WAIT. They use no barrier and no shared memory, and on its way in a warp
// only stores and reduces.
#pragma once

#include "gpulog/device/event_writer.hpp"
#include "gpulog/device/region.hpp"

namespace gpulog::detail {

using DurationValues = Fields<Scalar<'Q', u64>>;

#ifdef __CUDA_ARCH__

inline constexpr abi::SiteKind kSpanKind = abi::SiteKind::kSpan;

/// Counts the calling lanes as inside for as long as it lives; see abi::SpanPiece. `Module` gives the handle, which
/// costs no register when it is asked for again.
template <class Declared, class Module>
class Span {
  using Piece = Fields<Scalar<'Q', u64>, Scalar<'Q', u64>, Scalar<'I', u32>>;

 public:
  GPULOG_INLINE Span() {
    const u32 alive_ns = earliest_short_clock_ns();
    const abi::Handle& handle = Module::handle();
    if ((handle.levels & abi::kSessionOpen) == 0) return;
    const u32 earlier = earlier_lanes();
    place_ = Lookup{StaticSite<Declared, Piece>::ref()}.resolve(handle, earlier);
    stamp_ = handle.stamp;
    const u32 block = block_number();
    const u32 launch = launch_id();
    stripe_ =
        (place_.cell() * abi::kSpanStripes + block % abi::kSpanStripes) * abi::kSpanSlots + launch % abi::kSpanSlots;
    const u32 lanes = active_lanes();
    if (!leads(lanes, earlier)) return;
    abi::SpanStripe& stripe = stripe_for(earlier);
    add(&stripe.inside, share_of(lanes, launch));
    raise_to(&stripe.first_entry, abi::entry_mark(clock_ns(), launch));
    raise_to(&stripe.lowest_block, abi::block_mark(block, alive_ns));
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  GPULOG_INLINE ~Span() {
    const abi::Handle& handle = Module::handle();
    if (stamp_ != handle.stamp) return;  // The session may have given way to another.
    const u32 earlier = earlier_lanes();
    const u32 lanes = active_lanes();
    if (!leads(lanes, earlier)) return;
    const u64 end_ns = clock_ns();
    const u32 launch = launch_id();
    abi::SpanStripe& stripe = stripe_for(earlier);
    const u64 inside = fetch_add(&stripe.inside, 0 - share_of(lanes, launch));
    const u32 strangers = static_cast<u32>(inside >> 32) - static_cast<u32>(inside) * launch;
    if (static_cast<u32>(inside) != count_of(lanes) && strangers == 0) return;

    const Quarter entered = load(reinterpret_cast<const Quarter*>(&stripe));
    if (strangers == 0) store_quarter(&stripe, 0, 0);
    const Piece piece = fields(entered.low, handle.newest_piece_ns, launch);
    raise_to(writable(handle, &handle.newest_piece_ns), end_ns);
    write_record<Writers::kLane>(handle, place_, piece, At{end_ns, entered.high, strangers}, earlier);
  }

 private:
  GPULOG_INLINE static u64 share_of(u32 lanes, u32 launch) { return join(count_of(lanes), count_of(lanes) * launch); }
  [[nodiscard]] GPULOG_INLINE abi::SpanStripe& stripe_for(u32 earlier) const {
    return (&per_lane(Module::handle().control, earlier)->spans[0][0][0])[stripe_];
  }

  u32 stamp_ = ~0U;  ///< That of no ring.
  Place place_{0};
  u32 stripe_ = 0;
};

#else

inline constexpr abi::SiteKind kSpanKind = abi::SiteKind::kDuration;

/// Times the calling thread.
template <class Declared, class Module>
class Span {
 public:
  GPULOG_INLINE Span() : start_ns_{(Module::handle().levels & abi::kSessionOpen) != 0 ? clock_ns() : 0} {}
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;

  GPULOG_INLINE ~Span() {
    const abi::Handle& handle = Module::handle();
    if (start_ns_ == 0 || (handle.levels & abi::kSessionOpen) == 0) return;
    const u64 end_ns = clock_ns();
    write_record<Writers::kLane>(handle, StaticSite<Declared, DurationValues>::ref(), fields(end_ns - start_ns_),
                                 At{end_ns, block_x()});
  }

 private:
  u64 start_ns_;
};

#endif

/// What a wait further out, in a recursion or of a site that shares the table, has in a host thread's place.
class OuterWait {
 public:
  GPULOG_INLINE void save(abi::WaitTable::Place& place, abi::WaitTable::FurtherValues& further) {
    at_[0] = reinterpret_cast<Quarter*>(&place.block_x);
    at_[1] = reinterpret_cast<Quarter*>(&place.values[1]);
    at_[2] = reinterpret_cast<Quarter*>(&further);
    for (u32 i = 0; i < kQuarters; ++i) saved_[i] = load(at_[i]);
  }
  GPULOG_INLINE void restore() const {
    for (u32 i = 0; i < kQuarters; ++i) store_quarter(at_[i], saved_[i].low, saved_[i].high);
  }

 private:
  static constexpr u32 kQuarters = 3;
  Quarter* at_[kQuarters] = {};
  Quarter saved_[kQuarters] = {};
};

/// Keeps the calling lanes in their site's table for as long as it lives. It is a region too.
template <class Site, class Module>
class Wait {
 public:
  template <class Values>
  GPULOG_INLINE explicit Wait(const Values& values) : beginning_{Module::handle(), values} {
    static_assert(Layout<Values>::kRuns == 0 && Layout<Values>::kBytes <= abi::kMaxWaitBytes,
                  "gpulog: a wait holds up to 32 bytes of values, and no strings");
    SteadySite site = Site::steady(Module::handle());
    if (!kOnGpu && !site.is_open()) return;
    is_open_ = (levels_in(site.handle) & abi::kSessionOpen) != 0;
    // Twice, so that nothing on the usual path depends on the branch, and its addresses can be worked out before a
    // loop.
    enter(site, values, site.is_open() & site.is_known());
    if (site.renew()) enter(site, values, true);
    site_ = site.id();
  }
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;

  /// Lanes may leave at different times, so each takes away only itself.
  GPULOG_INLINE ~Wait() {
    // A coroutine's wait can end before one that began within it, and must not come back.
    if (!kOnGpu && before_ != 0 && replace_if(true, lane_, before_) == 0) before_ = 0;
    if (!kOnGpu && before_ != 0) outer_.restore();
    replace_if(is_open_, lane_, before_);
    beginning_.end<Module>([this]([[maybe_unused]] const abi::Handle& handle) {
      if constexpr (kOnGpu)
        return site_;
      else
        return Site::steady(handle).found_id();
    });
  }

 private:
  template <class Values>
  GPULOG_INLINE void enter(const SteadySite& site, const Values& values, bool wanted) {
    const u32 now = fast_clock();
    using Note = Packed<decltype(concatenate(fields(u64{}, u32{}), values)), 0>;
    const Note note{concatenate(fields(site.seat.block, site.id() | now << 16), values)};
    // Not by an index. ptxas then gave both stores one register for their addresses, and the second had to wait for the
    // first to read it, which cost a matrix product 7%.
    auto& place = *reinterpret_cast<abi::WaitTable::Place*>(reinterpret_cast<char*>(&table_of(site)) +
                                                            u32{sizeof(abi::WaitTable::Place)} * site.seat.warp_place);
    if (!kOnGpu && wanted) outer_.save(place, table_of(site).further[site.seat.warp_place]);
    // Every lane stores the same words but for its values, and those of one of them stay.
    store_if(wanted, &place.block_x, quarter_of(note.words));
    if constexpr (Note::kBytes > 16) store_if(wanted, &place.values[1], quarter_of(note.words + 4));
    if constexpr (Note::kBytes > 32)
      store_if(wanted, &table_of(site).further[site.seat.warp_place], quarter_of(note.words + 8));
    lane_ = &place.lanes[site.seat.lane];
    before_ = replace_if(wanted, lane_, now >> 16 | 0x80);
  }

  GPULOG_INLINE static abi::WaitTable& table_of(const SteadySite& site) {
    // As a number, since the pointer is null while no session is open.
    constexpr u64 kFirst = sizeof(abi::EventControl) - sizeof(abi::EventControl::waits);
    const u64 table =
        bit_cast<u64>(site.handle.control) + kFirst + site.cell() % abi::kWaitTables * sizeof(abi::WaitTable);
    return *reinterpret_cast<abi::WaitTable*>(table);  // NOLINT(performance-no-int-to-ptr)
  }

  Beginning beginning_;
  u32 site_ = 0;
  u8* lane_ = nullptr;
  u32 before_ = 0;
  bool is_open_ = false;
  OuterWait outer_;
};

}  // namespace gpulog::detail
