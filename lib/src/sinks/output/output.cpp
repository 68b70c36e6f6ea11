#include "sinks/output/output.hpp"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <span>

#include "os/thread.hpp"

namespace gpulog {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kKeptEventBytes = 16 << 20;
constexpr Clock::duration kLongestWitnessed = 500ms;
constexpr auto kRetryAfter = 1s;
constexpr auto kRestAfter = 2s;

/// A chunk, and how far it has been written.
struct Entry {
  std::shared_ptr<const Chunk> chunk;
  Destination::Done done;
  std::size_t offset = 0;

  [[nodiscard]] std::string_view rest() const { return chunk->text.view().substr(offset); }

  [[nodiscard]] std::string_view next_piece(std::size_t bytes) const {
    const std::string_view text = rest();
    if (text.size() <= bytes) return text;
    const std::size_t end = text.rfind('\n', bytes - 1);
    return text.substr(0, (end == std::string_view::npos ? text.find('\n') : end) + 1);
  }

  [[nodiscard]] std::size_t memory() const { return chunk->text.capacity() + sizeof(Chunk) + sizeof(Entry); }
};

/// Calls that wait until the lock is let go, since they commit batches and wake the drain.
class Completions {
 public:
  Completions() = default;
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;
  ~Completions() { run(); }

  void add(Entry& entry, u64 lost) {
    try {
      calls_.emplace_back(std::move(entry.done), lost + entry.chunk->skipped);
    } catch (const std::bad_alloc&) {
      entry.done(lost + entry.chunk->skipped);
    }
    entry.done = {};
  }
  void run() {
    for (const auto& [done, lost] : std::exchange(calls_, {})) done(lost);
  }

 private:
  std::vector<std::pair<Destination::Done, u64>> calls_;
};

}  // namespace

class Output::State : public std::enable_shared_from_this<State> {
 public:
  State(std::unique_ptr<Device> device, std::size_t backlog_bytes)
      : device_{std::move(device)}, backlog_bytes_{backlog_bytes} {}

  [[nodiscard]] bool wants_text() const { return !stuck_ || kept_bytes_ < backlog_bytes_; }
  [[nodiscard]] bool is_congested() const { return queued_bytes_ > kCongestedBytes; }

  void submit(const void* sender, Entry entry) {
    Completions completions;
    const std::scoped_lock lock{mutex_};
    if (stuck_ || entry.rest().empty()) return give_up(std::move(entry), completions);
    if (lanes_.empty()) note_progress();
    auto lane = std::ranges::find(lanes_, sender, &Lane::sender);
    const std::size_t bytes = entry.chunk->text.size();
    lane == lanes_.end() ? lanes_.push_back({sender, {std::move(entry)}}) : lane->entries.push_back(std::move(entry));
    queued_bytes_ += bytes;
    changed_.notify_all();
    if (running_) return;
    try {
      start_thread("gpulog-output", [self = shared_from_this()] { self->run(); }).detach();
      running_ = true;
      lacks_thread_ = false;
    } catch (const std::exception&) {
      lacks_thread_ = true;
      give_up_all(completions);
    }
  }

  void supervise(Clock::time_point now) {
    Completions completions;
    const std::scoped_lock lock{mutex_};
    if (!running_ || stuck_ || (lanes_.empty() && !finishing_)) return;
    if (supervised_) waited_ += std::clamp<Clock::duration>(now - *supervised_, 0s, kLongestWitnessed);
    supervised_ = std::max(now, supervised_.value_or(now));
    if (waited_ < device_->traits().patience) return;
    stuck_ = true;
    // A piece that will be kept is not taken back, so it must not be written twice.
    is_piece_counted_ = in_write_ != nullptr && !may_keep(*in_write_);
    if (in_write_ != nullptr && !is_piece_counted_) in_write_->offset += piece_.size();
    in_write_ = nullptr;
    give_up_all(completions);
  }

  bool finish(Clock::time_point deadline) {
    std::unique_lock lock{mutex_};  // Until the answer: a device that wakes is not stuck, and has not finished either.
    for (; running_ && !stuck_; lock.lock()) {
      if (Clock::now() >= deadline) return false;
      finishing_ = true;
      changed_.notify_all();
      changed_.wait_for(lock, 50ms, [this] { return !running_; });
      lock.unlock();
      supervise(Clock::now());
    }
    return !stuck_;
  }

  std::string take_kept() {
    const std::scoped_lock lock{mutex_};
    std::string lines{piece_};  // Part of it may have gone out, but a repeat is better than a gap.
    for (const Entry& entry : std::exchange(kept_, {})) lines += entry.rest();
    kept_bytes_ = 0;
    return lines;
  }

  [[nodiscard]] bool lacks_thread() const { return lacks_thread_; }

  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_all();
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Lane {
    const void* sender;
    std::deque<Entry> entries;
  };

  void note_progress() {
    progress_bytes_ = 0;
    waited_ = {};
    supervised_.reset();
  }

  [[nodiscard]] bool may_keep(const Entry& entry) const {
    return stuck_ && kept_bytes_ + entry.memory() <= backlog_bytes_;
  }

  /// Returns false if there is no room or no memory for it.
  bool keep(const Entry& entry) try {
    if (entry.rest().empty()) return true;
    if (kept_bytes_ + entry.memory() > backlog_bytes_ + kKeptEventBytes) return false;
    kept_.push_back({entry.chunk, {}, entry.offset});
    kept_bytes_ += entry.memory();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  void give_up(Entry entry, Completions& completions) {
    if (may_keep(entry) && keep(entry)) return completions.add(entry, 0);
    const Chunk& chunk = *entry.chunk;
    const std::span events{std::ranges::lower_bound(chunk.events, entry.offset, {}, &Chunk::Part::offset),
                           chunk.events.end()};
    const auto text_of = [&chunk](Chunk::Part part) { return chunk.text.view().substr(part.offset, part.bytes); };
    const auto lines_in = [](std::string_view text) { return static_cast<u64>(std::ranges::count(text, '\n')); };
    u64 lost = chunk.records;
    if (entry.offset != 0) {
      lost = lines_in(entry.rest());
      for (const Chunk::Part event : events) lost -= lines_in(text_of(event));
    }
    completions.add(entry, lost);
    try {
      const auto kept = std::make_shared<Chunk>();
      for (const Chunk::Part event : events) kept->text.append(text_of(event));
      keep({kept, {}});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the metrics still have what the events say.
    }
  }

  void give_up_all(Completions& completions) {
    for (Lane& lane : std::exchange(lanes_, {})) {
      for (Entry& entry : lane.entries) give_up(std::move(entry), completions);
    }
    queued_bytes_ = 0;
  }

  /// Returns how much it wrote, and whether that was all.
  std::pair<std::size_t, bool> write_next_piece(const Entry& entry, Lock& lock) {
    const std::shared_ptr<const Chunk> chunk = entry.chunk;  // The entry may be given up meanwhile.
    const std::string_view piece = piece_ = entry.next_piece(device_->traits().piece_bytes);
    lock.unlock();
    std::size_t written = 0;
    try {
      written = device_->write(piece);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a failure like any other.
    }
    lock.lock();
    piece_ = {};
    if ((progress_bytes_ += written) >= kProgressBytes) note_progress();
    return {written, written == piece.size()};
  }

  /// These two return false if the device has failed.
  bool write_kept(Lock& lock) {
    std::list<Entry> taken;  // Out of reach of `take_kept`.
    taken.splice(taken.end(), kept_, kept_.begin());
    Entry& entry = taken.front();
    kept_bytes_ -= entry.memory();
    const auto [written, is_whole] = write_next_piece(entry, lock);
    entry.offset += written;
    if (entry.rest().empty()) return is_whole;
    kept_bytes_ += entry.memory();
    kept_.splice(kept_.begin(), taken);
    return is_whole;
  }

  bool write_queued(Lock& lock, Completions& completions) {
    std::deque<Entry>& entries = lanes_.front().entries;
    in_write_ = &entries.front();
    const auto [written, is_whole] = write_next_piece(*in_write_, lock);
    if (std::exchange(in_write_, nullptr) == nullptr) {
      const bool was_counted = is_piece_counted_;
      lock.unlock();
      if (was_counted) device_->take_back();
      lock.lock();
      return true;
    }
    entries.front().offset += written;
    if (!is_whole) return false;
    if (entries.front().rest().empty()) {
      completions.add(entries.front(), 0);
      queued_bytes_ -= entries.front().chunk->text.size();
      entries.pop_front();
    }
    entries.empty() ? lanes_.pop_front() : lanes_.splice(lanes_.end(), lanes_, lanes_.begin());
    return true;
  }

  /// Returns false when the thread should end.
  bool await_work(Lock& lock, bool failed) {
    const auto has_work = [&] { return !lanes_.empty() || stuck_ || (!kept_.empty() && !failed); };
    changed_.wait_for(lock, kept_.empty() ? kRestAfter : kRetryAfter,
                      [&] { return has_work() || finishing_ || closed_; });
    if (!closed_ && (has_work() || (!kept_.empty() && !finishing_))) return true;
    lock.unlock();
    device_->rest();
    lock.lock();
    return !closed_ && has_work();
  }

  void run() {
    Completions completions;
    Lock lock{mutex_};
    for (bool failed = false; await_work(lock, failed);) {
      lock.unlock();
      const bool ready = device_->is_ready();
      lock.lock();
      if (!ready) continue;
      if (stuck_.exchange(false)) note_progress();
      failed = !kept_.empty() ? !write_kept(lock) : !lanes_.empty() && !write_queued(lock, completions);
      if (failed) give_up_all(completions);
      lock.unlock();
      completions.run();
      lock.lock();
    }
    running_ = finishing_ = false;
    changed_.notify_all();
  }

  const std::unique_ptr<Device> device_;
  const std::size_t backlog_bytes_;
  std::atomic<bool> stuck_{false};  ///< Only while the thread runs, and with no lanes.
  std::atomic<bool> lacks_thread_{false};
  std::atomic<std::size_t> queued_bytes_{0};
  std::atomic<std::size_t> kept_bytes_{0};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Lane> lanes_;  ///< Those with entries, in the order of their turns.
  std::list<Entry> kept_;
  Entry* in_write_ = nullptr;  ///< In a lane. Cleared if it is given up.
  std::string_view piece_;     ///< While the device has it.
  bool is_piece_counted_ = false;
  bool running_ = false;
  bool finishing_ = false;
  bool closed_ = false;

  // Since the device last made progress.
  std::size_t progress_bytes_ = 0;
  Clock::duration waited_{};
  std::optional<Clock::time_point> supervised_;
};

Output::Output(std::unique_ptr<Device> device, std::size_t backlog_bytes)
    : state_{std::make_shared<State>(std::move(device), backlog_bytes)} {}

Output::~Output() { state_->close(); }

bool Output::wants_text() const { return state_->wants_text(); }

void Output::submit(const void* sender, std::shared_ptr<const Chunk> chunk, Done done) {
  state_->submit(sender, {std::move(chunk), std::move(done)});
}

bool Output::is_congested() const { return state_->is_congested(); }

void Output::supervise(Clock::time_point now) { state_->supervise(now); }

bool Output::finish(Clock::time_point deadline) { return state_->finish(deadline); }

bool Output::lacks_thread() const { return state_->lacks_thread(); }

std::string Output::take_kept() { return state_->take_kept(); }

}  // namespace gpulog
