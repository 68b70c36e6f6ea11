#include "producer/gpu/modules.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <pthread.h>

#include <bit>
#include <cstddef>
#include <list>
#include <set>

#include "producer/session/fork.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {
namespace {

constexpr int kMaxAttempts = 8;  // A module cannot be found until its runtime's own constructors have run.

struct Modules {
  /// Never held across a call that may need the dynamic loader's lock: constructors take the two in the other order.
  std::mutex mutex;
  std::map<u64, gpulog_locator> locators;
  u64 last_serial = 0;
  std::set<const std::function<void()>*> watchers;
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

}  // namespace

void add_module(gpulog_locator locate, u32 control_version) {
  if (control_version != abi::kControlVersion)
    return notice("some kernels were compiled for another version of libgpulog and will not log; rebuild them");
  const std::scoped_lock lock{modules().mutex};
  modules().locators[++modules().last_serial] = locate;
  for (const auto* watcher : modules().watchers) (*watcher)();
}

void remove_module(gpulog_locator locate) {
  const std::scoped_lock lock{modules().mutex};
  std::erase_if(modules().locators, [locate](const auto& entry) { return entry.second == locate; });
}

ModuleWatch::ModuleWatch(std::function<void()> action) : action_{std::move(action)} {
  const std::scoped_lock lock{modules().mutex};
  modules().watchers.insert(&action_);
}

ModuleWatch::~ModuleWatch() {
  const std::scoped_lock lock{modules().mutex};
  modules().watchers.erase(&action_);
}

bool ModuleBinder::locate() {
  const auto registered = [] {
    const std::scoped_lock lock{modules().mutex};
    return modules().locators;
  };
  bool found = false;
  for (const auto& [serial, locator] : registered()) {
    std::unique_lock lock{mutex_};
    if (bindings_[serial].address != 0 || bindings_[serial].attempts >= kMaxAttempts) continue;
    lock.unlock();
    const auto library = hold_library_of(locator);
    if (!registered().contains(serial)) continue;
    const Gpu::Scope scope{*gpu_};
    const auto address = std::bit_cast<cuda::Pointer>(locator());
    lock.lock();
    Binding& binding = bindings_[serial];
    if (address != 0) binding.address = address;
    found = found || address != 0;
    if (address == 0 && ++binding.attempts == kMaxAttempts)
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
                [](const auto& entry) { return entry.first < kAdded && !modules().locators.contains(entry.first); });
  constexpr std::size_t kLevelsAt = offsetof(abi::Handle, levels);
  constexpr std::size_t kRestAt = offsetof(abi::Handle, stamp);
  for (auto& [serial, binding] : bindings_) {
    if (binding.address == 0) continue;
    abi::Handle& written = binding.written;
    // The pointers go first, so that no launch finds a level on without them.
    if (written.control != handle.control || written.step != handle.step ||
        written.tracks.heads != handle.tracks.heads) {
      abi::Handle own = handle;
      own.own_address = std::bit_cast<void*>(binding.address);
      // A region that began in an earlier session may still need its tracks.
      const std::size_t end = handle.tracks.heads != nullptr ? sizeof own : offsetof(abi::Handle, tracks);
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
