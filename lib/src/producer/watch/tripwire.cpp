// The host's side of a tripwire.
#include <bit>
#include <list>
#include <set>

#include "producer/api/guard.hpp"
#include "producer/api/handles.hpp"
#include "producer/api/run_time_site.hpp"
#include "producer/watch/judge.hpp"
#include "producer/watch/tensors.hpp"

namespace gpulog::tripwire {
namespace {

constexpr std::array kGroups{"activation", "eval", "gradient", "weight"};

/// Memory that the host writes and the judge reads.
template <class T>
struct Table {
  T* host;
  T* judges;
};

}  // namespace

class Tripwire {
 public:
  Tripwire(gpulog_session session, const Options& options)
      : session_{std::move(session)}, gpu_{options.on_host ? nullptr : session_.core->gpu()} {
    const std::span given{options.places, options.count};
    std::set<u32> names;
    for (const Place& place : given) names.insert(place.summed_in);
    most_slots_ = std::min<std::size_t>(kGroups.size() * names.size(), detail::kNoSlot);
    slots_.resize(given.size(), {detail::kNoSlot, detail::kNoSlot, detail::kNoSlot, detail::kNoSlot});

    const auto places = table<Place>(given.size());
    for (std::size_t i = 0; const Place& place : given) {
      const std::string_view name = std::string_view{place.name}.substr(0, kMostNameBytes);
      const auto text = table<char>(name.size() + 1);
      name.copy(text.host, name.size());
      places_.push_back({text.host, place.parent, place.end, place.summed_in});
      places.host[i++] = {text.judges, place.parent, place.end, place.summed_in};
    }
    board_ = table<detail::TripwireBoard>(1);
    board_.host->verdict.last_step = abi::kNoStep;
    sites_ = table<detail::FigureSites>(most_slots_);
    lasting_.memory = own<detail::TripwireMemory>(1);
    lasting_.marks = own<detail::Mark>(given.size());
    lasting_.slots = own<detail::Slot>(most_slots_);
    lasting_.board = board_.judges;
    lasting_.places = places.judges;
    lasting_.sites = sites_.judges;
    lasting_.every = options.every;
    lasting_.limits_lines = options.limits_lines;
    make_sites(handle());
  }

  void silence() const { detail::store(&board_.host->is_closed, 1); }

  /// Not so in a forked child.
  [[nodiscard]] bool is_usable() const { return is_own(session_); }

  void check(const Check& check) {
    static std::atomic<u64> sequence{0};
    detail::TripwireLaunch launch = lasting_;
    launch.handle = handle();
    if ((launch.handle.levels & abi::kSessionOpen) == 0) return;
    launch.sequence = ++sequence;
    launch.flags = check.flags;
    launch.scale = check.scale;
    std::unique_lock lock{mutex_};
    for (const Probe& probe : std::span{check.probes, std::min(check.count, kMostProbes)}) {
      launch.probes[launch.count++] = {simplified(probe.tensor),      probe.place,       probe.inputs.bits,
                                       slot_of(probe, launch.handle), probe.part,        probe.is_lazy,
                                       probe.is_occasional,           probe.inputs.first};
    }
    if (check.count != 0) expected_.open((check.flags & kIsEval) != 0, check.step, launch.every);
    if ((check.flags & kEndsPass) != 0) expected_.is_open = false;
    if (gpu_ == nullptr) return check_on_host(launch);
    lock.unlock();
    check_on_gpu(launch, check.stream);
  }

  bool measures(u32 flags, u64 step) {
    const std::scoped_lock lock{mutex_};
    detail::Schedule schedule = expected_;
    schedule.open((flags & kIsEval) != 0, step, lasting_.every);
    return schedule.measures_outputs;
  }

  [[nodiscard]] Verdict read() const {
    const Verdict& shared = board_.host->verdict;
    Verdict verdict{detail::load(&shared.last_step), detail::load(&shared.is_bad_now),
                    detail::load(&shared.has_finding)};
    if (verdict.has_finding != 0) verdict.first = shared.first;
    return verdict;
  }

 private:
  [[nodiscard]] abi::Handle handle() const {
    return gpu_ == nullptr ? session_.core->host_writers_handle() : session_.core->kernel_writers_handle();
  }

  /// Zeroed memory that is the judge's alone.
  template <class T>
  T* own(std::size_t count) {
    if (gpu_ != nullptr) return std::bit_cast<T*>(gpu_->allocate(count * sizeof(T)));
    return reinterpret_cast<T*>(host_memory_.emplace_back(count * sizeof(T)).data());
  }

  template <class T>
  Table<T> table(std::size_t count) {
    if (gpu_ == nullptr) {
      T* both = own<T>(count);
      return {both, both};
    }
    const Gpu::Mapped memory = gpu_->allocate_mapped(count * sizeof(T));
    return {reinterpret_cast<T*>(memory.host), std::bit_cast<T*>(memory.device)};
  }

  void make_sites(const abi::Handle& handle) const {
    const auto line = [&](Level level, const std::string& format, const std::string& signature) {
      return RunTimeSite::of({abi::SiteKind::kFinding, level, abi::Syntax::kBraces, "watch", 0, "tripwire", "",
                              format.c_str(), signature.c_str()})
          .in(handle, gpu_);
    };
    std::string format;
    std::string signature = "sssss";
    for (u32 magnitudes = 0; magnitudes <= kMagnitudes; ++magnitudes, signature += "sd") {
      format += detail::kFindingFormats[magnitudes];
      board_.host->findings[magnitudes] = line(Level::kError, format + "{}", signature + "s");
    }
    board_.host->recovery = line(Level::kInfo, "all is finite again; passes that had NaN or Inf: {passes}", "Q");
    board_.host->harmless =
        line(Level::kInfo, "that reached no result, so from now on it is passed over at {tensor}", "s");
    board_.host->tally = RunTimeSite::of({.kind = abi::SiteKind::kFigures,
                                          .function = "tripwire",
                                          .name = places_[0].name,
                                          .format = "nan\ninf\nminus_inf\noverflows",
                                          .signature = "IIII"})
                             .in(handle, gpu_);
  }

  u16 slot_of(const Probe& probe, const abi::Handle& handle) {
    const u32 place = places_.at(probe.place).summed_in;
    if (probe.group == Group::kNone || place == kNoPlace || lasting_.every == 0) return detail::kNoSlot;
    const auto group = static_cast<std::size_t>(probe.group);
    u16& slot = slots_.at(place).at(group);
    if (slot == detail::kNoSlot && used_slots_ < most_slots_) {
      sites_.host[used_slots_] =
          figure_sites(abi::SiteKind::kSampledFigures, kGroups.at(group), places_[place].name, handle, gpu_);
      slot = used_slots_++;
    }
    return slot;
  }

  static void check_on_host(const detail::TripwireLaunch& launch) {
    detail::TripwireState& state = launch.memory->state;
    detail::Schedule schedule = state.schedule;
    const u64 step = detail::load(launch.handle.step);
    launch.open(schedule, step);
    detail::Readings readings{};
    bool is_tripped = false;
    for (u32 i = 0; i < launch.count; ++i) {
      const detail::Probe& probe = launch.probes[i];
      readings.is_measured[i] = probe.is_measured(schedule);
      readings.is_read[i] = readings.is_measured[i] || !probe.is_lazy;
      if (readings.is_measured[i]) readings.figures[i] = measure_on_host(probe.tensor, launch.scale_of(probe));
      if (readings.is_read[i]) readings.extremes[i] = extremes_on_host(probe.tensor);
      is_tripped = is_tripped || is_tripped_by(launch, state, probe, readings.extremes[i]);
    }
    for (u32 i = 0; is_tripped && i < launch.count; ++i) {
      if (!std::exchange(readings.is_read[i], true)) readings.extremes[i] = extremes_on_host(launch.probes[i].tensor);
    }
    detail::Judge{launch, state, step}.judge(readings);
  }

  void check_on_gpu(detail::TripwireLaunch& launch, cuda::Stream stream) const {
    std::vector<detail::Tensor*> always;
    std::vector<detail::Tensor*> seldom;
    for (detail::Probe& probe : std::span{launch.probes, launch.count}) {
      if (!probe.is_lazy || probe.slot != detail::kNoSlot) (probe.is_lazy ? seldom : always).push_back(&probe.tensor);
    }
    const u32 resident = resident_blocks(*gpu_);
    const u32 blocks = assign_blocks(seldom, assign_blocks(always, 0, resident), resident / 4);
    launch.space = std::bit_cast<detail::WatchSpace*>(gpu_->workspaces().of(stream, sizeof(detail::WatchSpace)));
    void* arguments = &launch;
    gpu_->launch_grid("gpulog_kernel_tripwire", {std::max(blocks, 1U), 1, 1}, detail::kWatchThreads, stream,
                      &arguments);
  }

  detail::TripwireLaunch lasting_{};  ///< What is the same in each.
  gpulog_session session_;
  Gpu* gpu_;
  std::list<std::vector<std::byte>> host_memory_;
  std::vector<Place> places_;
  Table<detail::TripwireBoard> board_{};
  Table<detail::FigureSites> sites_{};
  std::size_t most_slots_ = 0;

  std::mutex mutex_;
  std::vector<std::array<u16, kGroups.size()>> slots_;  ///< By place and group.
  u16 used_slots_ = 0;
  detail::Schedule expected_{};
};

}  // namespace gpulog::tripwire

using gpulog::tripwire::Tripwire;

Tripwire* gpulog_tripwire_open(gpulog_session* session, const gpulog::tripwire::Options* options) {
  return gpulog::guarded<Tripwire*>("a model is not watched", nullptr, [&]() -> Tripwire* {
    const gpulog::SessionCore* core = gpulog::core_of(session);
    if (core == nullptr) return nullptr;
    const auto handle = options->on_host ? core->host_writers_handle() : core->kernel_writers_handle();
    return handle.levels == 0 ? nullptr : new Tripwire{*session, *options};
  });
}

void gpulog_tripwire_close(Tripwire* tripwire) {
  if (tripwire != nullptr && tripwire->is_usable()) delete tripwire;
}

void gpulog_tripwire_silence(Tripwire* tripwire) {
  if (tripwire->is_usable()) tripwire->silence();
}

void gpulog_tripwire_check(Tripwire* tripwire, const gpulog::tripwire::Check* check) {
  gpulog::survive("some of a model's tensors are not watched", [&] {
    if (tripwire->is_usable()) tripwire->check(*check);
  });
}

bool gpulog_tripwire_measures(Tripwire* tripwire, gpulog::u32 flags, gpulog::u64 step) {
  return tripwire->is_usable() && tripwire->measures(flags, step);
}

void gpulog_tripwire_read(Tripwire* tripwire, gpulog::tripwire::Verdict* verdict) { *verdict = tripwire->read(); }
