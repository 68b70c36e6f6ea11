#include "sinks/trace/trace_events.hpp"

#include <fmt/compile.h>

#include <limits>

#include "os/in_parallel.hpp"
#include "reader/decode/value_text.hpp"
#include "sinks/lines/line_format.hpp"

namespace gpulog {
namespace {

using abi::MarkKind;

constexpr std::size_t kEventsInPart = 16384;
constexpr i64 kFromTheStart = std::numeric_limits<i64>::min();

std::string process_name(const Trace::Job& job, u32 group) {
  if (group == Track::kHostThreads) return job.title + " host threads";
  const std::string gpu = job.gpu.empty() ? job.title : fmt::format("{} GPU {}", job.title, job.gpu);
  return group == Track::kWholeJob ? gpu : fmt::format("{} SM {:03}", gpu, group - Track::kFirstMultiprocessor);
}

std::string thread_name(const Track::Key& key) {
  const std::string whose =
      key.group == Track::kHostThreads && key.number != 0 ? fmt::format("thread {} ", key.number) : "";
  switch (key.kind) {
    case SliceKind::kMark: return whose.empty() ? fmt::format("warp {:02}", key.number) : whose + "regions";
    case SliceKind::kStep: return key.number == 0 ? "steps" : fmt::format("steps of ring {}", key.number);
    case SliceKind::kKernel: return fmt::format("GPU {} stream {}", key.number >> 32, static_cast<u32>(key.number));
    case SliceKind::kDuration: return whose + "spans and timers";
    default: return whose + "messages";
  }
}

void append_microseconds(Buffer& out, std::string_view key, i64 nanoseconds) {
  out.append(key);
  const auto whole = static_cast<u64>(std::max<i64>(nanoseconds, 0));
  char* end = fmt::format_to(out.room(32), FMT_COMPILE("{}{}"), whole / 1000, 1000 + whole % 1000);
  end[-4] = '.';
  out.end_at(end);
}

void append_coordinates(Buffer& out, std::string_view key, const std::array<u32, 3>& place) {
  out.append(key);
  out.end_at((place[1] | place[2]) == 0
                 ? fmt::format_to(out.room(16), FMT_COMPILE("[{}]"), place[0])
                 : fmt::format_to(out.room(40), FMT_COMPILE("[{},{},{}]"), place[0], place[1], place[2]));
}

void append_mark_arguments(Buffer& out, const abi::Mark& mark) {
  static const Site kNoSite;
  if (mark.kind == MarkKind::kGap) return out.append(fmt::format(R"("overwritten":{})", mark.value));
  const std::size_t start = out.size();
  if (mark.on_gpu != 0) append_coordinates(out, R"("block":)", Place::of({mark.block_x, mark.block_yz, 0}).block);
  if (mark.on_gpu != 0 && mark.kind != MarkKind::kOpenWait)
    out.end_at(fmt::format_to(out.room(24), FMT_COMPILE(R"(,"launch":{})"), mark.launch));
  if (const Value value{abi::field_type(mark.value_code), 0};
      value.is_number() && value.type.bytes - 1U < sizeof mark.value) {
    out.append(out.size() == start ? R"("value":)" : R"(,"value":)");
    append_json(out, {kNoSite, {reinterpret_cast<const char*>(&mark.value), sizeof mark.value}}, value);
  }
  if (mark.kind == MarkKind::kOpenWait) out.append(out.size() == start ? R"("open":true)" : R"(,"open":true)");
}

void append_message_arguments(Buffer& out, const Track::Entry& entry) {
  const abi::Mark& mark = entry.slice->mark;
  out.append(fmt::format(R"("level":"{}","at":"{}")", name_of(std::min(static_cast<Level>(mark.value), Level::kOff)),
                         escaped(entry.piece->texts[entry.slice->name + 1], Escaping::kJson)));
  if (const Place place = Place::of({mark.block_x, mark.block_yz, mark.track}); place.dimensions != 0) {
    append_coordinates(out, R"(,"block":)", place.block);
    append_coordinates(out, R"(,"thread":)", place.thread);
  }
}

/// From the name on.
void append_description(Buffer& out, const Track::Entry& entry) {
  const Slice& slice = *entry.slice;
  if (slice.kind == SliceKind::kStep) {
    out.append(fmt::format("step {}", slice.mark.value));
  } else {
    const char* own = slice.is(MarkKind::kGap) ? "(gap)" : slice.is(MarkKind::kPause) ? "(regions off)" : nullptr;
    append_escaped(out, own != nullptr ? own : std::string_view{entry.name()}, Escaping::kJson);
  }
  out.append(R"(","args":{)");
  if (slice.kind == SliceKind::kMark) append_mark_arguments(out, slice.mark);
  if (slice.kind == SliceKind::kMessage) append_message_arguments(out, entry);
  out.append("}}");
}

}  // namespace

TraceEvents::TraceEvents(const Trace& trace, std::vector<Track> tracks) : trace_{&trace}, rows_(tracks.size()) {
  std::mutex counting;
  in_parallel(tracks.size(), [&](std::size_t i) {
    const Track track = std::move(tracks[i]);
    rows_[i] = {track.key, into_lanes(events_of(track))};
    Counts own;
    for (const std::vector<Event>& lane : rows_[i].lanes) own.slices += lane.size();
    for (const Track::Entry& entry : track.entries) {
      own.overwritten += entry.slice->is(MarkKind::kGap) ? entry.slice->mark.value : 0;
      own.paused_ns += entry.slice->is(MarkKind::kPause) ? entry.slice->mark.duration_ns : 0;
    }
    const std::scoped_lock lock{counting};
    counts_.slices += own.slices;
    counts_.overwritten += own.overwritten;
    counts_.crowded_out += track.entries.size() - own.slices;
    counts_.paused_ns += own.paused_ns;
  });
  start_ns_ = std::numeric_limits<i64>::max();
  u32 last_id = 0;
  const Row* before = nullptr;
  for (Row& row : rows_) {
    const bool is_new_group =
        before == nullptr || before->key.session != row.key.session || before->key.group != row.key.group;
    row.process = is_new_group ? ++last_id : before->process;
    row.first_thread = last_id + 1;
    before = &row;
    for (const std::vector<Event>& lane : row.lanes) {
      ++last_id;
      for (const Event& event : std::span{lane}.first(std::min<std::size_t>(lane.size(), 2)))
        start_ns_ = std::min(start_ns_, event.start_ns != kFromTheStart ? event.start_ns : event.end_ns);
      for (std::size_t at = 0; at < lane.size(); at += kEventsInPart)
        parts_.push_back(
            {row.process, last_id, std::span{lane}.subspan(at, std::min(kEventsInPart, lane.size() - at))});
    }
  }
}

/// By their starts, and the outer one first.
std::vector<TraceEvents::Event> TraceEvents::events_of(const Track& track) const {
  const Trace::Job& job = trace_->job(track.key.session);
  std::vector<Event> events;
  events.reserve(track.entries.size());
  for (const Track::Entry& entry : track.entries) {
    const TraceClock& clock = job.clocks.at(entry.slice->mark.on_gpu != 0 ? 1 : 0);
    const i64 start_ns = clock.to_unix(entry.slice->mark.start_ns);
    events.push_back({start_ns, std::max(start_ns, clock.to_unix(entry.slice->end_ns())), entry});
  }
  // A gap reaches from the mark before it to the next. If that one was open all along, the gap lies inside it.
  for (std::size_t i = 0; i < events.size(); ++i) {
    if (!events[i].entry.slice->is(MarkKind::kGap)) continue;
    events[i].start_ns = i == 0 ? kFromTheStart : std::min(events[i - 1].end_ns, events[i].end_ns);
    if (i + 1 != events.size() && events[i + 1].start_ns >= events[i].start_ns)
      events[i].end_ns = std::min(events[i].end_ns, events[i + 1].start_ns);
  }
  std::ranges::reverse(events);  // Of two with the same times, the outer one has ended last.
  std::ranges::stable_sort(events, [](const Event& a, const Event& b) {
    return std::tie(a.start_ns, b.end_ns) < std::tie(b.start_ns, a.end_ns);
  });
  return events;
}

std::vector<std::vector<TraceEvents::Event>> TraceEvents::into_lanes(const std::vector<Event>& events) {
  std::vector<std::vector<Event>> lanes;
  std::vector<std::vector<i64>> open_ends;  // Of each lane.
  for (const Event& event : events) {
    std::size_t lane = 0;
    for (; lane != lanes.size(); ++lane) {
      std::vector<i64>& ends = open_ends[lane];
      while (!ends.empty() && ends.back() <= event.start_ns) ends.pop_back();
      if (ends.empty() || event.end_ns <= ends.back()) break;
    }
    if (lane == kMostLanes) continue;
    if (lane == lanes.size()) {
      lanes.emplace_back().reserve(lane == 0 ? events.size() : 0);
      open_ends.emplace_back();
    }
    lanes[lane].push_back(event);
    open_ends[lane].push_back(event.end_ns);
  }
  return lanes;
}

void TraceEvents::append_names(Buffer& out) const {
  out.append(kStart);
  if (!rows_.empty()) out.append(fmt::format(R"("start_unix_ns":"{}",)", start_ns_));
  out.append(fmt::format(R"("overwritten":{},"left_out":{}}},"traceEvents":[)", counts_.overwritten,
                         trace_->evicted() + trace_->skipped() + counts_.crowded_out));
  u32 process = 0;
  const auto name = [&](const char* what, u32 thread, const std::string& text) {
    out.append(fmt::format(R"({0}{{"ph":"M","pid":{1},"tid":{2},"name":"{3}_name","args":{{"name":"{4}"}}}},)"
                           "\n"
                           R"({{"ph":"M","pid":{1},"tid":{2},"name":"{3}_sort_index","args":{{"sort_index":{2}}}}})",
                           thread == 1 ? "\n" : ",\n", process, thread, what, escaped(text, Escaping::kJson)));
  };
  for (const Row& row : rows_) {
    if (std::exchange(process, row.process) != row.process)
      name("process", process, process_name(trace_->job(row.key.session), row.key.group));
    for (u32 lane = 0; lane < row.lanes.size(); ++lane)
      name("thread", row.first_thread + lane, thread_name(row.key) + (lane == 0 ? "" : fmt::format(" ({})", lane + 1)));
  }
}

void TraceEvents::append(Buffer& out, std::size_t part) const {
  if (part == 0) return append_names(out);
  if (part + 1 == parts()) return out.append("\n]}\n");
  const auto& [process, thread, events] = parts_[part - 1];
  const std::string opening = fmt::format(
      ",\n"
      R"({{"pid":{},"tid":{},"ts":)",
      process, thread);
  for (const Event& event : events) {
    const i64 start_ns = std::max(event.start_ns, start_ns_);
    append_microseconds(out, opening, start_ns - start_ns_);
    if (event.entry.slice->kind == SliceKind::kMessage) {
      out.append(R"(,"ph":"i","s":"t")");
    } else {
      append_microseconds(out, R"(,"ph":"X","dur":)", event.end_ns - start_ns);
    }
    out.append(R"(,"cat":"gpulog","name":")");
    append_description(out, event.entry);
  }
}

}  // namespace gpulog
