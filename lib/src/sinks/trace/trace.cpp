#include "sinks/trace/trace.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <tuple>

#include "gpulog/abi/field_type.hpp"
#include "gpulog/abi/scopes.hpp"

namespace gpulog {
namespace {

/// No less than the file takes for it. Escaping at most doubles a text that is fit for a terminal.
u64 file_bytes_of(const Piece& piece) {
  std::vector<u64> text_bytes;
  text_bytes.reserve(piece.texts.size() + 1);
  for (const std::string& text : piece.texts)
    text_bytes.push_back(text.size() + static_cast<u64>(std::ranges::count_if(text, [](char c) {
                           return c == '"' || c == '\\' || c == '\t' || c == '\n';
                         })));
  text_bytes.push_back(0);
  u64 bytes = 0;
  for (const Slice& slice : piece.slices) {
    bytes += text_bytes[slice.name] + (slice.kind == SliceKind::kMessage ? 200 + text_bytes[slice.name + 1] : 160);
  }
  return bytes;
}

Track::Key key_of(u64 session, const Slice& slice) {
  const abi::Mark& mark = slice.mark;
  const bool on_gpu = mark.on_gpu != 0;
  switch (slice.kind) {
    case SliceKind::kMark:
      if (mark.kind == abi::MarkKind::kPause) return {session, Track::kWholeJob, SliceKind::kDuration, 0};
      if (!on_gpu) return {session, Track::kHostThreads, slice.kind, mark.block_x};
      return {session, Track::kFirstMultiprocessor + mark.track / abi::kWarpsPerMultiprocessor, slice.kind,
              mark.track % abi::kWarpsPerMultiprocessor};
    case SliceKind::kStep: return {session, Track::kWholeJob, slice.kind, mark.track};
    case SliceKind::kKernel: return {session, Track::kWholeJob, slice.kind, join(mark.track, mark.launch)};
    default: return {session, on_gpu ? Track::kWholeJob : Track::kHostThreads, slice.kind, on_gpu ? 0 : mark.block_x};
  }
}

/// Lanes that leave a region at different times each leave a mark. A later visit would have a later start. So the last
/// of such marks stands for all.
void drop_earlier_part(std::vector<Track::Entry>& entries, const Track::Entry& last) {
  const abi::Mark& mark = last.slice->mark;
  const auto visit_of = [](const abi::Mark& of) {
    return std::tie(of.start_ns, of.value, of.launch, of.kind, of.block_x, of.block_yz);
  };
  constexpr int kMostBetween = 64;
  auto earlier = entries.rbegin();
  for (int looks = 0; earlier != entries.rend() && looks < kMostBetween && earlier->slice->end_ns() > mark.start_ns;
       ++earlier, ++looks) {
    if (visit_of(earlier->slice->mark) == visit_of(mark) && earlier->name() == last.name())
      return void(entries.erase(std::next(earlier).base()));
  }
}

/// The library's list of open waits is a little older than the marks that it sends before it.
bool has_ended(const Track::Entry& wait, const std::vector<Track::Entry>& marks) {
  const abi::Mark& open = wait.slice->mark;
  const std::size_t value_bytes = std::min<std::size_t>(abi::field_type(open.value_code).bytes, sizeof open.value);
  for (auto later = marks.rbegin(); later != marks.rend() && later->slice->end_ns() >= wait.slice->end_ns(); ++later) {
    const abi::Mark& mark = later->slice->mark;
    if (mark.kind == abi::MarkKind::kRegion && mark.start_ns <= open.start_ns && later->name() == wait.name() &&
        std::memcmp(&mark.value, &open.value, value_bytes) == 0)
      return true;
  }
  return false;
}

}  // namespace

void TraceClock::add_point(u64 clock_ns, u64 offset_ns) {
  constexpr u64 kLeastApartNs = 200'000'000;  // Closer ones would say more of their noise than of the drift.
  constexpr std::size_t kMostPoints = 1 << 16;
  if (!points_.empty() && clock_ns < points_.rbegin()->first + kLeastApartNs) return;
  if (points_.size() == kMostPoints) points_.erase(points_.begin());
  points_[clock_ns] = offset_ns;
}

i64 TraceClock::to_unix(u64 clock_ns) const {
  if (points_.size() < 2) return static_cast<i64>(clock_ns + (points_.empty() ? guess_ns_ : points_.begin()->second));
  auto after = points_.upper_bound(clock_ns);
  after = after == points_.end() ? std::prev(after) : after == points_.begin() ? std::next(after) : after;
  const auto before = std::prev(after);
  const auto between = [](u64 from, u64 to) { return static_cast<double>(static_cast<i64>(to - from)); };
  const double drift = between(before->second, after->second) / between(before->first, after->first);
  return static_cast<i64>(clock_ns + before->second) + std::llround(drift * between(before->first, clock_ns));
}

std::size_t Trace::add(std::string_view bytes) {
  for (std::size_t taken = 0;;) {
    Piece piece;
    std::string_view rest = bytes.substr(taken);
    if (rest.size() < sizeof piece.header) return taken;
    std::memcpy(&piece.header, rest.data(), sizeof piece.header);
    rest.remove_prefix(sizeof piece.header);
    const std::size_t slice_bytes = piece.header.slices * sizeof(Slice);
    if (rest.size() < slice_bytes || rest.size() - slice_bytes < piece.header.text_bytes) return taken;
    piece.slices.resize(piece.header.slices);
    std::copy_n(rest.data(), slice_bytes, reinterpret_cast<char*>(piece.slices.data()));
    for (std::string_view texts = rest.substr(slice_bytes, piece.header.text_bytes); !texts.empty();)
      texts.remove_prefix(
          std::min(piece.texts.emplace_back(texts.substr(0, texts.find('\0'))).size() + 1, texts.size()));
    for (const Slice& slice : piece.slices) {
      if (slice.name < Piece::kFirstName ||
          u64{slice.name} + (slice.kind == SliceKind::kMessage ? 1 : 0) >= piece.texts.size())
        throw std::runtime_error{"the daemon's trace is malformed; it may be of another version"};
    }
    taken += sizeof piece.header + slice_bytes + piece.header.text_bytes;
    keep(std::move(piece));
  }
}

void Trace::note_end() {
  const std::scoped_lock lock{mutex_};
  end_ns_ = std::min(end_ns_, unix_time_ns());
}

void Trace::keep(Piece piece) {
  const std::scoped_lock lock{mutex_};
  skipped_ += piece.header.skipped;
  if (piece.header.is_last != 0) unanswered_ = piece.header.unanswered;
  if (piece.slices.empty()) return;
  Job& job = jobs_[piece.header.session];
  job.title = piece.texts[Piece::kJob];
  job.gpu = piece.texts[Piece::kGpu];
  job.clocks.at(piece.header.on_gpu != 0 ? 1 : 0).guess(piece.header.clock_offset_ns);
  std::erase_if(piece.slices, [&](const Slice& slice) {
    const abi::Mark& mark = slice.mark;
    if (slice.is(abi::MarkKind::kPause)) {
      const auto start_ns = static_cast<i64>(mark.start_ns + piece.header.clock_offset_ns);
      return start_ns + static_cast<i64>(mark.duration_ns) < start_ns_ || start_ns >= end_ns_;
    }
    if (slice.is(abi::MarkKind::kClock)) job.clocks[1].add_point(mark.start_ns, mark.value);
    if (slice.is(abi::MarkKind::kWaitList)) job.wait_lists.at(mark.on_gpu != 0 ? 1 : 0) = mark.launch;
    return slice.is(abi::MarkKind::kClock) || slice.is(abi::MarkKind::kWaitList);
  });
  if (piece.slices.empty()) return;
  file_bytes_ += file_bytes_of(pieces_.emplace_back(std::move(piece)));
  for (; file_bytes_ > max_file_bytes_; pieces_.pop_front()) {
    file_bytes_ -= file_bytes_of(pieces_.front());
    evicted_ += pieces_.front().slices.size();
  }
}

std::vector<Track> Trace::tracks() const {
  std::map<Track::Key, std::vector<Track::Entry>> by_key;
  std::map<Track::Key, std::vector<Track::Entry>> open_waits;
  auto last = by_key.end();
  for (const Piece& piece : pieces_) {
    for (const Slice& slice : piece.slices) {
      const Track::Key key = key_of(piece.header.session, slice);
      if (slice.is(abi::MarkKind::kOpenWait)) {
        if (slice.mark.launch == job(key.session).wait_lists.at(slice.mark.on_gpu != 0 ? 1 : 0))
          open_waits[key].push_back({&slice, &piece});
        continue;
      }
      if (last == by_key.end() || last->first != key) last = by_key.try_emplace(key).first;
      if (key.kind == SliceKind::kMark) drop_earlier_part(last->second, {&slice, &piece});
      last->second.push_back({&slice, &piece});
    }
  }
  for (auto& [key, waits] : open_waits) {
    std::vector<Track::Entry>& marks = by_key[key];
    std::erase_if(waits, [&marks](const Track::Entry& wait) { return has_ended(wait, marks); });
    marks.insert(marks.end(), waits.rbegin(), waits.rend());  // The outer one last, as if they had ended.
  }
  std::vector<Track> tracks;
  tracks.reserve(by_key.size());
  for (auto& [key, entries] : by_key) tracks.push_back({key, std::move(entries)});
  return tracks;
}

}  // namespace gpulog
