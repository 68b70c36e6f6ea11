#include "saved/line_parser.hpp"

#include <charconv>

#include "os/quantity.hpp"
#include "saved/times.hpp"
#include "sinks/lines/json_format.hpp"

namespace gpulog {
namespace {

constexpr std::string_view kBeforeSeq = R"(,"seq":)";
constexpr std::string_view kBeforeStep = R"(,"step":)";
constexpr std::size_t kTimeBytes = sizeof "2027-01-02T03:04:05.123456789" - 1;
constexpr std::string_view kAfterTime = R"(Z",)";
constexpr std::size_t kIdentityStart = kJsonLineStart.size() + kTimeBytes + kAfterTime.size();
constexpr std::size_t kMostKnown = 4096;

/// Takes a number from the front.
bool take_number(std::string_view& text, auto& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return error == std::errc{};
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

std::optional<i64> LineParser::time_in(std::string_view text) {
  if (std::memcmp(text.data(), hour_.data(), hour_.size()) != 0) {
    text.copy(hour_.data(), hour_.size());
    hour_ns_ = parse_time(std::string{hour_.data(), hour_.size()} + "00");
  }
  text.remove_prefix(hour_.size());
  const auto minutes = whole_number_in<u32>(text.substr(0, 2));
  const auto seconds = whole_number_in<u32>(text.substr(3, 2));
  const auto fraction_ns = whole_number_in<u32>(text.substr(6));
  if (!hour_ns_ || !minutes || !seconds || !fraction_ns || text[2] != ':' || text[5] != '.' || *minutes > 59 ||
      *seconds > 59)
    return std::nullopt;
  return *hour_ns_ + (i64{*minutes} * 60 + *seconds) * 1'000'000'000 + *fraction_ns;
}

const LineParser::Known* LineParser::identify(std::string_view json) {
  if (json.size() < kIdentityStart || !json.starts_with(kJsonLineStart)) return nullptr;
  json.remove_prefix(kIdentityStart - kAfterTime.size());
  if (!take_prefix(json, kAfterTime)) return nullptr;
  const auto fits = [json](const KnownByBytes::value_type* each) {
    return each != nullptr && json.starts_with(each->first);
  };
  if (last_known_ != nullptr && !fits(last_known_) && fits(last_known_->second.next)) {
    last_known_ = last_known_->second.next;
  } else if (!fits(last_known_)) {
    const std::size_t end = json.find(kBeforeSeq);
    if (end == std::string_view::npos) return nullptr;
    const std::string_view bytes = json.substr(0, end + kBeforeSeq.size());
    auto found = known_.find(bytes);
    if (found == known_.end()) {
      found = known_.try_emplace(std::string{bytes}).first;
      Known& known = found->second;
      known.text.reserve((ObjectReader::kGrowth + 1) * bytes.size());
      known.text.append('{' + std::string{json.substr(0, end)} + '}');
      Line other;
      std::vector<LineField> no_fields;
      const auto result = objects_.read(known.text.view(), {known.who, other, no_fields, known.text});
      // Only if it is an identity and nothing else, as gpulog writes it.
      const bool is_alone = other.source == LineSource{} && other.step == abi::kNoStep && other.place.dimensions == 0;
      if (result != ObjectReader::Result::kNoContent || !is_alone || known.who.ring.empty()) known.who.level.reset();
      known.passes = filter_.passes(known.who);
    }
    if (last_known_ != nullptr) last_known_->second.next = &*found;
    last_known_ = &*found;
  }
  return last_known_->second.who.level ? &last_known_->second : nullptr;
}

bool LineParser::skim(std::string_view& rest, Line& line) {
  line.time_ns = time_in(line.json.substr(kJsonLineStart.size(), kTimeBytes));
  return line.time_ns && take_number(rest, line.seq) &&
         (!take_prefix(rest, kBeforeStep) || take_number(rest, line.step)) &&
         (rest.starts_with(R"(,"kernel":)") || rest.starts_with(R"(,"at":)") || rest.starts_with(R"(,"event":)"));
}

bool LineParser::parse_whole(std::string_view json) {
  Line line{.json = json, .who = &identities_.emplace_back()};
  return finish(json, line, identities_.back());
}

bool LineParser::finish(std::string_view json, Line& line, Identity& who) {
  const std::size_t fields_before = fields_.size();
  const bool is_ours =
      objects_.read(json, {who, line, fields_, text_}) == ObjectReader::Result::kWithContent && line.who->level;
  line.fields = std::span{fields_}.subspan(fields_before);
  if (is_ours && (line.who != &who || (filter_.passes(who) && filter_.passes(line.time_ns, line.step))) &&
      filter_.passes(line, scratch_)) {
    result_.lines.push_back(line);
    field_ends_.push_back(fields_.size());
  } else {
    fields_.resize(fields_before);
  }
  return is_ours;
}

bool LineParser::parse_line(std::string_view json) {
  take_prefix(json, "\xef\xbb\xbf");
  while (json.ends_with('\r') || json.ends_with(' ') || json.ends_with('\t')) json.remove_suffix(1);
  if (json.empty()) return true;
  const Known* known = json.ends_with('}') ? identify(json) : nullptr;
  if (known == nullptr) return parse_whole(json);
  std::string_view rest = json.substr(kIdentityStart + last_known_->first.size());
  const auto is_missing = [rest](const std::string& needle) { return rest.find(needle) == std::string_view::npos; };
  if (!known->passes || std::ranges::any_of(needles_, is_missing)) return true;
  Line line{.json = json, .who = &known->who};
  if (!skim(rest, line)) return parse_whole(json);
  if (!filter_.passes(line.time_ns, line.step)) return true;
  const std::size_t start = text_.size();
  text_.append('{');
  text_.append(rest.substr(1));
  unused_.labels.clear();
  return finish(text_.view().substr(start), line, unused_);
}

/// As grep would, for the whole block at once. An escape could hide a needle, and a respacing one that spans a key.
bool LineParser::has_nothing_wanted(std::string_view block) {
  const auto is_missing = [block](const std::string& needle) {
    return needle.find('"') == std::string::npos && block.find(needle) == std::string_view::npos;
  };
  return std::ranges::any_of(needles_, is_missing) && block.find('\\') == std::string_view::npos &&
         identify(block.substr(0, block.find('\n'))) != nullptr;
}

const LineParser::Result& LineParser::parse(std::string_view block) {
  if (known_.size() > kMostKnown) {
    known_.clear();
    last_known_ = nullptr;
  }
  result_.lines.clear();
  result_.bad_numbers.clear();
  result_.line_count = 0;
  fields_.clear();
  field_ends_.clear();
  identities_.clear();
  text_.truncate(0);
  const std::size_t room = (ObjectReader::kGrowth + 1) * block.size();
  if (text_.capacity() < room) text_.reserve(room + room / 4);

  const bool only_counts = has_nothing_wanted(block);
  while (!block.empty()) {
    const std::string_view json = block.substr(0, block.find('\n'));
    block.remove_prefix(std::min(json.size() + 1, block.size()));
    ++result_.line_count;
    if (!only_counts && !parse_line(json)) result_.bad_numbers.push_back(result_.line_count);
  }
  // Last, since adding a field may move them all.
  for (std::size_t i = 0, begin = 0; i < field_ends_.size(); begin = field_ends_[i++])
    result_.lines[i].fields = std::span{fields_}.subspan(begin, field_ends_[i] - begin);
  return result_;
}

}  // namespace gpulog
