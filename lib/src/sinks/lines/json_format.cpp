#include "sinks/lines/json_format.hpp"

#include <fmt/chrono.h>
#include <fmt/compile.h>

namespace gpulog {
namespace {

std::string in_quotes(std::string_view text) { return '"' + escaped(text, Escaping::kJson) + '"'; }

std::string member(std::string_view name, std::string_view text) {
  return fmt::format(",{}:{}", in_quotes(name), in_quotes(text));
}

bool is_json_integer(std::string_view text) {
  return !text.empty() && text.size() < 10 && std::ranges::all_of(text, abi::is_digit) &&
         (text.front() != '0' || text.size() == 1);
}

void append_number(Buffer& out, std::string_view before, auto number) {
  out.append(before);
  out.end_at(fmt::format_to(out.room(24), FMT_COMPILE("{}"), number));
}

void append_place(Buffer& out, const Place& place) {
  if (place.dimensions == 0) return append_number(out, R"(,"tid":)", place.block[0]);
  append_number(out, R"(,"block":[)", place.block[0]);
  for (u32 i = 1; i < place.dimensions; ++i) append_number(out, ",", place.block[i]);
  append_number(out, R"(],"thread":[)", place.thread[0]);
  for (u32 i = 1; i < place.dimensions; ++i) append_number(out, ",", place.thread[i]);
  out.append(']');
}

}  // namespace

void UtcTimes::append(Buffer& out, i64 time_ns) {
  const auto time = static_cast<u64>(std::max<i64>(time_ns, 0));
  const u64 second = time / 1'000'000'000;
  if (second != second_) [[unlikely]] {
    second_ = second;
    prefix_ = fmt::format("{:%Y-%m-%dT%H:%M:%S}", fmt::gmtime(static_cast<std::time_t>(second)));
  }
  out.append(prefix_);
  char* point = out.room(10);
  out.end_at(fmt::format_to(point, FMT_COMPILE("{}"), static_cast<u32>(time % 1'000'000'000 + 1'000'000'000)));
  *point = '.';  // Over the 1 that kept the leading zeros.
}

JsonFormat::JsonFormat(const Ring& ring) {
  std::string who = member("host", ring.peer.host) + member("user", ring.peer.user) + member("app", ring.label("app")) +
                    fmt::format(R"(,"pid":{})", ring.pid);
  std::string others;
  for (const auto& [name, value] : ring.labels) {
    if ((name == "gpu" || name == "rank") && is_json_integer(value)) {
      who += fmt::format(R"(,"{}":{})", name, value);
    } else if (name != "app") {
      (name == "gpu" || name == "rank" || name == "run" ? who : others) += member(name, value);
    }
  }
  if (!others.empty()) who += fmt::format(R"(,"labels":{{{}}})", others.substr(1));
  for (std::size_t level = 0; level < identity_.size(); ++level) {
    identity_.at(level) = fmt::format(R"(Z","level":"{}"{},"session":"{:016x}","ring":{},"seq":)",
                                      name_of(static_cast<Level>(level)), who, ring.session, ring.number);
  }
}

void JsonFormat::prepare(const Site& site) {
  if (!site.routes.line) return;
  Prepared& prepared = sites_.add(site);
  if (site.kind == Kind::kStepRecord) {
    prepared.names = member("kernel", site.function) + member("record", site.name);
  } else {
    prepared.message = {site, Escaping::kJson};
    prepared.names = site.kind == Kind::kEvent ? member("event", site.name)
                                               : member("at", site.place()) + member("function", site.full_function());
    if (site.kind == Kind::kFailedCheck) prepared.names += member("check", site.name);
  }

  std::string pending;
  bool first = true;
  for (const Field& field : site.fields) {
    if (field.name.empty()) continue;
    pending += fmt::format("{}{}:", std::exchange(first, false) ? R"(,"fields":{)" : ",", in_quotes(field.name));
    const std::vector<std::string> punctuation = punctuation_of(field, true);
    for (u32 i = 0; i < field.value_count; ++i)
      prepared.members.push_back({std::exchange(pending, {}) + punctuation[i], &site.values[field.first_value + i]});
    pending += punctuation.back();
  }
  prepared.closing = pending + (first ? "}\n" : "}}\n");
}

void JsonFormat::append_body(Buffer& out, const Record& record, const Payload& payload) const {
  const Site& site = *record.site;
  const Prepared& prepared = sites_[site];
  out.append(prepared.names);
  if (site.kind == Kind::kStepRecord) {
    if (record.bytes == 0 && !site.fields.empty()) out.append(R"(,"fields":{)");
  } else {
    if (site.kind != Kind::kEvent) append_place(out, Place::of(record.origin));
    out.append(R"(,"message":")");
    prepared.message.append(out, payload);
    out.append('"');
  }
  for (const Member& member : prepared.members) {
    if (!payload.has(*member.value)) break;
    out.append(member.before);
    append_json(out, payload, *member.value);
  }
  out.append(prepared.closing);
}

void JsonFormat::append(Buffer& out, const Batch& batch, std::span<const Record* const> records) const {
  UtcTimes time;
  for (const Record* record : records) {
    out.append(kJsonLineStart);
    time.append(out, record->time_ns);
    append_number(out, identity_[static_cast<u8>(record->site->level)], record->seq);
    if (record->step != abi::kNoStep) append_number(out, R"(,"step":)", record->step);
    append_body(out, *record, batch.payload(*record));
  }
}

}  // namespace gpulog
