// One watched model: turns what its modules return, and its gradients, into few checks of a tripwire.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <thread>

#include "tensor_reader.hpp"

namespace gpulog::python {

inline u32 number(const Object& value) { return static_cast<u32>(value.integer()); }

/// What a module is to its model. A launch costs as much as a small layer, so a block's are checked together at its
/// end; and since a bad value shows in the block's output, the large ones are read only if that is bad.
enum class Role : u8 { kLeaf, kParent, kBlock, kRoot, kInnerParent, kInnerLeaf };

/// Which of the modules within a block have their hooks.
enum class Depth : u8 { kNone, kParents, kLeaves };

/// Beside tripwire::Flags: the tensors may be written over unseen, as a compiled graph's are.
inline constexpr u32 kAtOnce = 8;

class Watch {
 public:
  /// `settings` is a gpulog.torch._places.Settings.
  Watch(const Object& torch, const Object& settings);

  /// Returns the hooks that this call should have, if it is one that counts.
  std::optional<Depth> enter_block(u32 place, u32 flags);
  /// `flags` are tripwire::Flags.
  void leave(u32 place, Role role, u32 flags, PyObject* inputs, PyObject* outputs);
  void pass_back(u32 place, PyObject* received, PyObject* passed);

  void begin_backward();
  /// `scale_on` gives a loss scaler's scale on a device, or is None.
  void end_backward(PyObject* losses, const Object& scale_on, u32 flags);

  void check_parameters();

  /// Ends the pass, before `step` begins.
  void turn_to(u64 step);
  /// Writes nothing more, not even for checks that are queued or captured.
  void close();

  /// By device.
  [[nodiscard]] std::map<int, tripwire::Verdict> read() const;

 private:
  using Wire = std::shared_ptr<tripwire::Tripwire>;

  struct Held {
    View view;
    tripwire::Probe probe;
    std::optional<long long> version;
  };

  /// What one thread has yet to check, all on one stream.
  struct Batch {
    std::vector<Held> held;
    int device = kCpu;
    CUstream_st* stream = nullptr;
    std::size_t spare_bytes = 0;  ///< Of what autograd would not have kept alive anyway.
    bool is_in_block = false;
    u32 flags = 0;
  };

  struct Module {
    u32 place;
    Object reference;  ///< A weak one. Its parameters are looked up each time, since they may be replaced.
    Object places;     ///< Of its parameters, by their names.
  };

  const Wire& wire(int device);
  bool measures(int device, u32 flags);
  Batch& batch() { return batches_[std::this_thread::get_id()]; }
  std::vector<View> views_of(PyObject* value) const;
  void make_room(Batch& batch, int device, std::size_t probes);
  tripwire::Inputs hold_inputs(Batch& batch, const std::vector<Object>& inputs) const;
  /// The first `earlier` were held while the model ran on.
  void check(Batch& batch, std::size_t earlier, u32 flags, const float* scale = nullptr);
  void check(Batch& batch) { check(batch, batch.held.size(), 0); }
  void for_each_parameter(const auto& visit) const;

  TensorReader reader_;
  Object session_of_;
  Object parameters_ = Object::name("_parameters");
  std::vector<std::string> names_;
  std::vector<tripwire::Place> places_;
  u32 loss_place_;
  u32 every_;
  bool limits_lines_, has_gradients_, has_weights_;
  u64 step_;
  bool is_closed_ = false;
  bool is_training_ = false;  ///< A pass is open that a backward pass should end.

  std::vector<Module> modules_;
  struct LastCall {
    u64 number = 0;  ///< They give the order of the gradients.
    std::size_t bytes = 0;
    int device = kCpu;
  };
  std::vector<LastCall> last_calls_;  ///< By place.
  u64 calls_ = 0;
  std::map<const void*, std::optional<long long>> old_gradients_;  ///< Their versions, before the backward pass.
  std::map<int, Wire> wires_;
  std::map<std::thread::id, Batch> batches_;
};

}  // namespace gpulog::python
