#include "watch.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

namespace gpulog::python {
namespace {

using tripwire::Group;
using tripwire::Part;

constexpr std::size_t kSmallBytes = 1 << 20;
constexpr std::size_t kSmallBlockBytes = 256 << 10;
constexpr std::size_t kLargeBlockBytes = 32 << 20;
constexpr std::size_t kMostSpareBytes = 64 << 20;

}  // namespace

Watch::Watch(const Object& torch, const Object& settings) : reader_{torch} {
  const auto setting = [&settings](const char* name) { return settings.attribute(Object::name(name)); };
  session_of_ = setting("session_of");
  loss_place_ = number(setting("loss_place"));
  every_ = number(setting("every"));
  limits_lines_ = setting("limits_lines").is_true();
  has_gradients_ = setting("gradients").is_true();
  has_weights_ = setting("weights").is_true();
  step_ = static_cast<u64>(setting("step").integer());

  const Object places = setting("places");
  names_.reserve(static_cast<std::size_t>(places.size()));
  for (Py_ssize_t i = 0; i < places.size(); ++i) {
    const Object place = places[i];
    names_.emplace_back(PyBytes_AsString(place[0].get()));
    places_.push_back({names_.back().c_str(), number(place[1]), number(place[2]), number(place[3])});
  }
  last_calls_.resize(places_.size());
  const Object modules = setting("parameters");
  for (Py_ssize_t i = 0; i < modules.size(); ++i)
    modules_.push_back({number(modules[i][0]), modules[i][1], modules[i][2]});
}

const Watch::Wire& Watch::wire(int device) {
  if (!wires_.contains(device)) {
    auto* session = session_of_(device).address<gpulog_session>();
    const tripwire::Options options{places_.data(), static_cast<u32>(places_.size()), every_, limits_lines_,
                                    device == kCpu};
    wires_.emplace(device, Wire{gpulog_tripwire_open(session, &options), gpulog_tripwire_close});
  }
  return wires_.at(device);
}

std::vector<View> Watch::views_of(PyObject* value) const {
  std::vector<Object> tensors;
  reader_.find(value, tensors);
  std::vector<View> views;
  for (const Object& tensor : tensors) {
    std::optional<View> view = reader_.view(tensor);
    if (view && (views.empty() || view->device == views.front().device)) views.push_back(std::move(*view));
  }
  return views;
}

void Watch::make_room(Batch& batch, int device, std::size_t probes) {
  CUstream_st* stream = reader_.stream(device);
  if (device != batch.device || stream != batch.stream || batch.held.size() + probes > tripwire::kMostProbes)
    check(batch);
  batch.device = device;
  batch.stream = stream;
}

tripwire::Inputs Watch::hold_inputs(Batch& batch, const std::vector<Object>& inputs) const {
  tripwire::Inputs held_as{};
  for (const Object& input : inputs) {
    const auto index = static_cast<std::size_t>(
        std::ranges::find(batch.held, input.get(), [](const Held& held) { return held.view.tensor.get(); }) -
        batch.held.begin());
    if (index == batch.held.size()) {
      std::optional<View> view = reader_.view(input);
      if (!view || view->device != batch.device) continue;
      batch.held.push_back({std::move(*view), {.part = Part::kInput, .group = Group::kNone, .is_lazy = true}, {}});
    }
    if (held_as.bits == 0) held_as.first = static_cast<u8>(index);
    held_as.bits |= 1U << index;
  }
  return held_as;
}

void Watch::check(Batch& batch, std::size_t earlier, u32 flags, const float* scale) {
  if (batch.held.empty() && (flags & tripwire::kEndsPass) == 0) return;
  const std::vector<Held> held = std::exchange(batch.held, {});
  batch.held.reserve(tripwire::kMostProbes);
  batch.spare_bytes = 0;
  std::vector<tripwire::Probe> probes;
  probes.reserve(held.size());
  for (const Held& each : held) {
    tripwire::Probe& probe = probes.emplace_back(each.probe);
    probe.tensor = each.view.described();
    if (probes.size() > earlier) continue;
    const bool has_moved = reader_.has_moved(each.view);
    // What was written over is no longer that module's output.
    if (has_moved || (probe.part == Part::kOutput && (!each.version || reader_.version(each.view) != each.version)))
      probe = {.tensor = probe.tensor, .part = Part::kInput, .group = Group::kNone, .is_lazy = true};
    static constexpr std::int64_t kNone = 0;
    if (has_moved) probe.tensor = {"", nullptr, 'f', 1, &kNone, nullptr};
  }
  const tripwire::Check check{probes.data(), static_cast<u32>(probes.size()), flags | batch.flags, step_, scale,
                              batch.stream};
  const Wire tripwire = is_closed_ ? nullptr : wire(batch.device);
  if (!tripwire) return;
  PyThreadState* thread = PyEval_SaveThread();  // A launch can wait for the GPU.
  gpulog_tripwire_check(tripwire.get(), &check);
  PyEval_RestoreThread(thread);
}

bool Watch::measures(int device, u32 flags) {
  const Wire& tripwire = wire(device);
  return tripwire && gpulog_tripwire_measures(tripwire.get(), flags, step_);
}

/// A hook on each leaf adds a tenth to the host's time. That is lost in the GPU's time for a large block, and in a
/// graph; and a small model in training is most likely being debugged. Generation is bound by the host most of all.
std::optional<Depth> Watch::enter_block(u32 place, u32 flags) {
  if (is_closed_ || !reader_.is_real_forward()) return std::nullopt;
  Batch& own = batch();
  check(own);
  own.is_in_block = true;
  const auto [number, bytes, device] = last_calls_.at(place);
  const bool is_eval = (flags & tripwire::kIsEval) != 0;
  if (number == 0 || bytes >= kLargeBlockBytes || (bytes <= kSmallBlockBytes && !is_eval) || measures(device, flags) ||
      reader_.is_capturing(device))
    return Depth::kLeaves;
  return is_eval ? Depth::kNone : Depth::kParents;
}

void Watch::leave(u32 place, Role role, u32 flags, PyObject* inputs, PyObject* outputs) {
  if (is_closed_ || !reader_.is_real_forward()) return;
  Batch& own = batch();
  if (role == Role::kBlock || role == Role::kRoot) own.is_in_block = false;
  std::vector<View> views = views_of(outputs);
  if (views.empty()) {
    if (!own.is_in_block && !own.held.empty()) check(own);
    if ((flags & tripwire::kEndsPass) != 0 && !wires_.empty()) turn_to(step_);
    return;
  }
  std::vector<Object> given;
  reader_.find(inputs, given, 4);
  const int device = views.front().device;
  last_calls_.at(place) = {++calls_, views.front().bytes, device};
  if ((flags & kAtOnce) != 0) check(own);
  make_room(own, device, views.size() + given.size());
  own.flags = flags & tripwire::kIsEval;
  const std::size_t earlier = own.held.size();
  for (Held& inner : own.held) {
    if (role == Role::kBlock && inner.view.bytes > kSmallBytes) inner.probe.is_lazy = true;
  }

  const tripwire::Inputs held_inputs = hold_inputs(own, given);
  const bool has_loss = role != Role::kLeaf && views.front().dimensions == 0;  // It tells of the logits beside it.
  is_training_ = (flags & (tripwire::kEndsPass | tripwire::kIsEval)) == 0;
  for (Group group = own.flags != 0 ? Group::kEval : Group::kActivation; View& view : views) {
    const bool is_lazy = has_loss && view.bytes > kSmallBytes;
    const std::optional<long long> version = own.is_in_block ? reader_.version(view) : std::nullopt;
    if (own.is_in_block && view.bytes > kSmallBytes && !reader_.needs_gradient(view)) own.spare_bytes += view.bytes;
    own.held.push_back({std::move(view),
                        {{},
                         place,
                         held_inputs,
                         Part::kOutput,
                         std::exchange(group, Group::kNone),
                         is_lazy,
                         role >= Role::kInnerParent},
                        version});
  }
  // Figures are taken at once, before anything can write over the output. A graph would then do so at each replay.
  if (!own.is_in_block || (flags & kAtOnce) != 0 || own.spare_bytes > kMostSpareBytes ||
      (measures(device, own.flags) && !reader_.is_capturing(device)))
    check(own, earlier, flags & ~kAtOnce);
}

void Watch::pass_back(u32 place, PyObject* received, PyObject* passed) {
  std::vector<View> views = views_of(passed);
  if (is_closed_ || views.empty()) return;
  std::vector<Object> given;
  reader_.find(received, given);
  Batch own;
  make_room(own, views.front().device, 0);
  const tripwire::Inputs held_inputs = hold_inputs(own, given);
  for (View& view : views)
    own.held.push_back({std::move(view), {{}, place, held_inputs, Part::kPassedBack, Group::kNone, false}, {}});
  check(own, 0, 0);
}

/// Calls `visit(place, module, parameter)`. One that came after the watch goes by its module's name.
void Watch::for_each_parameter(const auto& visit) const {
  for (const Module& module : modules_) {
    const Object alive = module.reference();
    if (alive.is_none()) continue;
    const Object parameters = alive.attribute(parameters_);
    PyObject* name = nullptr;
    PyObject* parameter = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(parameters.get(), &at, &name, &parameter) != 0;) {
      PyObject* known = PyDict_GetItem(module.places.get(), name);
      if (parameter != Py_None && known != Py_None)
        visit(known != nullptr ? number(Object::share(known)) : module.place, module.place, Object::share(parameter));
    }
  }
}

void Watch::begin_backward() {
  old_gradients_.clear();
  for_each_parameter([this](u32 /*place*/, u32 /*module*/, const Object& parameter) {
    if (const auto gradient = reader_.gradient(parameter)) old_gradients_[gradient->data] = reader_.version(*gradient);
  });
}

void Watch::end_backward(PyObject* losses, const Object& scale_on, u32 flags) {
  std::vector<std::pair<u64, Held>> found;
  std::unordered_set<const void*> seen;
  std::set<int> devices;
  for_each_parameter([&](u32 place, u32 module, const Object& parameter) {
    std::optional<View> gradient = reader_.gradient(parameter);
    const bool is_new =
        gradient && seen.insert(gradient->data).second &&
        (!old_gradients_.contains(gradient->data) || old_gradients_.at(gradient->data) != reader_.version(*gradient));
    if (is_new) devices.insert(gradient->device);
    const Group group = is_new && gradient->is_whole ? Group::kGradient : Group::kNone;
    if (is_new && has_gradients_)
      found.push_back(
          {last_calls_[module].number, {std::move(*gradient), {{}, place, {}, Part::kGradient, group, false}, {}}});
    std::optional<View> weight = has_weights_ ? reader_.view(parameter) : std::nullopt;
    if (weight && seen.insert(weight->data).second)
      found.push_back({0, {std::move(*weight), {{}, place, {}, Part::kWeight, Group::kWeight, true}, {}}});
  });
  if (!std::exchange(is_training_, false) && devices.empty()) return;  // It was another model's.
  for (View& loss : views_of(losses)) {
    if (loss.bytes <= sizeof(double) && (loss.dimensions == 0 || loss.shape[0] == 1))
      found.push_back({~0ULL, {std::move(loss), {{}, loss_place_, {}, Part::kLoss, Group::kNone, false}, {}}});
  }
  std::vector<std::pair<u64, Held>*> order;
  order.reserve(found.size());
  for (auto& each : found) order.push_back(&each);
  std::ranges::sort(order, std::greater{}, [](const auto* each) { return std::pair{each->first, each}; });

  for (const auto& [device, tripwire] : wires_) devices.insert(device);
  for (const int device : devices) {
    const Object scale = scale_on.is_none() ? scale_on : scale_on(device);
    const std::optional<View> factor = scale.is_none() ? std::nullopt : reader_.view(scale);
    const auto* address = factor ? static_cast<const float*>(factor->data) : nullptr;
    Batch own;
    make_room(own, device, 0);
    for (auto* each : order) {
      if (each->second.view.device != device) continue;
      if (own.held.size() == tripwire::kMostProbes) check(own, 0, flags, address);
      own.held.push_back(std::move(each->second));
    }
    check(own, 0, flags | tripwire::kEndsPass, address);
  }
}

void Watch::check_parameters() {
  Batch own;
  for_each_parameter([&](u32 place, u32 /*module*/, const Object& parameter) {
    std::optional<View> view = reader_.view(parameter);
    if (!view) return;
    make_room(own, view->device, 1);
    own.held.push_back({std::move(*view), {{}, place, {}, Part::kParameter, Group::kNone, false}, {}});
  });
  check(own);
}

void Watch::turn_to(u64 step) {
  is_training_ = false;
  for (const auto& [device, tripwire] : std::map{wires_}) {
    Batch own;
    make_room(own, device, 0);
    check(own, 0, tripwire::kEndsPass);
  }
  step_ = step;
}

void Watch::close() {
  is_closed_ = true;
  for (const auto& [device, tripwire] : wires_) {
    if (tripwire) gpulog_tripwire_silence(tripwire.get());
  }
  wires_.clear();
}

std::map<int, tripwire::Verdict> Watch::read() const {
  std::map<int, tripwire::Verdict> verdicts;
  for (const auto& [device, tripwire] : wires_) {
    if (tripwire) gpulog_tripwire_read(tripwire.get(), &verdicts[device]);
  }
  return verdicts;
}

}  // namespace gpulog::python
