// One session: its rings, and the upkeep that they need.
#pragma once

#include <shared_mutex>

#include "producer/gpu/modules.hpp"
#include "producer/rings/event_ring.hpp"
#include "producer/rings/step_ring.hpp"
#include "producer/session/control_thread.hpp"
#include "producer/session/settings.hpp"
#include "producer/trace/tracer.hpp"

namespace gpulog {

class SessionCore : public std::enable_shared_from_this<SessionCore> {
 public:
  /// `gpu` is null for a host-only session. `on_host_change` says that host_writers_handle() may have changed.
  static std::shared_ptr<SessionCore> open(Settings settings, std::shared_ptr<Gpu> gpu,
                                           std::function<void()> on_host_change);

  /// Delivers what has been written, and turns every later call into one that does nothing.
  /// `exit_status` is the program's, if it is known to be ending.
  void close(int exit_status = 0) noexcept;

  /// Binds the modules that were loaded since the session opened. It may synchronise.
  void bind_modules();

  void bind_compiled(cuda::Module module, cuda::Function function);

  /// Null if the session is closed, or could not make the ring.
  std::shared_ptr<StepWriterSide> add_step_ring(const StepPlan& plan);
  void remove_step_ring(const std::shared_ptr<StepWriterSide>& ring);

  bool flush();
  void set_level(Level level);
  /// Pauses nest.
  void set_paused(bool paused);
  std::string kernel_report();

  [[nodiscard]] bool has_daemon();

  /// Follows a change in the process's own traces.
  void settle_tracing();
  /// Delivers all that they are owed.
  void collect_trace();

  [[nodiscard]] Gpu* gpu() const { return gpu_.get(); }
  [[nodiscard]] bool is_separate() const { return settings_.separate; }
  [[nodiscard]] Collector* collector() const { return collector_.get(); }
  [[nodiscard]] abi::Handle host_writers_handle() const;
  [[nodiscard]] abi::Handle kernel_writers_handle() const;

 private:
  SessionCore(Settings settings, std::shared_ptr<Gpu> gpu, std::function<void()> on_host_change);

  RingContext next_ring(Gpu* gpu);
  [[nodiscard]] std::vector<std::shared_ptr<WriterSide>> rings() const;
  [[nodiscard]] u32 levels() const;
  [[nodiscard]] Tracer::Session for_tracer();
  void set_device_handles();
  void publish_pauses() const;
  void obey(const Message& order);
  bool await_upkeep();
  void upkeep();
  void remove(const std::vector<std::shared_ptr<WriterSide>>& rings);

  const Settings settings_;
  const std::shared_ptr<Gpu> gpu_;
  const std::function<void()> on_host_change_;
  const std::unique_ptr<Collector> collector_;
  abi::Description identity_{};
  std::atomic<Level> level_;
  std::atomic<bool> closed_{false};
  std::atomic<u32> next_ring_number_{0};
  std::atomic<bool> has_plain_step_ring_{false};  ///< One whose series have no `ring` label.

  mutable std::mutex rings_mutex_;
  std::shared_ptr<EventRing> kernel_events_;
  std::shared_ptr<EventRing> host_events_;
  std::vector<std::shared_ptr<StepWriterSide>> step_rings_;
  int pauses_ = 0;

  std::optional<ModuleBinder> binder_;
  std::mutex setting_handles_;
  Clock::time_point next_calibration_;  ///< The control thread's own.
  bool faulted_ = false;
  bool has_told_of_reset_ = false;

  /// Calls share this, and `close` takes it alone before it ends the members below.
  std::shared_mutex in_use_;
  std::optional<ControlThread> control_;
  std::optional<ControlThread> watchdog_;  ///< Makes no CUDA call, so that nothing keeps it from releasing the writers.
  std::optional<Tracer> tracer_;           ///< Stopped, but not ended, by `close`.
  std::optional<Link> link_;
  std::optional<ModuleWatch> watch_;
};

}  // namespace gpulog
