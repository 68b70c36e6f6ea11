#include "sinks/trace/region_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "os/in_parallel.hpp"
#include "sinks/series/kernel_report.hpp"

namespace gpulog {
namespace {

using abi::MarkKind;

constexpr std::size_t kShownRoles = 8;
constexpr std::size_t kShownRegions = 20;

struct Times {
  std::vector<u64> durations_ns;
  u64 total_ns = 0;
  u64 within_ns = 0;  ///< As much of that as lies in the role's time, with a recursion counted once.
  std::vector<std::pair<u64, u64>> outermost;  ///< The starts and shares of that, in the present stay.
};

/// Warps with the same regions.
struct Role {
  std::map<std::string_view, Times> regions;
  std::set<const Track*> tracks;
  u64 time_ns = 0;

  void join(Role other) {
    for (auto& [name, times] : other.regions) {
      Times& own = regions[name];
      own.durations_ns.insert(own.durations_ns.end(), times.durations_ns.begin(), times.durations_ns.end());
      own.total_ns += times.total_ns;
      own.within_ns += times.within_ns;
    }
    tracks.merge(other.tracks);
    time_ns += other.time_ns;
  }
};

struct RoleKey {
  u64 session;
  bool on_gpu;
  bool is_partial;  ///< Some of its marks may be missing, and with them some of its regions.
  std::vector<std::string_view> names;

  auto operator<=>(const RoleKey&) const = default;
};
using Roles = std::map<RoleKey, Role>;

/// Adds the marks of one warp in one block. After a gap its time begins with the end of the first, since that may have
/// held marks that are gone.
void add_stay(Roles& roles, const Track& track, std::span<const Track::Entry> marks, bool follows_gap,
              bool precedes_gap) {
  RoleKey key{track.key.session, track.key.group != Track::kHostThreads, follows_gap || precedes_gap, {}};
  u64 start_ns = follows_gap ? marks.front().slice->end_ns() : ~0ULL;
  for (const Track::Entry& entry : marks) {
    if (!follows_gap) start_ns = std::min(start_ns, entry.slice->mark.start_ns);
    if (std::ranges::find(key.names, entry.name()) == key.names.end()) key.names.emplace_back(entry.name());
  }
  std::ranges::sort(key.names);
  Role& role = roles[std::move(key)];
  role.tracks.insert(&track);
  const auto after_start = [start_ns](u64 time_ns) { return std::max(time_ns, start_ns); };
  role.time_ns += after_start(marks.back().slice->end_ns()) - start_ns;
  for (const Track::Entry& entry : marks) {
    const abi::Mark& mark = entry.slice->mark;
    Times& times = role.regions[entry.name()];
    times.durations_ns.push_back(mark.duration_ns);
    times.total_ns += mark.duration_ns;
    for (; !times.outermost.empty() && times.outermost.back().first >= mark.start_ns; times.outermost.pop_back())
      times.within_ns -= times.outermost.back().second;
    times.within_ns +=
        times.outermost.emplace_back(mark.start_ns, after_start(entry.slice->end_ns()) - after_start(mark.start_ns))
            .second;
  }
  for (auto& [name, times] : role.regions) times.outermost = {};
}

/// Where each stay begins, and the last ends. Another `replay` begins one, unless a later mark reaches back before it.
std::vector<std::size_t> bounds_of_stays(const std::vector<Track::Entry>& entries) {
  const auto stay_of = [](const abi::Mark& of) { return std::tie(of.kind, of.block_x, of.block_yz, of.launch); };
  std::vector<std::size_t> bounds{entries.size()};
  u64 start_ns = ~0ULL;
  for (std::size_t i = entries.size(); i-- != 0;) {
    const abi::Mark& mark = entries[i].slice->mark;
    start_ns = std::min(start_ns, mark.start_ns);
    const Slice* before = i == 0 ? nullptr : entries[i - 1].slice;
    if (before == nullptr || stay_of(before->mark) != stay_of(mark) ||
        (before->mark.replay != mark.replay && before->end_ns() <= start_ns)) {
      bounds.push_back(i);
      start_ns = ~0ULL;
    }
  }
  std::ranges::reverse(bounds);
  return bounds;
}

Roles roles_on(const Track& track, bool lacks_start) {
  Roles roles;
  if (track.key.kind != SliceKind::kMark) return roles;
  const std::span entries{track.entries};
  const auto is_cut = [&entries](std::size_t at) {
    return at != entries.size() && !entries[at].slice->is(MarkKind::kRegion);
  };
  const std::vector<std::size_t> bounds = bounds_of_stays(track.entries);
  for (std::size_t i = 1; i < bounds.size(); ++i) {
    const std::size_t first = bounds[i - 1];
    const bool follows_gap = first == 0 ? lacks_start : entries[first - 1].slice->is(MarkKind::kGap);
    if (!is_cut(first))
      add_stay(roles, track, entries.subspan(first, bounds[i] - first), follows_gap, is_cut(bounds[i]));
  }
  return roles;
}

/// Each partial role joins the one with the fewest regions that has all of its own: a whole one if there is any.
void place_partial_roles(Roles& roles) {
  for (auto partial = roles.begin(); partial != roles.end();) {
    const RoleKey& own = partial->first;
    auto best = roles.end();
    for (auto other = roles.begin(); own.is_partial && other != roles.end(); ++other) {
      const RoleKey& key = other->first;
      if (other == partial || key.session != own.session || key.on_gpu != own.on_gpu ||
          !std::ranges::includes(key.names, own.names))
        continue;
      if (best == roles.end() ||
          std::pair{key.is_partial, key.names.size()} < std::pair{best->first.is_partial, best->first.names.size()})
        best = other;
    }
    if (best != roles.end()) best->second.join(std::move(partial->second));
    partial = best != roles.end() ? roles.erase(partial) : std::next(partial);
  }
}

std::string rows_of(Role& role, bool on_gpu) {
  constexpr std::string_view kRow = "  {:>10} {:>11} {:>11} {:>11} {:>6}  {}\n";
  const auto text_of = [](double nanoseconds) { return duration_text(nanoseconds / 1e9); };
  const std::size_t count = role.tracks.size();
  std::string text =
      fmt::format(kRow, "count", "total", "mean", "p99", "share",
                  fmt::format("region, in {} {}{}", count, on_gpu ? "warp" : "host thread", count == 1 ? "" : "s"));
  std::vector<std::pair<const std::string_view, Times>*> rows;
  rows.reserve(role.regions.size());
  for (auto& region : role.regions) rows.push_back(&region);
  std::ranges::stable_sort(rows, std::greater{}, [](const auto* row) { return row->second.total_ns; });
  for (auto* row : std::span{rows}.first(std::min(rows.size(), kShownRegions))) {
    std::vector<u64>& all = row->second.durations_ns;
    const auto p99 = all.begin() + (std::ssize(all) * 99 + 99) / 100 - 1;
    std::ranges::nth_element(all, p99);
    const auto total = static_cast<double>(row->second.total_ns);
    const double share = static_cast<double>(row->second.within_ns) / static_cast<double>(role.time_ns);
    text += fmt::format(kRow, all.size(), text_of(total), text_of(total / static_cast<double>(all.size())),
                        text_of(static_cast<double>(*p99)),
                        role.time_ns == 0 ? "" : fmt::format("{:.1f}%", 100 * share), row->first);
  }
  return rows.size() <= kShownRegions ? text
                                      : text + fmt::format("  and {} more regions\n", rows.size() - kShownRegions);
}

std::string open_waits_of(const Trace& trace, const std::vector<Track>& tracks) {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<u64>> by_job_and_name;
  for (const Track& track : tracks) {
    for (const Track::Entry& entry : track.entries) {
      if (entry.slice->is(MarkKind::kOpenWait))
        by_job_and_name[{trace.job(track.key.session).title, entry.name()}].push_back(entry.slice->mark.duration_ns);
    }
  }
  std::string text;
  for (const auto& [key, durations_ns] : by_job_and_name) {
    text += fmt::format("gpulog: {} still had {} open wait{}, for up to {}: {}\n", key.first, durations_ns.size(),
                        durations_ns.size() == 1 ? "" : "s",
                        duration_text(static_cast<double>(std::ranges::max(durations_ns)) / 1e9), key.second);
  }
  return text;
}

}  // namespace

std::string region_table(const Trace& trace, const std::vector<Track>& tracks) {
  std::vector<Roles> of_tracks(tracks.size());
  in_parallel(tracks.size(), [&](std::size_t i) { of_tracks[i] = roles_on(tracks[i], trace.evicted() != 0); });
  Roles roles;
  for (Roles& some : of_tracks) {
    for (auto& [key, role] : some) roles[key].join(std::move(role));
  }
  place_partial_roles(roles);

  std::map<std::pair<std::string, std::string>, std::vector<Roles::value_type*>> jobs;
  for (auto& role : roles)
    jobs[{trace.job(role.first.session).title, trace.job(role.first.session).gpu}].push_back(&role);
  std::string table;
  for (auto& [job, its_roles] : jobs) {
    table += fmt::format("gpulog: regions of {}{}{}\n", job.first, job.second.empty() ? "" : " GPU ", job.second);
    std::ranges::stable_sort(its_roles, std::greater{}, [](const auto* role) { return role->second.time_ns; });
    for (auto* role : std::span{its_roles}.first(std::min(its_roles.size(), kShownRoles)))
      table += rows_of(role->second, role->first.on_gpu);
    if (its_roles.size() > kShownRoles)
      table += fmt::format("  and {} more groups, with less time\n", its_roles.size() - kShownRoles);
  }
  return table + open_waits_of(trace, tracks);
}

}  // namespace gpulog
