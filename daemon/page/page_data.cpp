#include "page/page_data.hpp"

#include <fmt/compile.h>

#include <boost/json/value.hpp>

namespace gpulog {
namespace {

namespace json = boost::json;

std::string id_of(const Digest::Field& field) { return std::to_string(field.id); }

/// JavaScript's Number reads these.
const char* name_of_non_finite(double value) {
  return std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
}

json::value number_of(double value) {
  return std::isfinite(value) ? json::value(value) : json::value(name_of_non_finite(value));
}

json::value step_of(u64 step) { return step == abi::kNoStep ? json::value() : json::value(step); }

void append_number(std::string& out, double value) {
  const bool is_float = std::abs(value) < 1e38 && static_cast<float>(value) == value && value != std::trunc(value);
  if (!std::isfinite(value)) {
    fmt::format_to(std::back_inserter(out), "\"{}\"", name_of_non_finite(value));
  } else if (is_float) {  // It would otherwise get digits that it never had.
    fmt::format_to(std::back_inserter(out), FMT_COMPILE("{}"), static_cast<float>(value));
  } else {
    fmt::format_to(std::back_inserter(out), FMT_COMPILE("{:.15g}"), value);
  }
}

}  // namespace

json::object row_of(const Digest& digest, bool with_text) {
  const Digest::About& about = digest.about();
  json::object labels;
  for (const auto& [name, value] : about.labels) labels[name] = value;
  json::array findings;
  for (const Finding& finding : digest.findings()) {
    if (!with_text && finding.brief.empty()) continue;
    findings.push_back(json::object{{"kind", static_cast<int>(finding.kind)},
                                    {"text", finding.sentence(!with_text)},
                                    {"isTrouble", finding.is_trouble}});
  }
  const Troubles& troubles = digest.troubles();
  const auto first_bad = troubles.first_non_finite();
  const auto mean = digest.mean_step_seconds();
  const bool is_live = troubles.state() == "running" || troubles.state() == "stalled";
  return {{"id", about.id},
          {"labels", labels},
          {"pid", about.pid},
          {"device", about.device},
          {"started", about.start_ns / 1'000'000},
          {"state", troubles.state()},
          {"step", step_of(digest.step())},
          {"firstStep", digest.first_recorded_step().value_or(0)},
          {"rate", !(mean > 0) ? json::value() : number_of(is_live ? digest.steps_per_second() : 1 / *mean)},
          {"firstBad", first_bad ? json::value(json::object{{"step", step_of(first_bad->step)}}) : json::value()},
          {"checks", troubles.failed_checks()},
          {"lost", troubles.lost()},
          {"hasTrouble", digest.has_trouble()},
          {"hasText", with_text},
          {"allClear", digest.all_clear()},
          {"findings", findings}};
}

json::object detail_of(const Digest& digest) {
  json::array fields;
  for (const Digest::Field& field : digest.fields()) {
    if (field.history.count() == 0) continue;
    const int rank = field.role == Digest::Field::Role::kPace ? 1 : 2 * static_cast<int>(field.kind);
    fields.push_back(json::array{id_of(field), field.group, field.name, number_of(field.history.last().y), rank,
                                 field.has_steps, field.first_bad.has_value()});
  }
  json::array kernels;
  for (const auto& [name, launches, seconds] : digest.kernels())
    kernels.push_back(json::array{name, launches, seconds});
  return {{"fields", std::move(fields)}, {"kernels", std::move(kernels)}, {"lacksFields", digest.lacks_fields()}};
}

std::string plots_of(const std::deque<Digest::Field>& fields, std::string_view daemon) {
  std::string out = fmt::format(R"({{"daemon":"{}","plots":{{)", daemon);
  for (const Digest::Field& field : fields) {
    if (field.history.count() == 0) continue;
    out += fmt::format(R"({}"{}":[)", out.back() == '{' ? "" : ",", id_of(field));
    for (const auto [x, y] : field.history.points()) {
      for (const double number : {x, y}) {
        append_number(out, number);
        out += ',';
      }
    }
    out.back() = ']';
  }
  return out + "}}";
}

}  // namespace gpulog
