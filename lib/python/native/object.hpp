// Owns a Python object. All of it needs the interpreter's lock.
#pragma once

#include <Python.h>

#include <exception>
#include <utility>

namespace gpulog::python {

/// Python's error indicator says what.
struct Raised : std::exception {};

class Object {
 public:
  Object() = default;
  Object(const Object& other) : object_{other.object_} { Py_XINCREF(object_); }
  Object(Object&& other) noexcept : object_{std::exchange(other.object_, nullptr)} {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  /// Takes the new reference that a call has returned.
  static Object take(PyObject* result) {
    if (result == nullptr) throw Raised{};
    Object owner;
    owner.object_ = result;
    return owner;
  }
  static Object share(PyObject* borrowed) {
    Py_XINCREF(borrowed);
    return take(borrowed);
  }
  static Object name(const char* text) { return take(PyUnicode_InternFromString(text)); }

  [[nodiscard]] PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  [[nodiscard]] bool is_true() const { return object_ == Py_True; }
  [[nodiscard]] bool is_none() const { return object_ == Py_None; }

  [[nodiscard]] long long integer() const {
    const long long value = PyLong_AsLongLong(object_);
    if (value == -1 && PyErr_Occurred() != nullptr) throw Raised{};
    return value;
  }
  template <class T>
  [[nodiscard]] T* address() const {
    void* value = PyLong_AsVoidPtr(object_);
    if (value == nullptr && PyErr_Occurred() != nullptr) throw Raised{};
    return static_cast<T*>(value);
  }

  [[nodiscard]] Object attribute(const Object& name) const { return take(PyObject_GetAttr(object_, name.get())); }
  [[nodiscard]] Object method(const Object& name) const {
    return take(PyObject_CallMethodObjArgs(object_, name.get(), nullptr));
  }
  Object operator()() const { return take(PyObject_CallObject(object_, nullptr)); }
  Object operator()(PyObject* argument) const { return take(PyObject_CallFunctionObjArgs(object_, argument, nullptr)); }
  Object operator()(long argument) const { return (*this)(take(PyLong_FromLong(argument)).get()); }

  [[nodiscard]] Py_ssize_t size() const { return PyObject_Size(object_); }
  Object operator[](Py_ssize_t index) const { return take(PySequence_GetItem(object_, index)); }

 private:
  PyObject* object_ = nullptr;
};

}  // namespace gpulog::python
