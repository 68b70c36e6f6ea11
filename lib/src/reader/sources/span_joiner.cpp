#include "reader/sources/span_joiner.hpp"

#include "gpulog/abi/control.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kQuietFor = 1s;
constexpr std::size_t kMaxLaunches = 1 << 14;
constexpr std::size_t kOpenStretches = 4;

}  // namespace

SpanJoiner::SpanJoiner(SegmentView segment, SiteBook& sites, Accounts& accounts)
    : segment_{std::move(segment)},
      sites_{&sites},
      accounts_{&accounts},
      inherited_{std::min<u64>(load_shared(&segment_.header().progress.open_spans), kMaxLaunches * kOpenStretches)},
      inherited_before_ns_{load_shared(&segment_.header().progress.newest_span_ns)} {
  has_changed_ = inherited_ != 0;
  accounts.lose(Loss::kUntimed, inherited_);
}

void SpanJoiner::note_open_ones(Batch& batch) {
  if (!std::exchange(has_changed_, false)) return;
  batch.updates.push_back({&segment_.header().progress.open_spans, stretches_});
  batch.updates.push_back({&segment_.header().progress.newest_span_ns, launches_.empty() ? 0 : newest_ns_});
}

void SpanJoiner::Stretch::join(const Stretch& other) {
  if (other.end_ns >= end_ns) step = other.step;
  start_ns = std::min(start_ns, other.start_ns);
  first_end_ns = std::min(first_end_ns, other.first_end_ns);
  end_ns = std::max(end_ns, other.end_ns);
  is_spoiled = is_spoiled || other.is_spoiled;
  is_inherited = is_inherited || other.is_inherited;
  std::ranges::transform(inverted_blocks, other.inverted_blocks, inverted_blocks.begin(), std::ranges::max);
}

bool SpanJoiner::Stretch::repeats_a_block_of(const Stretch& other) const {
  for (std::size_t i = 0; i < inverted_blocks.size(); ++i) {
    if (inverted_blocks[i] != 0 && inverted_blocks[i] == other.inverted_blocks[i]) return true;
  }
  return false;
}

void SpanJoiner::add(Batch& batch, const Site& site, const abi::GroupHead& head, const abi::SpanPiece& piece,
                     Clock::time_point now) {
  const u64 end_ns = head.clock_ns;
  newest_ns_ = std::max(newest_ns_, end_ns);
  has_changed_ = true;
  Stretch part{.first_end_ns = end_ns, .end_ns = end_ns, .step = head.step};
  const auto inverted_block = static_cast<u32>(piece.lowest_block >> 32);
  part.inverted_blocks.at(~inverted_block % abi::kSpanStripes) = inverted_block;
  if (piece.first_entry != 0) {
    // The difference of two marks is that of their times, unless the first entry was another launch's.
    const u64 difference = piece.first_entry - abi::entry_mark(end_ns, piece.launch);
    part.is_spoiled = piece.first_entry == abi::kCrossedLaunches || difference % (1U << abi::kSpanTagBits) != 0;
    // An entry after the exit is that of a thread which came just as the piece was taken.
    if (!part.is_spoiled && static_cast<i64>(difference) >= 0)
      part.start_ns = end_ns - (difference >> abi::kSpanTagBits);
  }

  // After 2.1 s the low half makes the block seem younger than it is, which proves less but nothing false.
  const auto age_ns = static_cast<int>(static_cast<u32>(end_ns) - ~static_cast<u32>(piece.lowest_block));
  const u64 alive_ns =
      std::min(part.start_ns, end_ns - static_cast<u64>(piece.lowest_block != 0 ? std::max(age_ns, 0) : 0));
  part.is_inherited = alive_ns < inherited_before_ns_;
  part.is_spoiled = part.is_spoiled || part.is_inherited || alive_ns < gap_ns_;

  Launch& launch = find(batch, join(piece.launch, site.id));
  launch.site = &site;
  launch.heard = now;
  std::vector<Stretch>& stretches = launch.stretches;
  stretches.push_back(part);
  // Without an entry of its own, it is of the launch of the piece that took that.
  for (bool joins = piece.lowest_block == 0; stretches.size() > 1; joins = false, --stretches_) {
    Stretch& before = stretches[stretches.size() - 2];
    if (!joins && alive_ns >= before.end_ns && piece.seen_ns >= before.first_end_ns) break;
    before.join(stretches.back());
    stretches.pop_back();
  }
  ++stretches_;
  if (stretches.size() > kOpenStretches) settle_oldest(batch, launch);
}

void SpanJoiner::settle_oldest(Batch& batch, Launch& launch) {
  const Stretch& oldest = launch.stretches.front();
  Stretch* next = launch.stretches.size() > 1 ? &launch.stretches[1] : nullptr;
  if (next == nullptr || next->repeats_a_block_of(oldest) || next->step != oldest.step) {
    report(batch, *launch.site, oldest);
  } else {
    next->join(oldest);
  }
  launch.stretches.erase(launch.stretches.begin());
  --stretches_;
}

void SpanJoiner::note_gap(u64 before_ns) {
  gap_ns_ = std::max(gap_ns_, before_ns);
  for (Launch& launch : launches_) launch.stretches.back().is_spoiled = true;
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
  while (!launch->stretches.empty()) settle_oldest(batch, *launch);
  has_changed_ = true;
  by_key_.erase(launch->key);
  return launches_.erase(launch);
}

void SpanJoiner::report(Batch& batch, const Site& site, const Stretch& stretch) {
  if (stretch.is_spoiled || stretch.start_ns > stretch.end_ns || site.cell == 0)
    return stretch.is_inherited && inherited_ != 0 ? void(--inherited_) : accounts_->lose(Loss::kUntimed, 1);
  const Site*& durations = durations_[site.id];
  if (durations == nullptr) durations = &sites_->numbers_site(batch, site.name, "Q", {Role::kDurationNs});
  batch.add_values({.site = durations, .step = stretch.step}, stretch.end_ns - stretch.start_ns);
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
