// The handles through which call sites find their session: one in each nvcc source file, and one for host threads.
#pragma once

#include <functional>
#include <map>

#include "gpulog/abi/control.hpp"
#include "gpulog/gpulog.h"
#include "producer/gpu/gpu.hpp"

namespace gpulog {

/// Static constructors and destructors call these two. The first waits for each ModuleWatch.
void add_module(gpulog_locator locate, u32 control_version);
void remove_module(gpulog_locator locate);

/// Lets go of those whose modules were not found while they were loaded. It waits for any dlopen.
void release_loaded_libraries();

/// While this lives, `action` is called after each module is added. It may be called just after its end too.
/// The calling thread holds the dynamic loader's lock, so `action` may wait for another only so long.
class ModuleWatch {
 public:
  using Action = std::function<bool()>;  ///< Returns false if it has stopped waiting.

  explicit ModuleWatch(Action action);
  ModuleWatch(const ModuleWatch&) = delete;
  ModuleWatch& operator=(const ModuleWatch&) = delete;
  ~ModuleWatch();

 private:
  Action action_;
};

/// Keeps the handles of all modules, in one context, equal to a given one.
class ModuleBinder {
 public:
  explicit ModuleBinder(Gpu& gpu) : gpu_{&gpu} {}

  /// Finds the handles of modules that are new, which loads them and so may synchronise. Call `set` afterwards.
  /// Returns whether it found any.
  bool locate();

  /// Adds a handle whose address the caller has found.
  void add(cuda::Pointer address);

  [[nodiscard]] bool has_any();

  void set(const abi::Handle& handle);

 private:
  struct Binding {
    cuda::Pointer address = 0;
    int attempts = 0;
    abi::Handle written{};
  };

  Gpu* gpu_;
  std::mutex mutex_;
  std::map<u64, Binding> bindings_;          ///< By the module's serial number.
  static constexpr u64 kAdded = 1ULL << 63;  ///< With an address, the key of one that has no serial number.
};

/// Where host threads find the current handle. A handle itself never changes.
const abi::Handle* const* host_handle();
void set_host_handle(const abi::Handle& handle);

/// Turns it off, but for the next site, which reports to the library. `hear_host_handle` ends that.
void clear_host_handle();
void hear_host_handle();

}  // namespace gpulog
