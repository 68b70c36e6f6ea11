#include "digest/troubles.hpp"

#include <fmt/format.h>

#include <cmath>

#include "os/quantity.hpp"
#include "sinks/series/summary.hpp"

namespace gpulog {
namespace {

using Topic = Finding::Kind;

constexpr std::string_view kWatcherPlace = "watch:0";
constexpr std::size_t kMostBadFields = 1024;

std::string printable(std::string_view text) {
  constexpr std::size_t kLongest = 1000;
  return shortened(escaped(text.substr(0, 2 * kLongest), Escaping::kTerminal), kLongest);
}

std::string place_of(const Line& line) {
  Buffer text;
  line.source.append_to(text);
  append_coordinates(text, line.place);
  return shortened(std::string{text.view()}, 300);
}

u64 count_in(const Line& line) { return whole_number_in<u64>(line.field("count").text).value_or(0); }

}  // namespace

std::string number_text(double value) {
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : value > 0 ? "Inf" : "-Inf";
  return value == std::trunc(value) && std::abs(value) < 1e15 ? fmt::format("{:.0f}", value)
                                                              : fmt::format("{:.6g}", value);
}

std::string Finding::sentence(bool is_brief) const {
  return (when.step == abi::kNoStep ? "" : fmt::format("step {}: ", when.step)) + (is_brief ? brief : text);
}

Troubles::Note* Troubles::check_at(std::string_view place, Moment when) {
  const std::string key = printable(place);
  if (checks_.size() == kMostChecks && !checks_.contains(key)) return nullptr;
  return &checks_.try_emplace(key, Note{when}).first->second;
}

void Troubles::note(const Line& line, u64 step) {
  if (!line.message || !concerns(line.level(), !line.source.event.empty())) return;
  if (!line.source.event.empty())
    return note_event(line, {line.step == abi::kNoStep ? step : line.step, line.time_ns.value_or(0)});
  const Moment when{line.step, line.time_ns.value_or(0)};
  if (line.source.at == kWatcherPlace) {
    constexpr std::string_view kBeforeText = "check failed: no NaN: ";
    const std::string_view text = line.message->substr(line.message->starts_with(kBeforeText) ? kBeforeText.size() : 0);
    if (!blame_ || when < blame_->when) blame_ = {when, printable(text)};
  } else if (line.check.empty()) {
    if (!error_ || when < error_->when)
      error_ = {when, fmt::format("{}: {}", place_of(line), printable(*line.message))};
  } else if (Note* check = check_at(line.source.at, when)) {
    if (check->text.empty() || when < check->when)
      *check = {when, fmt::format("{}: {}", place_of(line), printable(*line.message)), check->count};
    ++check->count;
  } else {
    ++other_failures_;
  }
}

void Troubles::note_end(const Line& line, Moment when) {
  const std::string_view event = line.source.event;
  std::string text = printable(*line.message);
  if (event == "producer_died") {
    const std::string_view waits = line.field("open_waits").text;
    text = "it died, without closing its session";
    if (!waits.empty() && waits != "none") text += "; open waits: " + printable(waits);
    state_ = "died";
  }
  if (event == "producer_failed") {
    const std::string status = printable(line.field("status").text);
    text = status == "130" ? "it was interrupted (exit status 130)" : "it ended with exit status " + status;
  }
  if (event == "producer_failed" && state_ != "gpu_fault") state_ = "failed";
  if (event == "gpu_fault" && state_ != "died") state_ = "gpu_fault";
  ends_.try_emplace(std::string{event}, Note{when, text});
}

void Troubles::note_event(const Line& line, Moment when) {
  const std::string_view event = line.source.event;
  const auto* const reason = std::ranges::find(kLossReasons, line.field("reason").text, &LossReason::name);
  if (event == "producer_died" || event == "producer_failed" || event == "gpu_fault" || event == "producer_stopped") {
    note_end(line, when);
  } else if (event == "suppressed" && line.field("at").text != kWatcherPlace) {
    Note* check = check_at(line.field("at").text, when);
    (check != nullptr ? check->count : other_failures_) += count_in(line);
  } else if (event == "stalled") {
    // One stall can take several lines.
    const bool is_new = stalled_rings_.empty();
    if (stalled_rings_.size() < kMostChecks) stalled_rings_.emplace(line.who->ring.substr(0, 10));
    if (is_new) stall_ = {when, printable(*line.message), stall_ ? stall_->count + 1 : 1};
    if (state_ == "logged") state_ = "stalled";
    recovery_.clear();
  } else if (event == "recovered") {
    stalled_rings_.erase(std::string{line.who->ring.substr(0, 10)});
    if (stalled_rings_.empty()) recovery_ = printable(*line.message);
    if (stalled_rings_.empty() && state_ == "stalled") state_ = "logged";
  } else if (event == "diverted") {
    if (!diversion_) diversion_ = {when, printable(*line.message)};
  } else if (reason != kLossReasons.end() && reason->event == event && reason->role != Role::kNone) {
    losses_.try_emplace(reason, Note{when}).first->second.count += count_in(line);
  }
}

void Troubles::note_non_finite(const std::string& field, std::optional<double> value, Moment when) {
  if (bad_fields_.size() < kMostBadFields) bad_fields_.insert(std::hash<std::string>{}(field));
  if (first_bad_ && !(when < first_bad_->when)) return;
  first_bad_ = {when, fmt::format("first {} in {}", value ? number_text(*value) : "NaN or Inf", printable(field))};
}

void Troubles::update(const JobSnapshot& job, u64 step) {
  state_ = state_of(job);
  const Moment now{step, unix_time_ns()};
  other_failures_ = 0;
  for (const Sample& sample : job.each(family::kChecks)) {
    const std::string& place = sample.key->labels[0];
    if (place.empty() || place == kWatcherPlace || sample.number() == 0) continue;
    Note* check = check_at(place, now);
    check != nullptr ? check->count = as_count(*sample.number()) : other_failures_ += as_count(*sample.number());
  }
  for (const auto& [reason, count] : losses_of(job)) {
    if (count != 0) losses_.try_emplace(reason, Note{now}).first->second.count = count;
  }
  waits_.clear();
  for (const Sample& wait : job.each(family::kWaitingFor)) {
    const bool is_stalled = std::ranges::any_of(job.each(family::kStalled), [&wait](const Sample& each) {
      return each.key->ring == wait.key->ring && each.key->labels == wait.key->labels && each.number() > 0;
    });
    const bool is_step = wait.key->labels[0] == "steps";
    const std::string& text = wait.as<gpulog::Note>().text;
    if (job.live && !text.empty() && (is_stalled || is_step))
      waits_.push_back({{now, printable(text)}, is_step, is_stalled});
  }
}

void Troubles::add_stalls(std::vector<Finding>& findings, double stopped_seconds) const {
  const bool is_stuck = std::ranges::any_of(waits_, &OpenWait::is_stalled);
  for (const auto& [note, is_step, is_stalled] : waits_) {
    const std::string stopped = fmt::format("no step has begun for {:.0f} s", stopped_seconds);
    if (is_step) {
      const std::size_t last_record = std::min(note.text.find(';'), note.text.size());
      findings.push_back(
          {Topic::kStall, "step", note.when, stopped + note.text.substr(last_record), stopped, is_stalled});
    } else {
      findings.push_back({Topic::kStall, "wait", note.when, "stuck: " + note.text, "stuck in a wait"});
    }
  }
  if (!stall_ || is_stuck) return;
  const bool is_over = stalled_rings_.empty();
  findings.push_back({Topic::kStall, "earlier", stall_->when,
                      stall_->text + (is_over ? "; " + recovery_ : "") +
                          (stall_->count > 1 ? fmt::format(" (the last of {} stalls)", stall_->count) : ""),
                      is_over ? "stalled, and recovered" : "stalled", !is_over});
}

std::vector<Finding> Troubles::findings(double stopped_seconds) const {
  std::vector<Finding> all;
  all.reserve(ends_.size() + checks_.size() + losses_.size());
  for (const auto& [event, end] : ends_) all.push_back({Topic::kEnd, event, end.when, end.text, ""});
  if (blame_)
    all.push_back({Topic::kNonFinite, "watch", blame_->when, blame_->text, "a watched tensor had NaN or Inf"});
  if (first_bad_) {
    const std::size_t others = bad_fields_.size() - 1;
    const std::string text =
        first_bad_->text +
        (others == 0 ? "" : fmt::format("; {} more field{} followed", others, others == 1 ? "" : "s"));
    all.push_back({Topic::kNonFinite, "field", first_bad_->when, text, text});
  }
  for (const auto& [place, check] : checks_) {
    const std::string times = check.count == 1 ? "once" : fmt::format("{} times", check.count);
    const std::string text = check.text.empty() ? place + ": check failed" : check.text;
    all.push_back({Topic::kCheck, place, check.when,
                   check.count == 1 ? text : fmt::format("{} ({} in all)", shortened(text, 300), times),
                   "a check failed " + times});
  }
  if (error_) all.push_back({Topic::kError, "", error_->when, "first error at " + error_->text, "it logged an error"});
  add_stalls(all, stopped_seconds);
  for (const auto& [reason, loss] : losses_) {
    const std::string text = fmt::format("{} {} ({})", loss.count, reason->what, reason->name);
    all.push_back({Topic::kLoss, std::string{reason->name}, loss.when, text, text, reason->role == Role::kLost});
  }
  if (diversion_) all.push_back({Topic::kLoss, "diverted", diversion_->when, diversion_->text, "", false});
  std::ranges::stable_sort(all, {}, [](const Finding& each) { return std::pair{each.kind, each.when}; });
  return all;
}

std::optional<Moment> Troubles::first_non_finite() const {
  if (blame_ && first_bad_) return std::min(blame_->when, first_bad_->when);
  return blame_ ? blame_->when : first_bad_ ? std::optional{first_bad_->when} : std::nullopt;
}

u64 Troubles::failed_checks() const {
  u64 sum = other_failures_;
  for (const auto& [place, check] : checks_) sum += check.count;
  return sum;
}

u64 Troubles::lost() const {
  u64 sum = 0;
  for (const auto& [reason, loss] : losses_) sum += reason->role == Role::kLost ? loss.count : 0;
  return sum;
}

}  // namespace gpulog
