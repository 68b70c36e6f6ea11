#include "producer/gpu/modules.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <pthread.h>

#include <bit>
#include <cstddef>
#include <list>
#include <ranges>
#include <set>

#include "producer/session/fork.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {
namespace {

constexpr std::chrono::seconds kBetweenConstructors{1};
constexpr std::chrono::seconds kPatienceWithLibrary{3};
constexpr int kMaxAttempts = 8;  // A module cannot be found until its runtime's own constructors have run.

struct Module {
  gpulog_locator locate;
  /// Its library, if it came while a session was open and has not been found yet. With -rdc that takes a later file's
  /// constructor.
  const void* awaited_in = nullptr;
  /// Held meanwhile, since the control thread cannot have the loader's lock while a constructor waits for it.
  std::shared_ptr<void> library;
};

struct Modules {
  /// Never held across a call that may need the dynamic loader's lock: constructors take the two in the other order.
  std::mutex mutex;
  std::map<u64, Module> by_serial;
  u64 last_serial = 0;
  std::set<const ModuleWatch::Action*> watchers;

  /// Of the library whose constructors have run last.
  struct Loading {
    const void* library = nullptr;
    Clock::time_point began;
    Clock::time_point ended;  ///< In the future while one of them waits.

    [[nodiscard]] bool is_waiting() const { return ended == Clock::time_point::max(); }
    [[nodiscard]] bool may_go_on() const { return Clock::now() - kBetweenConstructors < ended; }
  } loading;
};

Modules& modules() {
  static Modules& all = *[] {
    pthread_atfork(nullptr, nullptr, [] {
      std::construct_at(&modules().mutex);
      modules().watchers.clear();
    });
    return new Modules;  // Never freed: modules leave during exit.
  }();
  return all;
}

constexpr abi::Handle kOff{};
constexpr abi::Handle kUnheard{.levels = abi::kNoSessionYet};
const abi::Handle* handle_for_host = &kUnheard;

/// Waits for a dlopen in progress to finish, and keeps the library from being unloaded meanwhile.
std::shared_ptr<void> hold_library_of(gpulog_locator locate) {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(locate), &library) == 0) return nullptr;
  void* handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return handle == nullptr ? nullptr : std::shared_ptr<void>{handle, dlclose};
}

void release_libraries_if(const std::function<bool(const Module&)>& is_due) {
  std::vector<std::shared_ptr<void>> released;  // After the mutex.
  const std::scoped_lock lock{modules().mutex};
  for (auto& [serial, module] : modules().by_serial) {
    if (module.library && is_due(module)) released.push_back(std::move(module.library));
  }
}

/// Empty too for one that cannot be held just now.
std::optional<Module> module_of(u64 serial) {
  const std::scoped_lock lock{modules().mutex};
  const auto found = modules().by_serial.find(serial);
  if (found == modules().by_serial.end() || (!found->second.library && modules().loading.is_waiting()))
    return std::nullopt;
  return found->second;
}

/// Returns whether its kernels may have been launched unheard.
bool note_found(u64 serial) {
  const std::scoped_lock lock{modules().mutex};
  const auto found = modules().by_serial.find(serial);
  const void* library = found != modules().by_serial.end() ? std::exchange(found->second.awaited_in, nullptr) : nullptr;
  return library != nullptr && (!modules().loading.is_waiting() || modules().loading.library != library);
}

void tell_of_late_library() {
  static std::atomic<bool> has_told{false};
  if (has_told.exchange(true)) return;
  notice(
      "a library was loaded while the session was open, and its first kernels may log nothing; "
      "open a second Session after loading it, which waits for them");
}

std::vector<u64> serials() {
  const std::scoped_lock lock{modules().mutex};
  const auto all = std::views::keys(modules().by_serial);
  return {all.begin(), all.end()};
}

}  // namespace

void add_module(gpulog_locator locate, u32 control_version) {
  if (control_version != abi::kControlVersion)
    return notice("some kernels were compiled for another version of libgpulog and will not log; rebuild them");
  std::unique_lock lock{modules().mutex};
  if (modules().watchers.empty()) return void(modules().by_serial[++modules().last_serial] = {locate});
  std::vector<ModuleWatch::Action> watchers;
  watchers.reserve(modules().watchers.size());
  for (const auto* watcher : modules().watchers) watchers.push_back(*watcher);
  lock.unlock();

  Dl_info library{};
  dladdr(reinterpret_cast<void*>(locate), &library);
  Module module{locate, library.dli_fbase, hold_library_of(locate)};
  locate(1);  // It may load the driver, which takes the loader's lock too.
  lock.lock();
  modules().by_serial[++modules().last_serial] = std::move(module);
  Modules::Loading& loading = modules().loading;
  const bool is_same = loading.library == library.dli_fbase && loading.may_go_on();
  loading = {library.dli_fbase, is_same ? loading.began : Clock::now(), Clock::time_point::max()};
  const Clock::time_point deadline = loading.began + kPatienceWithLibrary;
  lock.unlock();

  const bool is_in_time =
      std::ranges::all_of(watchers, [&](const auto& bind) { return Clock::now() < deadline && bind(); });
  lock.lock();
  loading.ended = Clock::now();
  lock.unlock();
  if (!is_in_time) tell_of_late_library();
  release_libraries_if([&](const Module& each) { return each.awaited_in == nullptr; });
}

void remove_module(gpulog_locator locate) {
  const std::scoped_lock lock{modules().mutex};
  for (auto each = modules().by_serial.begin(); each != modules().by_serial.end();) {
    // A library that is held gets here at exit, and must not be unloaded under its own destructor.
    if (each->second.locate == locate && each->second.library) {
      static auto& kept = *new std::list<std::shared_ptr<void>>;
      kept.push_back(each->second.library);
    }
    each = each->second.locate == locate ? modules().by_serial.erase(each) : std::next(each);
  }
}

void release_loaded_libraries() {
  release_libraries_if([](const Module& /*each*/) { return !modules().loading.may_go_on(); });
}

ModuleWatch::ModuleWatch(Action action) : action_{std::move(action)} {
  const std::scoped_lock lock{modules().mutex};
  modules().watchers.insert(&action_);
}

ModuleWatch::~ModuleWatch() {
  const std::scoped_lock lock{modules().mutex};
  modules().watchers.erase(&action_);
}

bool ModuleBinder::locate() {
  bool found = false;
  for (const u64 serial : serials()) {
    std::unique_lock lock{mutex_};
    if (bindings_[serial].address != 0 || bindings_[serial].attempts >= kMaxAttempts) continue;
    lock.unlock();
    const std::optional<Module> module = module_of(serial);
    if (!module) continue;
    const auto library = module->library ? nullptr : hold_library_of(module->locate);
    if (!module_of(serial)) continue;
    const Gpu::Scope scope{*gpu_};
    const auto address = std::bit_cast<cuda::Pointer>(module->locate(0));
    if (address != 0 && note_found(serial)) tell_of_late_library();
    lock.lock();
    Binding& binding = bindings_[serial];
    if (address != 0) binding.address = address;
    found = found || address != 0;
    if (address == 0 && !module->library && ++binding.attempts == kMaxAttempts)
      notice("some kernels will not log: their source file has no code for this GPU");
  }
  return found;
}

void ModuleBinder::add(cuda::Pointer address) {
  const std::scoped_lock lock{mutex_};
  bindings_[kAdded | address] = {address};
}

bool ModuleBinder::has_any() {
  const std::scoped_lock lock{mutex_};
  return std::ranges::any_of(bindings_, [](const auto& entry) { return entry.second.address != 0; });
}

void ModuleBinder::set(const abi::Handle& handle) {
  const std::scoped_lock lock{mutex_, modules().mutex};  // So that no module is unloaded during its copy.
  std::erase_if(bindings_,
                [](const auto& entry) { return entry.first < kAdded && !modules().by_serial.contains(entry.first); });
  constexpr std::size_t kLevelsAt = offsetof(abi::Handle, levels);
  constexpr std::size_t kRestAt = offsetof(abi::Handle, stamp);
  for (auto& [serial, binding] : bindings_) {
    if (binding.address == 0) continue;
    abi::Handle& written = binding.written;
    // The pointers go first, so that no launch finds a level on without them.
    if (written.control != handle.control || written.step != handle.step ||
        written.tracks.first != handle.tracks.first) {
      abi::Handle own = handle;
      own.own_address = std::bit_cast<void*>(binding.address);
      // A region that began in an earlier session may still need its tracks.
      const std::size_t end = handle.tracks.first != nullptr ? sizeof own : offsetof(abi::Handle, tracks.first);
      gpu_->write(binding.address + kRestAt, reinterpret_cast<const char*>(&own) + kRestAt, end - kRestAt);
    }
    if (written.levels != handle.levels) gpu_->write(binding.address + kLevelsAt, &handle.levels, sizeof handle.levels);
    written = handle;
  }
}

const abi::Handle* const* host_handle() { return &handle_for_host; }

void set_host_handle(const abi::Handle& handle) {
  // Never freed, since a thread may be in the middle of a site. There are few: levels and step rings rarely change.
  const auto held = hold_tables();
  static auto& all = *new std::list<abi::Handle>;
  const abi::Handle* chosen = &kOff;
  if (handle.levels != 0) {
    const auto known = std::ranges::find(all, handle);
    chosen = known != all.end() ? &*known : &all.emplace_back(handle);
  }
  __atomic_store_n(&handle_for_host, chosen, __ATOMIC_RELEASE);
}

void clear_host_handle() { __atomic_store_n(&handle_for_host, &kUnheard, __ATOMIC_RELEASE); }

void hear_host_handle() {
  const abi::Handle* unheard = &kUnheard;
  __atomic_compare_exchange_n(&handle_for_host, &unheard, &kOff, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

}  // namespace gpulog
