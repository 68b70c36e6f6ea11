#include "reader/drain/annotator.hpp"

#include <cmath>

namespace gpulog {
namespace {

/// A message's values matter only if it is thinned, when one that turns non-finite still gets its line.
bool is_examined(const Site& site) { return site.line_every > 1 || site.kind == Kind::kStepRecord; }

}  // namespace

void Annotator::add_death(Batch& batch, const LastState& last) {
  const Event event{"producer_died",
                    Level::kError,
                    "the producer ended without closing its session, so its counters are lower bounds; open waits: "
                    "{open_waits}; first failed check: {first_failed_check}",
                    {},
                    true};
  const auto or_none = [](const std::string& text) { return text.empty() ? std::string_view{"none"} : text; };
  sites_->add_event(batch, event, last.step, {or_none(last.open_waits), or_none(last.first_failed_check)});
}

void Annotator::add_failure(Batch& batch, const LastState& last, u64 exit_status) {
  sites_->add_event(batch, {"producer_failed", Level::kError, "the producer ended with exit status {status}", {}, true},
                    last.step, {exit_status});
}

void Annotator::prepare(const Site& site) {
  if (!is_examined(site)) return;
  histories_.resize(site.index + 1);
  std::vector<Finiteness>& values = histories_.back().values;
  values.resize(site.values.size(), Finiteness::kAlways);
  for (const Field& field : site.fields) {
    if (field.first_non_finite_step) values[field.first_value] = Finiteness::kAgain;
    if (field.unreported_value)
      firsts_.push_back(
          {{.site = &site, .step = *field.first_non_finite_step}, field.first_value, *field.unreported_value});
  }
}

void Annotator::check_values(const Batch& batch, Record& record, History& history) {
  const Site& site = *record.site;
  const Payload payload = batch.payload(record);
  for (u32 i = 0; i < site.values.size() && payload.has(site.values[i]); ++i) {
    const Value& value = site.values[i];
    const double counts = site.routes.figures ? site.fields[i].counts : 0;
    if ((value.type.type_class != abi::TypeClass::kReal && counts == 0) || !value.is_number()) continue;
    const double given = payload.as_double(value);
    const double number = counts != 0 && given != 0 ? counts : given;
    Finiteness& was = history.values[i];
    if (std::isfinite(number)) [[likely]] {
      if (was == Finiteness::kNot) was = Finiteness::kAgain;
      continue;
    }
    if (was == Finiteness::kAlways && site.kind == Kind::kStepRecord) firsts_.push_back({record, i, number});
    if (std::exchange(was, Finiteness::kNot) != Finiteness::kNot) record.turned_non_finite = true;
  }
}

void Annotator::annotate_from(Batch& batch, std::size_t first) {
  std::vector<Record>& records = batch.records;
  for (std::size_t end = first; end != records.size(); run_ends_.push_back(end)) {
    const Site& site = *records[end].site;
    if (!is_examined(site)) {
      while (end != records.size() && records[end].site == &site) ++end;
      continue;
    }
    History& history = histories_[site.index];
    for (; end != records.size() && records[end].site == &site; ++end) {
      Record& record = records[end];
      const u64 number =
          site.kind == Kind::kStepRecord && record.step != abi::kNoStep ? record.step : history.records++;
      if (site.line_every > 1) record.phase = static_cast<u32>(number % site.line_every);
      check_values(batch, record, history);
    }
  }
}

void Annotator::annotate(Batch& batch) {
  for (const Site* site : batch.new_sites) prepare(*site);
  run_ends_.clear();
  annotate_from(batch, 0);

  const std::size_t decoded = batch.records.size();
  for (const auto& [record, value, number] : std::exchange(firsts_, {})) {
    const Site& site = *record.site;
    NonFiniteTable& table = sites_->non_finite();
    site.fields.at(value).unreported_value ? table.mark_reported(batch, site, value)
                                           : table.enter(batch, site, value, record.step, number);
    if (site.fields.at(value).counts != 0) continue;  // The watcher's own check names the first, and not thousands.
    sites_->add_event(batch, {"non_finite", Level::kWarn, "{field} of {kernel}/{record} has turned {value}", {}, true},
                      record.step, {site.fields.at(value).name, site.function, site.name, number});
  }
  annotate_from(batch, decoded);

  // Last, since adding a record may move them all.
  for (std::size_t begin = 0; const std::size_t end : run_ends_) {
    batch.runs.push_back({batch.records[begin].site, {&batch.records[begin], end - begin}});
    begin = end;
  }
}

}  // namespace gpulog
