#include "producer/session/sessions.hpp"

#include <cstdlib>
#include <list>

#include "producer/gpu/tools.hpp"
#include "producer/session/unheard.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {
namespace {

struct Sessions {
  struct Entry {
    std::shared_ptr<SessionCore> session;
    int users;
  };
  const u64 generation = fork_generation();
  std::mutex changing;  ///< Held while a session opens or closes, which takes time.
  std::mutex mutex;     ///< Held briefly. Changing `open` takes both.
  std::list<Entry> open;
  ChildCleanup in_child{clear_host_handle};
};

/// Never freed, since sessions close during exit. A forked child starts afresh.
Sessions& sessions() {
  static std::atomic<Sessions*> current{nullptr};
  if (const Sessions* known = current; known == nullptr || known->generation != fork_generation()) {
    const auto held = hold_forks();
    if (current == known) current = new Sessions;
  }
  return *current;
}

/// Host threads log to the oldest session.
void update_host_handle() {
  const std::scoped_lock lock{sessions().mutex};
  const auto oldest =
      std::ranges::find_if(sessions().open, [](const Sessions::Entry& entry) { return !entry.session->is_separate(); });
  set_host_handle(oldest == sessions().open.end() ? abi::Handle{} : oldest->session->host_writers_handle());
}

std::atomic<int> exit_status{0};

/// The GPU whose session closed last, and when.
std::atomic<const Gpu*> last_gpu{nullptr};
std::atomic<Clock::time_point> last_closed{};

void tell_if_busy(const Gpu& gpu, bool is_exiting) {
  static std::atomic<bool> told{false};
  survive("records of kernels that are still running will be missing", [&] {
    if (told || gpu.is_dead() || gpu.await_work(std::chrono::milliseconds{10}, is_exiting) || told.exchange(true))
      return;
    notice(is_exiting ? "the GPU was still at work when the program ended, so any records that were yet to come are "
                        "missing; synchronise first"
                      : "the GPU was still at work when the session closed, so any records that were yet to come are "
                        "missing; synchronise first");
  });
}

void close(SessionCore& session) {
  Gpu* gpu = session.gpu();
  if (gpu != nullptr && !is_under_sanitizer()) tell_if_busy(*gpu, false);
  session.close(exit_status);
  if (gpu == nullptr) return;
  last_gpu = gpu;
  last_closed = Clock::now();
  if (is_under_sanitizer() && gpu->context_exists()) survive("its memory stays allocated", [gpu] { gpu->release(); });
}

/// It allocates nothing, so that a job which is out of memory can still close.
void close_where(const auto& predicate) {
  Sessions& all = sessions();
  const std::scoped_lock changing{all.changing};
  std::list<Sessions::Entry> closing;
  {
    const std::scoped_lock lock{all.mutex};
    for (auto next = all.open.begin(); next != all.open.end();) {
      if (const auto entry = next++; predicate(*entry)) closing.splice(closing.end(), all.open, entry);
    }
  }
  survive("host threads may log to a closed session", update_host_handle);
  for (const Sessions::Entry& entry : closing) close(*entry.session);
}

/// Exit handlers run in reverse, so one that is registered after CUDA has started runs while CUDA still works.
template <bool kUsesCuda>
void close_at_exit() {
  static const pid_t kOwner = getpid();
  static const int kRegistered = on_exit(
      [](int status, void* /*unused*/) {
        if ((status & 0xff) != 0) exit_status = status & 0xff;
        survive("the last records may be missing", [] {
          close_where([](const Sessions::Entry& entry) { return (entry.session->gpu() != nullptr) == kUsesCuda; });
        });
        // Only now can non-blocking streams be asked. A session that closed long ago was not cut short by the exit.
        if (kUsesCuda && kOwner == getpid() && Clock::now() - last_closed.load() < std::chrono::seconds{1})
          tell_if_busy(*last_gpu, true);
      },
      nullptr);
  (void)kRegistered;
}

std::shared_ptr<Gpu> find_gpu(const Settings& settings) {
  try {
    return Gpu::current(settings.gpu);
  } catch (const std::runtime_error& error) {
    // Where there is no GPU at all, a host-only session is what the program expects.
    if (cuda::driver_in_use() && fork_generation() == 0) notice(error, "kernels will not log");
    return nullptr;
  }
}

std::shared_ptr<SessionCore> join(const Settings& settings, const std::shared_ptr<Gpu>& gpu) {
  Sessions& all = sessions();
  const auto twin = std::ranges::find_if(all.open, [&](const Sessions::Entry& entry) {
    return entry.session->gpu() == gpu.get() && !entry.session->is_separate() && !settings.separate;
  });
  if (twin != all.open.end()) {
    if (settings.collect && twin->session->collector() == nullptr)
      throw std::invalid_argument{
          "cannot collect: a session that does not is already open; open the collecting one first"};
    twin->session->bind_modules();
    ++twin->users;
    return twin->session;
  }
  std::list<Sessions::Entry> opened{{nullptr, 1}};
  auto session = opened.front().session = SessionCore::open(settings, gpu, update_host_handle);
  {
    const std::scoped_lock lock{all.mutex};
    all.open.splice(all.open.end(), opened);
  }
  gpu ? close_at_exit<true>() : close_at_exit<false>();
  session->settle_tracing();
  survive("host threads will log late", update_host_handle);
  return session;
}

}  // namespace

std::shared_ptr<SessionCore> join_session(const Settings& settings) {
  if (settings.disabled) return nullptr;
  // Before the lock: starting CUDA may load a profiler, which opens a session of its own.
  const std::shared_ptr<Gpu> gpu = settings.host_only ? nullptr : find_gpu(settings);
  const std::scoped_lock changing{sessions().changing};
  return join(settings, gpu);
}

void close_all(int status) {
  exit_status = status & 0xff;
  close_where([](const Sessions::Entry& /*entry*/) { return true; });
}

std::shared_ptr<SessionCore> current_session() {
  const std::scoped_lock lock{sessions().mutex};
  std::shared_ptr<SessionCore> host_only;
  for (const Sessions::Entry& entry : sessions().open) {
    if (entry.session->gpu() == nullptr && !entry.session->is_separate()) host_only = entry.session;
    if (entry.session->gpu() != nullptr && entry.session->gpu()->is_current()) return entry.session;
  }
  if (!host_only) note_unheard();
  return host_only;
}

std::vector<std::shared_ptr<SessionCore>> open_sessions() {
  std::vector<std::shared_ptr<SessionCore>> open;
  const std::scoped_lock lock{sessions().mutex};
  for (const Sessions::Entry& entry : sessions().open) open.push_back(entry.session);
  return open;
}

void leave_session(const std::shared_ptr<SessionCore>& session) {
  close_where([&session](Sessions::Entry& entry) { return entry.session == session && --entry.users == 0; });
}

}  // namespace gpulog
