// The object behind GPULOG_SPAN. It uses no barrier and no shared memory, and on its way in a warp only reduces.
#pragma once

#include "gpulog/device/event_writer.hpp"
#include "gpulog/device/static_site.hpp"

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

}  // namespace gpulog::detail
