// Finds PyTorch's tensors and their memory through Python alone, so that one build suits every PyTorch.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "object.hpp"
#include "producer/watch/tripwire_api.hpp"

namespace gpulog::python {

inline constexpr int kCpu = -1;

struct View {
  static constexpr std::size_t kMostDimensions = 8;
  Object tensor;  ///< A plain one.
  const void* data;
  char type;
  int device;
  bool is_whole;  ///< Not so for the values of a sparse tensor, which may repeat places and leave zeros out.
  std::size_t bytes;
  std::size_t dimensions;
  std::array<std::int64_t, kMostDimensions> shape;
  std::array<std::int64_t, kMostDimensions> strides;

  [[nodiscard]] gpulog_tensor described() const { return {"", data, type, dimensions, shape.data(), strides.data()}; }
};

class TensorReader {
 public:
  static constexpr int kDepth = 3;

  /// `torch` is the module gpulog.torch._tensors.
  explicit TensorReader(const Object& torch);

  /// Adds the first few tensors in `value`, looking into tuples, lists and dicts, and itself if it is a dataclass.
  void find(PyObject* value, std::vector<Object>& found, int depth = kDepth) const;

  /// Nothing for a tensor that has no floats in memory of its own: an empty, fake or batched one, say.
  [[nodiscard]] std::optional<View> view(const Object& tensor) const;

  /// It changes with each write in place. Nothing for a tensor of inference mode.
  [[nodiscard]] std::optional<long long> version(const View& view) const;
  [[nodiscard]] bool has_moved(const View& view) const;
  [[nodiscard]] std::optional<View> gradient(const Object& parameter) const;
  [[nodiscard]] bool needs_gradient(const View& view) const;

  [[nodiscard]] CUstream_st* stream(int device) const;
  [[nodiscard]] bool is_capturing(int device) const { return device != kCpu && is_capturing_().is_true(); }
  /// A checkpoint runs its forward pass again within the backward pass, and a tracer records what is asked of a tensor.
  [[nodiscard]] bool is_real_forward() const { return backward_id_().integer() < 0 && tracing_state_().is_none(); }

 private:
  [[nodiscard]] std::optional<View> plain_view(const Object& tensor) const;

  Object tensor_type_, parameter_type_, codes_, plain_, members_, stream_, is_capturing_, backward_id_, tracing_state_;
  Object data_ptr_ = Object::name("data_ptr");
  Object dtype_ = Object::name("dtype");
  Object get_device_ = Object::name("get_device");
  Object grad_ = Object::name("grad");
  Object is_contiguous_ = Object::name("is_contiguous");
  Object is_cpu_ = Object::name("is_cpu");
  Object is_cuda_ = Object::name("is_cuda");
  Object is_inference_ = Object::name("is_inference");
  Object is_neg_ = Object::name("is_neg");
  Object is_sparse_ = Object::name("is_sparse");
  Object storage_offset_ = Object::name("storage_offset");
  Object dataclass_fields_ = Object::name("__dataclass_fields__");
  Object numel_ = Object::name("numel");
  Object requires_grad_ = Object::name("requires_grad");
  Object shape_ = Object::name("shape");
  Object stride_ = Object::name("stride");
  Object version_ = Object::name("_version");
};

}  // namespace gpulog::python
