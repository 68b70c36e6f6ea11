#include "producer/session/session_core.hpp"

#include <fmt/format.h>

#include <random>

#include "reader/decode/level.hpp"
#include "sinks/output/notice.hpp"

namespace gpulog {

SessionCore::SessionCore(Settings settings, std::shared_ptr<Gpu> gpu, std::function<void()> on_host_change)
    : settings_{std::move(settings)},
      gpu_{std::move(gpu)},
      on_host_change_{std::move(on_host_change)},
      collector_{settings_.collect ? std::make_unique<Collector>() : nullptr},
      level_{settings_.level} {
  std::random_device random;
  identity_.magic = abi::kSegmentMagic;
  identity_.version = abi::kSegmentVersion;
  identity_.session = join(random(), LocalTraces::of_this_process()->process());
  identity_.pid = static_cast<u32>(getpid());
  identity_.line_every = settings_.line_every;
  Labels labels = settings_.labels;
  if (gpu_) labels.insert(gpu_->labels().begin(), gpu_->labels().end());
  std::string list;
  for (const auto& [name, value] : labels) list += fmt::format("{}{}{}{}", name, '\0', value, '\0');
  list.copy(identity_.labels, sizeof identity_.labels - 1);
  if (gpu_) binder_.emplace(*gpu_);
}

std::shared_ptr<SessionCore> SessionCore::open(Settings settings, std::shared_ptr<Gpu> gpu,
                                               std::function<void()> on_host_change) {
  const std::shared_ptr<SessionCore> session{
      new SessionCore{std::move(settings), std::move(gpu), std::move(on_host_change)}};
  SessionCore& self = *session;
  try {
    self.control_.emplace([session] { session->upkeep(); });
    self.watchdog_.emplace([session] {
      for (const auto& ring : session->rings()) ring->patience().judge();
    });
    self.tracer_.emplace(self.for_tracer(), self.settings_.traces_always);
    self.link_.emplace(self.collector(), [&self](const Message& order) { self.obey(order); });
    auto kernel_events =
        self.gpu_ ? std::make_shared<EventRing>(self.next_ring(self.gpu_.get()), self.settings_.gpu_slots) : nullptr;
    self.next_ring_number_ = 1;
    auto host_events = std::make_shared<EventRing>(self.next_ring(nullptr), self.settings_.host_slots);
    {
      const std::scoped_lock lock{self.rings_mutex_};
      self.kernel_events_ = std::move(kernel_events);
      self.host_events_ = std::move(host_events);
    }
    self.link_->announce();
    if (self.gpu_) self.watch_.emplace([session] { return session->await_upkeep(); });
    self.bind_modules();
  } catch (...) {
    self.close();
    throw;
  }
  return session;
}

Tracer::Session SessionCore::for_tracer() {
  const std::weak_ptr<SessionCore> weak = weak_from_this();
  return {.rings =
              [weak] {
                std::vector<std::shared_ptr<EventRing>> rings;
                const auto self = weak.lock();
                if (!self) return rings;
                const bool has_sites = self->binder_ && self->binder_->has_any();
                const std::scoped_lock lock{self->rings_mutex_};
                if (self->host_events_) rings.push_back(self->host_events_);
                if (self->host_events_ && has_sites) rings.push_back(self->kernel_events_);
                return rings;
              },
          .apply =
              [weak] {
                const auto self = weak.lock();
                if (!self) return;
                self->on_host_change_();
                if (self->gpu_ && !self->gpu_->is_dead()) self->set_device_handles();
              },
          .on_collected =
              [weak](u64 request) {
                const auto self = weak.lock();
                if (!self) return;
                // A session that is closing delivers all by itself, and waits for this thread.
                if (const std::shared_lock in_use{self->in_use_, std::try_to_lock}; in_use && !self->closed_) {
                  self->control_->run_once();
                  self->link_->flush();
                  self->link_->tell(Message::make(MessageType::kCollected, 0, request));
                }
              }};
}

u32 SessionCore::levels() const {
  return closed_ ? 0 : abi::levels_from(level_) | (tracer_->is_on() ? abi::kTracing : 0);
}

void SessionCore::obey(const Message& order) {
  if (order.type == MessageType::kTrace) tracer_->set_wanted_by_daemon(order.value != 0);
  if (order.type == MessageType::kCollect) tracer_->request_collection(order.value);
  if (order.type != MessageType::kLevel || order.value > kLevels) return;
  level_ = static_cast<Level>(order.value);
  control_->request();
}

bool SessionCore::has_daemon() {
  const std::shared_lock in_use{in_use_};
  return !closed_ && link_->has_daemon();
}

void SessionCore::settle_tracing() {
  const std::shared_lock in_use{in_use_};
  if (!closed_) tracer_->settle();
}

void SessionCore::collect_trace() {
  if (const std::shared_lock in_use{in_use_}; !closed_) tracer_->collect();
  flush();
}

RingContext SessionCore::next_ring(Gpu* gpu) {
  RingContext context{identity_, settings_.on_full, gpu, &link_.value()};
  context.description.ring = next_ring_number_++;
  return context;
}

std::vector<std::shared_ptr<WriterSide>> SessionCore::rings() const {
  const std::scoped_lock lock{rings_mutex_};
  std::vector<std::shared_ptr<WriterSide>> all{step_rings_.begin(), step_rings_.end()};
  if (host_events_) all.insert(all.begin(), host_events_);
  if (kernel_events_) all.push_back(kernel_events_);
  return all;
}

abi::Handle SessionCore::host_writers_handle() const {
  const std::scoped_lock lock{rings_mutex_};
  if (!host_events_) return {};
  return host_events_->handle(step_rings_.empty() ? nullptr : step_rings_.front()->step_for_host(), levels());
}

abi::Handle SessionCore::kernel_writers_handle() const {
  const std::scoped_lock lock{rings_mutex_};
  if (!kernel_events_) return {};
  return kernel_events_->handle(step_rings_.empty() ? nullptr : step_rings_.front()->counter(), levels());
}

void SessionCore::set_device_handles() {
  const std::scoped_lock setting{setting_handles_};
  if (const abi::Handle handle = kernel_writers_handle(); binder_ && handle.control != nullptr) binder_->set(handle);
}

std::string SessionCore::kernel_report() {
  flush();
  const std::shared_lock in_use{in_use_};
  return closed_ ? "" : link_->kernel_report();
}

void SessionCore::bind_modules() {
  if (!binder_) return;
  binder_->locate();
  set_device_handles();
  tracer_->settle();
}

void SessionCore::bind_compiled(cuda::Module module, cuda::Function function) {
  if (!binder_) return;
  binder_->add(gpu_->handle_in(module, function));
  set_device_handles();
  tracer_->settle();
}

bool SessionCore::await_upkeep() {
  // A session that is closing may be waiting for what the caller holds.
  const std::shared_lock in_use{in_use_, std::try_to_lock};
  return !in_use || closed_ || control_->run_once();
}

void SessionCore::upkeep() {
  release_loaded_libraries();
  on_host_change_();
  const auto all = rings();
  const auto attempt = [&](const auto& action) {
    try {
      if (!faulted_) action();
    } catch (const std::runtime_error&) {  // A busy GPU is tried again on the next round.
      faulted_ = gpu_ && gpu_->is_dead();
    }
  };
  attempt([this] { set_device_handles(); });
  for (const auto& ring : all) {
    if (ring->segment()->view().description().on_gpu == 0) {
      ring->publish();
      continue;
    }
    attempt([&ring] { ring->publish(); });
    if (faulted_) gpu_->context_exists() ? ring->note_fault() : ring->note_reset();
  }
  if (faulted_ && !gpu_->context_exists() && !std::exchange(has_told_of_reset_, true)) {
    notice(
        "cudaDeviceReset has ended the session's context, and with it the last 250 ms of its kernels' counters and "
        "failed checks; "
        "close the session before a reset, and open a new one after it");
  }
  if (!gpu_ || !binder_ || closed_ || all.empty()) return;
  attempt([this] {
    if (binder_->locate()) set_device_handles();
    if (Clock::now() < next_calibration_) return;
    next_calibration_ = Clock::now() + std::chrono::seconds{1};
    gpu_->calibrate(2);
  });
}

std::shared_ptr<StepWriterSide> SessionCore::add_step_ring(const StepPlan& plan) {
  const std::shared_lock in_use{in_use_};
  if (closed_) return nullptr;
  std::shared_ptr<StepWriterSide> ring;
  RingContext context = next_ring(gpu_.get());
  context.description.is_further = has_plain_step_ring_.exchange(true) ? 1 : 0;
  try {
    ring = std::make_shared<StepWriterSide>(context, plan);
  } catch (const std::exception& error) {
    if (context.description.is_further == 0) has_plain_step_ring_ = false;
    notice(error, "a step ring will record nothing");
    return nullptr;
  }
  {
    const std::scoped_lock lock{rings_mutex_};
    step_rings_.push_back(ring);
    publish_pauses();
  }
  control_->run_once();  // Messages may now take their step from this ring.
  return ring;
}

void SessionCore::remove(const std::vector<std::shared_ptr<WriterSide>>& rings) {
  if (control_) control_->run_once();
  std::vector<std::shared_ptr<Segment>> segments;
  segments.reserve(rings.size());
  for (const auto& ring : rings) segments.push_back(ring->segment());
  if (link_) link_->remove(segments);
  for (const auto& ring : rings) ring->patience().end();
}

void SessionCore::remove_step_ring(const std::shared_ptr<StepWriterSide>& ring) {
  const std::shared_lock in_use{in_use_};
  if (closed_) return;
  remove({ring});
  {
    const std::scoped_lock lock{rings_mutex_};
    std::erase(step_rings_, ring);
  }
  if (ring->segment()->view().description().is_further == 0) has_plain_step_ring_ = false;
  control_->run_once();
}

bool SessionCore::flush() {
  const std::shared_lock in_use{in_use_};
  if (closed_) return true;
  const bool fetched = control_->run_once();
  return link_->flush() && fetched;
}

void SessionCore::set_level(Level level) {
  const std::shared_lock in_use{in_use_};
  level_ = level;
  if (!closed_) control_->run_once();
}

void SessionCore::set_paused(bool paused) {
  const std::scoped_lock lock{rings_mutex_};
  pauses_ = std::max(pauses_ + (paused ? 1 : -1), 0);
  publish_pauses();
}

void SessionCore::publish_pauses() const {
  for (const auto& ring : step_rings_) {
    pauses_ != 0 ? ring->segment()->set_flag(abi::kPaused) : ring->segment()->clear_flag(abi::kPaused);
  }
}

void SessionCore::close(int exit_status) noexcept {
  const std::unique_lock alone{in_use_};
  if (closed_.exchange(true)) return;
  watch_.reset();
  if (tracer_) tracer_->stop();
  if (host_events_) store_shared(&host_events_->segment()->status().exit_status, static_cast<u32>(exit_status));
  survive("the last records may be missing", [this] { remove(rings()); });
  if (host_events_) host_events_->segment()->set_flag(abi::kClosed);  // Even if that failed, this is no death.
  link_.reset();
  control_.reset();
  watchdog_.reset();
  std::unique_lock lock{rings_mutex_};
  const auto last = std::tuple{std::move(kernel_events_), std::move(host_events_), std::exchange(step_rings_, {})};
  lock.unlock();  // Destroying them takes the lock that opening a session holds.
}

}  // namespace gpulog
