#include "saved/line_filter.hpp"

#include <fmt/format.h>

#include "config/glob.hpp"
#include "os/quantity.hpp"

namespace gpulog {
namespace {

/// The longest part of `text` that JSON writes as it is, and that has none of `others`.
std::string longest_plain_part(std::string_view text, std::string_view others) {
  std::string longest;
  std::string part;
  for (const char c : text) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && others.find(c) == std::string_view::npos;
    is_plain ? part.push_back(c) : part.clear();
    if (part.size() > longest.size()) longest = part;
  }
  return longest;
}

bool fits(const std::string& pattern, std::string_view value) {
  return pattern.empty() || pattern == value || (!value.empty() && fits_glob(pattern, std::string{value}));
}

}  // namespace

bool LineFilter::passes(const Identity& who) const {
  return who.level >= level && fits(app, who.app) && fits(run, who.run) && (rank.empty() || rank == who.rank) &&
         (pid.empty() || pid == who.pid);
}

bool LineFilter::passes(const Line& line, Buffer& scratch) const {
  if (!fits(kernel, line.source.kernel.empty() ? line.source.function : line.source.kernel)) return false;
  if (!fits(record, line.source.record.empty() ? line.source.event : line.source.record)) return false;
  if (block && (line.place.dimensions == 0 || line.place.block != *block)) return false;
  if (text.empty()) return true;
  scratch.truncate(0);
  if (!line.message) line.append_body(scratch);
  return line.message.value_or(scratch.view()).find(text) != std::string_view::npos;
}

std::vector<std::string> LineFilter::needles() const {
  const auto of_pattern = [](std::string_view pattern) {
    return longest_plain_part(pattern.substr(0, pattern.find('[')), "*?");
  };
  // A step record's text has `=` and spaces where its JSON has none.
  std::vector<std::string> all{longest_plain_part(text, "= "), of_pattern(kernel), of_pattern(record),
                               block ? fmt::format(R"(block":[{})", block->front()) : ""};
  std::erase(all, "");
  return all;
}

std::optional<std::pair<u64, u64>> parse_steps(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::string_view from = text.substr(0, dash);
  const std::string_view to = text.substr(dash + 1);
  const auto first = from.empty() && !to.empty() ? 0 : whole_number_in<u64>(from);
  const auto last = to.empty() ? abi::kNoStep : whole_number_in<u64>(to);
  return first && last && first <= last ? std::optional{std::pair{*first, *last}} : std::nullopt;
}

std::optional<std::array<u32, 3>> parse_block(std::string_view text) {
  std::array<u32, 3> block{};
  for (u32& coordinate : block) {
    const std::size_t slash = text.find('/');
    const auto number = whole_number_in<u32>(text.substr(0, slash));
    if (!number) break;
    coordinate = *number;
    if (slash == std::string_view::npos) return block;
    text.remove_prefix(slash + 1);
  }
  return std::nullopt;
}

}  // namespace gpulog
