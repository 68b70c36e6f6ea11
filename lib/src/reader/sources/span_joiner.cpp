#include "reader/sources/span_joiner.hpp"

#include "gpulog/abi/control.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kQuietFor = 1s;
constexpr std::size_t kMaxLaunches = 1 << 14;
constexpr std::size_t kOpenStretches = 4;
constexpr u64 kBlockBits = ~0ULL << 32;

}  // namespace

SpanJoiner::SpanJoiner(SegmentView segment, SiteBook& sites, Accounts& accounts, WriterClock& clock)
    : segment_{std::move(segment)},
      sites_{&sites},
      accounts_{&accounts},
      clock_{&clock},
      gap_ns_{load_shared(&segment_.header().progress.newest_span_ns)},
      newest_ns_{gap_ns_} {
  const u64 left_open = load_shared(&segment_.header().progress.open_spans);
  accounts.lose(Loss::kUntimed, std::min<u64>(left_open, kMaxLaunches * kOpenStretches));
  has_changed_ = left_open != 0;
}

void SpanJoiner::note_open_ones(Batch& batch) {
  if (!std::exchange(has_changed_, false)) return;
  batch.updates.push_back({&segment_.header().progress.open_spans, open_});
  batch.updates.push_back({&segment_.header().progress.newest_span_ns, newest_ns_});
}

bool SpanJoiner::Stretch::starts_replay(const Stretch& before, bool is_replayed) const {
  return shares_a_mark_with(before, kBlockBits) || (is_replayed && step != before.step);
}

void SpanJoiner::count_open(Launch& launch) {
  u64 open = launch.stretches.empty() ? 0 : 1;
  for (std::size_t i = 1; i < launch.stretches.size(); ++i)
    open += launch.stretches[i].starts_replay(launch.stretches[i - 1], launch.is_replayed || open > 1) ? 1U : 0U;
  open_ += open - std::exchange(launch.open, open);
  has_changed_ = true;
}

void SpanJoiner::Stretch::join(const Stretch& other) {
  const bool is_earlier = other.first_end_ns < first_end_ns;
  if (other.end_ns >= end_ns) step = other.step;
  start_ns = std::min(start_ns, other.start_ns);
  first_end_ns = std::min(first_end_ns, other.first_end_ns);
  end_ns = std::max(end_ns, other.end_ns);
  is_spoiled = is_spoiled || other.is_spoiled;
  follows_gap = follows_gap || other.follows_gap;
  std::ranges::transform(lowest_blocks, other.lowest_blocks, lowest_blocks.begin(), std::ranges::max);
  for (std::size_t i = 0; i < first_blocks.size(); ++i) {
    if (first_blocks[i] == 0 || (is_earlier && other.first_blocks[i] != 0)) first_blocks[i] = other.first_blocks[i];
  }
}

bool SpanJoiner::Stretch::shares_a_mark_with(const Stretch& other, u64 bits) const {
  for (std::size_t i = 0; i < first_blocks.size(); ++i) {
    for (const u64 own : {first_blocks[i] & bits, lowest_blocks[i] & bits}) {
      if (own != 0 && (own == (other.first_blocks[i] & bits) || own == (other.lowest_blocks[i] & bits))) return true;
    }
  }
  return false;
}

void SpanJoiner::add(Batch& batch, const Site& site, const abi::GroupHead& head, const abi::SpanPiece& piece,
                     Clock::time_point now) {
  const u64 end_ns = head.clock_ns;
  newest_ns_ = std::max(newest_ns_, end_ns);
  Stretch part{.first_end_ns = end_ns, .end_ns = end_ns, .step = head.step};
  const std::size_t stripe = (~piece.lowest_block >> 32) % abi::kSpanStripes;
  part.first_blocks.at(stripe) = part.lowest_blocks.at(stripe) = piece.lowest_block;
  part.is_spoiled = piece.strangers != 0;
  if (piece.first_entry != 0) {
    // The difference of two marks is that of their times, unless the first entry was another launch's.
    const u64 difference = piece.first_entry - abi::entry_mark(end_ns, piece.launch);
    part.is_spoiled = part.is_spoiled || difference % (1U << abi::kSpanTagBits) != 0;
    // An entry after the exit is that of a thread which came just as the piece was taken.
    if (!part.is_spoiled && static_cast<i64>(difference) >= 0)
      part.start_ns = end_ns - (difference >> abi::kSpanTagBits);
  }

  // After 2.1 s the low half makes the block seem younger than it is, which proves less but nothing false.
  const auto age_ns = static_cast<int>(static_cast<u32>(end_ns) - ~static_cast<u32>(piece.lowest_block));
  const u64 alive_ns =
      std::min(part.start_ns, end_ns - static_cast<u64>(piece.lowest_block != 0 ? std::max(age_ns, 0) : 0));
  part.is_spoiled = part.is_spoiled || alive_ns < gap_ns_;
  part.follows_gap = std::chrono::nanoseconds{alive_ns - gap_ns_} < kQuietFor;

  Launch& launch = find(batch, join(piece.launch, site.id));
  launch.site = &site;
  launch.heard = now;
  std::vector<Stretch>& stretches = launch.stretches;
  catch_up_on_gaps(launch);
  stretches.push_back(part);
  // Without an entry of its own, it is of the launch of the piece that took that.
  for (bool joins = piece.lowest_block == 0; stretches.size() > 1; joins = false) {
    Stretch& before = stretches[stretches.size() - 2];
    // A block that came alive in the very same nanosecond is the same one, however old it is.
    joins = joins || stretches.back().shares_a_mark_with(before, ~0ULL);
    if (!joins && alive_ns >= before.end_ns && piece.seen_ns >= before.first_end_ns) break;
    before.join(stretches.back());
    stretches.pop_back();
  }
  // A launch on another stream may see one tick between its blocks, but hardly one after each.
  if (const auto last = stretches.rbegin();
      stretches.size() >= 3 && last[0].step != last[1].step && last[1].step != last[2].step)
    launch.is_replayed = true;
  if (stretches.size() > kOpenStretches) settle_oldest(batch, launch);
  count_open(launch);
}

void SpanJoiner::settle_oldest(Batch& batch, Launch& launch) {
  const Stretch& oldest = launch.stretches.front();
  Stretch* next = launch.stretches.size() > 1 ? &launch.stretches[1] : nullptr;
  if (next == nullptr || next->starts_replay(oldest, launch.is_replayed)) {
    launch.is_replayed = true;
    report(batch, *launch.site, oldest);
  } else {
    next->join(oldest);
  }
  launch.stretches.erase(launch.stretches.begin());
}

void SpanJoiner::note_gap(u64 before_ns) {
  gap_ns_ = std::max(gap_ns_, before_ns);
  ++gaps_;
}

void SpanJoiner::catch_up_on_gaps(Launch& launch) const {
  if (std::exchange(launch.gaps, gaps_) != gaps_ && !launch.stretches.empty())
    launch.stretches.back().is_spoiled = true;
}

SpanJoiner::Launch& SpanJoiner::find(Batch& batch, u64 key) {
  if (const auto known = by_key_.find(key); known != by_key_.end()) {
    launches_.splice(launches_.end(), launches_, known->second);
    return launches_.back();
  }
  if (launches_.size() == kMaxLaunches) finish(batch, launches_.begin());
  return *(by_key_[key] = launches_.insert(launches_.end(), {.key = key}));
}

SpanJoiner::Launches::iterator SpanJoiner::finish(Batch& batch, Launches::iterator launch) {
  catch_up_on_gaps(*launch);
  while (!launch->stretches.empty()) settle_oldest(batch, *launch);
  count_open(*launch);
  by_key_.erase(launch->key);
  return launches_.erase(launch);
}

void SpanJoiner::report(Batch& batch, const Site& site, const Stretch& stretch) {
  // Block zero starts first. If it did so after a gap, then so did its launch.
  const bool may_lack_start = stretch.follows_gap && (stretch.lowest_blocks[0] & kBlockBits) != kBlockBits;
  if (stretch.is_spoiled || may_lack_start || stretch.start_ns > stretch.end_ns || site.cell == 0)
    return accounts_->lose(Loss::kUntimed, 1);
  const Site*& durations = durations_[site.id];
  if (durations == nullptr) durations = &sites_->numbers_site(batch, site.name, "Q", {Role::kDurationNs});
  batch.add_values({.site = durations, .time_ns = clock_->to_unix(stretch.end_ns), .step = stretch.step},
                   stretch.end_ns - stretch.start_ns);
}

bool SpanJoiner::has_threads_inside(const Site& site, u32 launch) const {
  const u32 cell = abi::kEventCells + site.cell;
  return cell < segment_.description().cells &&
         (load_shared(segment_.words(segment_.layout().totals) + cell) >> launch % abi::kSpanSlots & 1) != 0;
}

void SpanJoiner::settle(Batch& batch, Clock::time_point now, Urgency urgency) {
  for (auto launch = launches_.begin(); launch != launches_.end();) {
    if (urgency == Urgency::kQuietOnes && now - launch->heard < kQuietFor) return;
    if (!has_threads_inside(*launch->site, static_cast<u32>(launch->key))) {
      launch = finish(batch, launch);
    } else if (urgency == Urgency::kWritersGone) {
      launch->stretches.back().is_spoiled = true;
      launch = finish(batch, launch);
    } else {
      ++launch;
    }
  }
}

}  // namespace gpulog
