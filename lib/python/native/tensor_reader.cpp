#include "tensor_reader.hpp"

#include <bit>

namespace gpulog::python {
namespace {

/// Two such lists fit one check.
constexpr std::size_t kMostTensors = tripwire::kMostProbes / 2;

/// A tensor that cannot be asked is passed over, but Ctrl-C is not.
template <class Result, class Ask>
std::optional<Result> unless_refused(const Ask& ask) {
  try {
    return ask();
  } catch (const Raised&) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw;
    PyErr_Clear();
    return std::nullopt;
  }
}

}  // namespace

TensorReader::TensorReader(const Object& torch)
    : tensor_type_{torch.attribute(Object::name("Tensor"))},
      parameter_type_{torch.attribute(Object::name("Parameter"))},
      codes_{torch.attribute(Object::name("CODES"))},
      plain_{torch.attribute(Object::name("plain"))},
      members_{torch.attribute(Object::name("members"))},
      stream_{torch.attribute(Object::name("current_stream"))},
      is_capturing_{torch.attribute(Object::name("is_capturing"))},
      backward_id_{torch.attribute(Object::name("backward_id"))},
      tracing_state_{torch.attribute(Object::name("tracing_state"))} {}

void TensorReader::find(PyObject* value, std::vector<Object>& found, int depth) const {
  if (found.size() == kMostTensors) return;
  if (PyObject_TypeCheck(value, reinterpret_cast<PyTypeObject*>(tensor_type_.get())) != 0)
    return found.push_back(Object::share(value));
  if (depth == 0) return;
  constexpr Py_ssize_t kMostItems = 32;
  if (PyTuple_Check(value) || PyList_Check(value)) {
    const auto item = PyTuple_Check(value) ? PyTuple_GetItem : PyList_GetItem;
    for (Py_ssize_t i = 0, size = std::min(Py_SIZE(value), kMostItems); i < size; ++i)
      find(item(value, i), found, depth - 1);
  } else if (PyDict_Check(value)) {
    PyObject* item = nullptr;
    for (Py_ssize_t at = 0; at < kMostItems && PyDict_Next(value, &at, nullptr, &item) != 0;)
      find(item, found, depth - 1);
  } else if (depth == kDepth && value != Py_None &&
             PyObject_HasAttr(reinterpret_cast<PyObject*>(Py_TYPE(value)), dataclass_fields_.get()) != 0) {
    find(members_(value).get(), found, depth);
  }
}

std::optional<View> TensorReader::plain_view(const Object& tensor) const {
  PyObject* code = PyDict_GetItem(codes_.get(), tensor.attribute(dtype_).get());
  if (code == nullptr || code == Py_None) return std::nullopt;
  View view{tensor, tensor.method(data_ptr_).address<void>(), PyBytes_AsString(PyTuple_GetItem(code, 0))[0], kCpu,
            true};
  if (tensor.attribute(is_cuda_).is_true()) {
    view.device = static_cast<int>(tensor.method(get_device_).integer());
  } else if (!tensor.attribute(is_cpu_).is_true()) {
    return std::nullopt;
  }
  view.dimensions = 1;
  view.shape[0] = tensor.method(numel_).integer();
  view.strides[0] = 1;
  const long item_bytes = PyLong_AsLong(PyTuple_GetItem(code, 1));
  view.bytes = static_cast<std::size_t>(view.shape[0] * item_bytes);
  // With no storage, the address is the offset alone, and so lower than nearly any real one.
  const auto address = std::bit_cast<long long>(view.data);
  if (view.bytes == 0 || (address < 1LL << 40 && address <= tensor.method(storage_offset_).integer() * item_bytes))
    return std::nullopt;
  if (view.shape[0] != 1 && tensor.method(is_contiguous_).is_true()) return view;

  const Object shape = tensor.attribute(shape_);
  const Object strides = tensor.method(stride_);
  view.dimensions = static_cast<std::size_t>(shape.size());
  if (view.dimensions > View::kMostDimensions || tensor.method(is_neg_).is_true()) return std::nullopt;
  for (std::size_t i = 0; i < view.dimensions; ++i) {
    view.shape.at(i) = shape[static_cast<Py_ssize_t>(i)].integer();
    view.strides.at(i) = strides[static_cast<Py_ssize_t>(i)].integer();
  }
  return view;
}

std::optional<View> TensorReader::view(const Object& tensor) const {
  const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(tensor.get()));
  if (type == tensor_type_.get() || type == parameter_type_.get()) {
    const auto has_no_floats = [&] { return PyDict_GetItem(codes_.get(), tensor.attribute(dtype_).get()) == nullptr; };
    if (auto view = unless_refused<View>([&] { return plain_view(tensor); }); view || has_no_floats()) return view;
  }
  return unless_refused<View>([&] {
    const Object plain = plain_(tensor.get());
    std::optional<View> view = plain.is_none() ? std::nullopt : plain_view(plain);
    if (view) view->is_whole = !tensor.attribute(is_sparse_).is_true();
    return view;
  });
}

std::optional<long long> TensorReader::version(const View& view) const {
  if (view.tensor.method(is_inference_).is_true()) return std::nullopt;
  return view.tensor.attribute(version_).integer();
}

bool TensorReader::has_moved(const View& view) const {
  return unless_refused<const void*>([&] { return view.tensor.method(data_ptr_).address<void>(); }) != view.data;
}

std::optional<View> TensorReader::gradient(const Object& parameter) const {
  return unless_refused<View>([&] {
    const Object gradient = parameter.attribute(grad_);
    return gradient.is_none() ? std::nullopt : view(gradient);
  });
}

bool TensorReader::needs_gradient(const View& view) const { return view.tensor.attribute(requires_grad_).is_true(); }

CUstream_st* TensorReader::stream(int device) const {
  return device == kCpu ? nullptr : stream_(device).address<CUstream_st>();
}

}  // namespace gpulog::python
