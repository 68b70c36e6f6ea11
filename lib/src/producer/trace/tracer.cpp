#include "producer/trace/tracer.hpp"

#include <bit>

#include "producer/trace/mark_writer.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {

using namespace std::chrono_literals;

Tracer::Tracer(Session session, bool is_always_on) : state_{new State{std::move(session), is_always_on}} {}

std::shared_ptr<ControlThread> Tracer::thread() {
  const std::scoped_lock lock{mutex_};
  if (!thread_ && !has_stopped_ && (state_->is_always_on || state_->is_wanted())) {
    survive("regions stay off", [this] {
      thread_ = std::make_shared<ControlThread>([state = state_] {
        survive("the trace will lack some marks", [&state] { state->run_round(); });
        if (const u64 request = state->collected_for.exchange(0)) state->session.on_collected(request);
      });
    });
  }
  return thread_;
}

void Tracer::stop() {
  state_->is_closing = true;
  survive("the trace will lack its end", [this] { collect(); });
  std::unique_lock lock{mutex_};
  has_stopped_ = true;
  auto ending = std::move(thread_);
  lock.unlock();  // Its round may be waiting for the link, whose thread takes this lock.
  if (!std::exchange(ending, nullptr)) return;
  survive("the next session gets tracks of its own", [this] {
    for (const auto& ring : state_->session.rings()) ring->pass_tracks_on();
  });
}

void Tracer::set_wanted_by_daemon(bool wanted) {
  state_->is_wanted_by_daemon = wanted;
  if (const auto running = thread()) running->request();
}

void Tracer::request_collection(u64 request) {
  state_->daemons_request = request;
  if (const auto running = thread()) running->request();
}

void Tracer::settle() {
  if (const auto running = thread()) running->run_once();
}

void Tracer::collect() {
  const auto running = thread();
  if (!running || !state_->is_wanted()) return;
  state_->must_collect = true;
  // A large collection outlasts the thread's patience, so it is waited for as long as it makes progress.
  Clock::time_point last_sign = Clock::now();
  for (u64 signs = 0; !running->run_once(); std::this_thread::sleep_for(10ms)) {
    if (const u64 now = state_->progress; std::exchange(signs, now) != now) last_sign = Clock::now();
    if (Clock::now() - last_sign > 3s) return notice("the last marks could not be fetched, so the trace lacks them");
  }
}

/// Returns whether a ring has gained tracks. One that can have none still has waits to send.
bool Tracer::State::add_readers() {
  bool has_gained = false;
  for (std::size_t i = 0; const auto& ring : session.rings()) {
    if (i == readers.size()) readers.emplace_back(ring);
    TrackReader& reader = readers[i++];
    if (ring->tracks().first != nullptr || has_failed_to_allocate) continue;
    try {
      ring->add_tracks();
      reader = TrackReader{ring};
      has_gained = true;
    } catch (const std::runtime_error& error) {
      has_failed_to_allocate = true;
      notice(error, ring->is_on_gpu() ? "the kernels' regions stay off" : "regions stay off");
    }
  }
  return has_gained;
}

void Tracer::State::send(TrackReader& reader, u32 least_slots, bool with_waits) {
  MarkWriter writer{reader.ring(), readers.front().ring()};
  if (const auto point = reader.ring().clock_point())
    writer.write(abi::kSiteWithoutRoom,
                 {.start_ns = point->clock_ns, .value = point->offset_ns, .kind = abi::MarkKind::kClock});
  reader.read(least_slots, [&](u32 site, const abi::Mark& mark) {
    progress.store(progress.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return writer.write(site, mark);
  });
  if (!with_waits) return;
  const u8 on_gpu = reader.ring().is_on_gpu() ? 1 : 0;
  writer.write(abi::kSiteWithoutRoom, {.launch = ++wait_lists, .kind = abi::MarkKind::kWaitList, .on_gpu = on_gpu});
  has_sent_waits.at(on_gpu) = false;
  for (auto [site, mark] : reader.ring().open_waits()) {
    mark.launch = wait_lists;
    has_sent_waits.at(on_gpu) = writer.write(site, mark);
  }
}

/// A busy job would overwrite its tracks as they are fetched, so its later launches have their regions off meanwhile.
void Tracer::State::collect() {
  bool is_busy = false;
  for (TrackReader& reader : readers) {
    reader.look();
    is_busy = is_busy || reader.unread(abi::kTrackSlots / 2) != 0;
  }
  if (is_busy) {
    pause = {.start_ns = readers.front().ring().clock_ns(), .kind = abi::MarkKind::kPause};
    is_on = false;
    session.apply();
  }
  const Clock::time_point patience_ends = Clock::now() + 100ms;
  for (TrackReader& reader : readers) {
    while (is_busy && reader.look() && Clock::now() < patience_ends) std::this_thread::sleep_for(2ms);
    send(reader, 1, true);
  }
}

/// Each track takes a copy of its own, so a backlog that is spread thinly over a GPU is fetched only once a second.
void Tracer::State::fetch_in_passing(TrackReader& reader) {
  constexpr u64 kFew = 2000;
  constexpr u64 kMost = 250'000;  // More would keep a core of the job's busy. They wait for a lull.
  constexpr u32 kFillingUp = abi::kTrackSlots / 4;
  const bool takes_all = !reader.look() || reader.unread(1) <= (rounds % 4 == 0 ? kMost : kFew);
  // A job that hangs may be killed before anyone collects. Its waits go out ever more rarely, until they have ended.
  const bool may_have_ended = has_sent_waits.at(reader.ring().is_on_gpu() ? 1 : 0) &&
                              (reader.quiet_looks() == 0 || reader.ring().open_waits().empty());
  send(reader,
       takes_all                            ? 1
       : reader.unread(kFillingUp) <= kMost ? kFillingUp
                                            : ~0U,
       std::has_single_bit(reader.quiet_looks()) || may_have_ended);
}

void Tracer::State::run_round() {
  ++rounds;
  const u64 request = daemons_request.exchange(0);
  const bool collects = must_collect.exchange(false) || request != 0;
  collected_for = request;
  const bool wanted = is_wanted();
  if (wanted && !std::exchange(was_wanted, true)) {
    has_failed_to_allocate = false;
    for (TrackReader& reader : readers) is_always_on ? reader.rewind() : (reader.look(), reader.skip());
  }
  was_wanted = wanted;
  const bool has_new_tracks = (wanted || is_always_on) && add_readers();
  // Only now, when the trace for which it was made has ended. It has no length yet if its round has failed.
  if (auto last = std::exchange(pause, std::nullopt); last && wanted && !is_closing) {
    if (last->duration_ns == 0) last->duration_ns = readers.front().ring().clock_ns() - last->start_ns;
    MarkWriter{readers.front().ring(), readers.front().ring()}.write(abi::kSiteWithoutRoom, *last);
  }
  if (wanted && collects) collect();
  const bool on = wanted || is_always_on;
  if (is_on.exchange(on) != on || has_new_tracks) session.apply();
  if (pause) pause->duration_ns = readers.front().ring().clock_ns() - pause->start_ns;
  if (!wanted || collects) return;
  for (TrackReader& reader : readers) fetch_in_passing(reader);
}

}  // namespace gpulog
