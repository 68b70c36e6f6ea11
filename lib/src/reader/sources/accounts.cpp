#include "reader/sources/accounts.hpp"

#include <fmt/format.h>

#include <bit>

#include "gpulog/abi/control.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr std::array<std::pair<abi::Total, Loss>, 6> kLossTotals{{{abi::kUntimed, Loss::kUntimed},
                                                                  {abi::kReplaced, Loss::kReplaced},
                                                                  {abi::kTruncated, Loss::kTruncated},
                                                                  {abi::kBadId, Loss::kBadId},
                                                                  {abi::kWrongSide, Loss::kWrongSide},
                                                                  {abi::kUncounted, Loss::kCatalogFull}}};

}  // namespace

Accounts::Accounts(SegmentView segment, SiteBook& sites)
    : segment_{std::move(segment)}, sites_{&sites}, totals_{segment_.words(segment_.layout().totals)} {}

void Accounts::lose(Loss loss, u64 count) {
  if (count == 0) return;
  pending_.at(static_cast<std::size_t>(loss)) += count;
  has_news_ = true;
}

u64& Accounts::accounted(u32 cell) {
  const auto [known, is_new] = accounted_.try_emplace(cell);
  if (is_new) known->second = load_shared(segment_.words(segment_.layout().accounted) + cell);
  return known->second;
}

u64 Accounts::take_gain(Batch& batch, u32 cell, u64 total) {
  if (total <= accounted(cell)) return 0;
  batch.updates.push_back({segment_.words(segment_.layout().accounted) + cell, total});
  return total - std::exchange(accounted(cell), total);
}

void Accounts::note_dropped(Batch& batch, u64 total, Clock::time_point now) {
  report_loss(batch, Loss::kRingFull, take_gain(batch, abi::kDropped, total), now, false);
}

void Accounts::note_gap(Batch& batch, u32 low_total, Clock::time_point now) {
  const auto gain = static_cast<int>(low_total - static_cast<u32>(accounted(abi::kDropped)));
  if (gain > 0) note_dropped(batch, accounted(abi::kDropped) + static_cast<u64>(gain), now);
}

void Accounts::note_diversion(Batch& batch) {
  abi::Header& header = segment_.header();
  const auto gain = [&batch](const u64& total, u64& reported) {
    const u64 now = load_shared(&total);
    const u64 before = load_shared(&reported);
    if (now > before) batch.updates.push_back({&reported, now});
    return now - std::min(before, now);
  };
  lose(Loss::kUnkept, gain(header.diversion.unkept, header.progress.unkept_reported));
  const u64 count = gain(header.diversion.kept, header.progress.diverted_reported);
  if (count == 0) return;
  std::array<char, sizeof header.diversion.place + 1> place{};
  copy_shared(place.data(), reinterpret_cast<const u64*>(header.diversion.place), sizeof header.diversion.place);
  const Event event{"diverted", Level::kWarn, "{count} records went to {place}, because no daemon was reading them"};
  sites_->add_event(batch, event, abi::kNoStep, {count, std::string_view{place.data()}});
  sites_->add_gain(batch, Role::kDiverted, count);
}

void Accounts::find_totalled_sites(Batch& batch) {
  if (segment_.description().kind != abi::kEventSource) return;
  if (segment_.description().cells == abi::kSegmentCells)
    lose(Loss::kCatalogFull, take_gain(batch, abi::kCheckCells + abi::kSiteWithoutRoom));
  sites_->for_each_new_entry([&](u32 id, Site site) {
    if (site.kind == Kind::kFailedCheck) {
      site.cell = abi::kCheckCells + id;
      site.set_numbers("Q", {Role::kFailures});
    }
    if (site.cell == 0 || site.kind == Kind::kSpan) return;
    if (site.cell < abi::kFixedTotals || site.cell + site.values.size() > segment_.description().cells)
      throw BadSegment{"a site's totals lie outside the segment"};
    totalled_.push_back({&sites_->add(batch, std::move(site)), {}});
  });
}

void Accounts::read_histogram(Batch& batch, const Site& site) {
  std::array<u64, abi::kHistogramCells> gains{};
  bool gained = false;
  for (u32 i = 0; i < abi::kSumCell; ++i) gained = (gains.at(i) = take_gain(batch, site.cell + i)) != 0 || gained;
  const u32 sum_cell = site.cell + abi::kSumCell;
  const u64 sum = load_shared(totals_ + sum_cell);
  if (!gained && sum == accounted(sum_cell)) return;
  gains[abi::kSumCell] =
      std::bit_cast<u64>(std::bit_cast<double>(sum) - std::bit_cast<double>(std::exchange(accounted(sum_cell), sum)));
  batch.updates.push_back({segment_.words(segment_.layout().accounted) + sum_cell, sum});
  batch.add({.site = &site}, gains.data(), sizeof gains);
}

void Accounts::read_totals(Batch& batch, Clock::time_point now, bool caught_up, bool always) {
  const u64 version = load_shared(&segment_.header().status.totals_version);
  if (caught_up) note_dropped(batch, load_shared(totals_ + abi::kDropped), now);
  if (caught_up && take_gain(batch, abi::kFaults) != 0) {
    const Event fault{
        "gpu_fault",
        Level::kError,
        "a kernel has faulted, and the CUDA context with it; counters, drops and suppressed checks are lower bounds",
        {},
        true};
    sites_->add_event(batch, fault, abi::kNoStep);
  }
  if (std::exchange(totals_version_, version) == version && !always) return;

  for (const auto& [cell, loss] : kLossTotals) lose(loss, take_gain(batch, cell));
  sites_->add_gain(batch, Role::kWaitedNs, take_gain(batch, abi::kWaitedNs));
  find_totalled_sites(batch);
  for (auto& [site, suppressed] : totalled_) {
    const Role role = site->fields.front().role;
    if (role == Role::kObserved) {
      read_histogram(batch, *site);
      continue;
    }
    const u64 gain = take_gain(batch, site->cell);
    if (gain == 0) continue;
    batch.add_values({.site = site}, gain);
    if (role == Role::kFailures) {
      suppressed.unreported += gain;
      has_news_ = true;
    }
  }
}

void Accounts::report_loss(Batch& batch, Loss loss, u64 count, Clock::time_point now, bool closing) {
  const LossReason& reason = reason_of(loss);
  Summary& summary = summaries_.at(static_cast<std::size_t>(loss));
  sites_->add_gain(batch, reason.role, count, reason.name);
  summary.unreported += count;
  if (summary.unreported == 0) return;
  if (!reason.every_time && !closing && !summary.due(now)) {
    next_summary_ = std::min(next_summary_, now + 1s);
    return;
  }
  const bool warn = reason.every_time || !summary.last_line || loss == Loss::kOverrun || loss == Loss::kUnwritten ||
                    loss == Loss::kUnkept;
  const Event event{reason.event, warn ? Level::kWarn : Level::kInfo,
                    warn ? fmt::format("{{count}} {} ({{reason}}): {}", reason.what, reason.cure)
                         : fmt::format("{{count}} more {} ({{reason}})", reason.what)};
  sites_->add_event(batch, event, abi::kNoStep, {std::exchange(summary.unreported, 0), reason.name});
  summary.last_line = now;
}

void Accounts::report(Batch& batch, Clock::time_point now, bool closing) {
  if (!closing && now < next_summary_ && !has_news_) return;
  has_news_ = false;
  next_summary_ = Clock::time_point::max();
  for (std::size_t i = 0; i < pending_.size(); ++i)
    report_loss(batch, static_cast<Loss>(i), std::exchange(pending_.at(i), 0), now, closing);
  for (auto& [site, suppressed] : totalled_) {
    if (suppressed.unreported == 0) continue;
    if (!closing && !suppressed.due(now)) {
      next_summary_ = now + 1s;
      continue;
    }
    sites_->add_event(batch, {"suppressed", Level::kError, "{count} more failures at {at} of the check {condition}"},
                      abi::kNoStep, {std::exchange(suppressed.unreported, 0), site->place(), site->name});
    suppressed.last_line = now;
  }
}

}  // namespace gpulog
