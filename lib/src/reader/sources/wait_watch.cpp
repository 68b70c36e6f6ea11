#include "reader/sources/wait_watch.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "gpulog/abi/scopes.hpp"
#include "reader/decode/message.hpp"

namespace gpulog {
namespace {

constexpr std::size_t kShownRanges = 6;
constexpr std::size_t kShownValues = 4;

using Block = std::array<u32, 3>;  ///< z, y and x, so that neighbours in x sort together.

/// The waiters at one site.
struct Group {
  std::set<u64> waiters;
  std::set<Block> blocks;
  std::vector<std::string> values;  ///< The first few that differ, and one more if there are others.
  double seconds = 0;
};

/// As in "0-131, 140" or "3/1".
std::string ranges_of(const std::set<Block>& blocks) {
  const bool flat = blocks.empty() || (blocks.rbegin()->at(0) | blocks.rbegin()->at(1)) == 0;
  std::vector<std::string> ranges;
  auto next = blocks.begin();
  while (next != blocks.end() && ranges.size() < kShownRanges) {
    const Block first = *next;
    Block last = *next++;
    while (next != blocks.end() && *next == Block{last[0], last[1], last[2] + 1}) last = *next++;
    ranges.push_back(first == last ? std::to_string(first[2]) : fmt::format("{}-{}", first[2], last[2]));
    if (!flat)
      ranges.back() +=
          blocks.rbegin()->at(0) == 0 ? fmt::format("/{}", first[1]) : fmt::format("/{}/{}", first[1], first[0]);
  }
  if (next != blocks.end()) ranges.push_back(fmt::format("and {} more", std::distance(next, blocks.end())));
  return fmt::format("{}", fmt::join(ranges, ", "));
}

std::string describe(const Site& site, const Group& group, bool on_gpu) {
  const MessageText message{site, Escaping::kTerminal};
  Buffer text;
  const char* plural = group.waiters.size() == 1 ? "" : "s";
  text.append(on_gpu ? fmt::format("{} warp{} in block{} {}", group.waiters.size(), plural,
                                   group.blocks.size() == 1 ? "" : "s", ranges_of(group.blocks))
                     : fmt::format("{} host thread{}", group.waiters.size(), plural));
  text.append(fmt::format(" at {} for {:.1f} s (", site.place(), group.seconds));
  for (std::size_t i = 0; i < group.values.size(); ++i) {
    text.append(i == 0 ? "" : " | ");
    i < kShownValues ? message.append(text, {site, group.values[i]}) : text.append("...");
  }
  text.append(')');
  return std::string{text.view()};
}

}  // namespace

void WaitWatch::look(Batch& batch, WriterClock& clock, Clock::time_point now, bool final) {
  const u64 count = std::min<u64>(load_shared(&segment_.header().status.open_waits), segment_.description().wait_slots);
  if ((count == 0 && !any_open_) || (now < next_look_ && !final)) return;
  next_look_ = now + std::chrono::milliseconds{250};
  any_open_ = count != 0;

  const bool on_gpu = segment_.description().on_gpu != 0;
  // Then the waits are only evidence of where it happened.
  const bool has_faulted = (load_shared(&segment_.header().status.flags) & abi::kFaulted) != 0;
  const i64 unix_ns = unix_time_ns();
  std::map<u32, Group> groups;
  std::set<Block> stalled_blocks;
  std::set<u64> stalled_waiters;
  double longest = 0;
  bool is_news = false;
  for (u64 i = 0; i < count; ++i) {
    abi::Wait wait{};
    copy_shared(&wait, segment_.words(segment_.layout().waits + i * sizeof wait), sizeof wait);
    const Site* site = sites_->find(batch, static_cast<u16>(wait.site));
    if (site == nullptr || site->kind != Kind::kWait) continue;
    Group& group = groups[static_cast<u16>(wait.site)];
    const std::chrono::duration<double> age = std::chrono::nanoseconds{unix_ns - clock.to_unix(wait.since_ns)};
    const Block block{wait.block_yz >> 16, wait.block_yz & 0xffff, wait.block_x};
    const std::string values{reinterpret_cast<const char*>(wait.values), site->value_bytes};
    const u64 waiter = on_gpu ? wait.place : wait.block_x;
    group.waiters.insert(waiter);
    group.blocks.insert(block);
    if (group.values.size() <= kShownValues && std::ranges::find(group.values, values) == group.values.end())
      group.values.push_back(values);
    longest = std::max(longest, group.seconds = std::max(group.seconds, age.count()));
    if (age < stall_after_ || has_faulted) continue;
    stalled_waiters.insert(waiter);
    is_news = is_news || !named_sites_.contains(static_cast<u16>(wait.site));
    if (on_gpu) stalled_blocks.insert(block);
  }

  const u64 stalled = stalled_waiters.size();
  std::vector<std::string> texts{""};  // As many as it takes to name every site.
  for (const auto& [id, group] : groups) {
    const std::string text = describe(*sites_->find(batch, id), group, on_gpu);
    if (!texts.back().empty() && texts.back().size() + 2 + text.size() > abi::kMaxEventBytes) texts.emplace_back();
    texts.back() += (texts.back().empty() ? "" : "; ") + text;
  }
  sites_->add_waiting(batch, stalled != 0, stalled, texts.size() == 1 ? texts[0] : texts[0] + "; " + texts[1]);
  if (stalled != 0) stalled_seconds_ = std::round(longest * 10) / 10;
  std::erase_if(named_sites_, [&](u32 id) { return stalled == 0 || !groups.contains(id); });
  if (is_news) {
    is_stalled_ = true;
    for (const auto& [id, group] : groups) named_sites_.insert(id);
    const Event event{"stalled", Level::kWarn, "stalled: {waits}", {"waits", "warps", "seconds", "blocks"}, true};
    for (const std::string& text : texts)
      sites_->add_event(batch, event, abi::kNoStep, {text, stalled, stalled_seconds_, ranges_of(stalled_blocks)});
  } else if (stalled == 0 && std::exchange(is_stalled_, false) && !has_faulted) {
    sites_->add_event(batch,
                      {"recovered", Level::kWarn, "recovered: the waits ended after about {seconds} s", {}, true},
                      abi::kNoStep, {stalled_seconds_});
  }
}

}  // namespace gpulog
