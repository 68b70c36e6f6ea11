// The Python module _watcher, with its one class.
#include "gpulog/abi/event_ring.hpp"
#include "watch.hpp"

namespace gpulog::python {
namespace {

struct Instance {
  PyObject head;
  Watch* watch;
};

/// Not noexcept: at exit, Python ends a daemon thread by unwinding it.
PyObject* guarded(const auto& body) {
  try {
    return body().release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

/// `kBody` takes the watch and a function that gives the argument at an index.
template <auto kBody>
PyObject* method(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    kBody(*reinterpret_cast<Instance*>(self)->watch,
          [arguments](Py_ssize_t index) { return Object::share(PyTuple_GetItem(arguments, index)); });
    return Object::share(Py_None);
  });
}

Object step_or_none(u64 step) {
  return step == abi::kNoStep ? Object::share(Py_None) : Object::take(PyLong_FromUnsignedLongLong(step));
}

Object as_tuple(const tripwire::Finding& finding) {
  const Object before = Object::take(PyList_New(0));
  for (u32 i = 0; i < finding.magnitudes; ++i)
    PyList_Append(before.get(),
                  Object::take(Py_BuildValue("Id", finding.before[i].place, finding.before[i].value)).get());
  return Object::take(Py_BuildValue("OKIIiiO", step_or_none(finding.step).get(), finding.sequence, finding.module,
                                    finding.tensor, static_cast<int>(finding.part), finding.is_nan ? 1 : 0,
                                    before.get()));
}

PyObject* enter_block(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    const Object given = Object::share(arguments);
    const auto depth = reinterpret_cast<Instance*>(self)->watch->enter_block(number(given[0]), number(given[1]));
    return depth ? Object::take(PyLong_FromLong(static_cast<long>(*depth))) : Object::share(Py_None);
  });
}

PyObject* read(PyObject* self, PyObject* /*arguments*/) {
  return guarded([self] {
    Object verdicts = Object::take(PyList_New(0));
    for (const auto& [device, verdict] : reinterpret_cast<Instance*>(self)->watch->read()) {
      const Object first = verdict.has_finding != 0 ? as_tuple(verdict.first) : Object::share(Py_None);
      const Object last_step = step_or_none(verdict.last_step);
      PyList_Append(
          verdicts.get(),
          Object::take(Py_BuildValue("iOKO", device, last_step.get(), verdict.is_bad_now, first.get())).get());
    }
    return verdicts;
  });
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  return guarded([&] {
    Object self = Object::take(PyType_GenericAlloc(type, 0));
    reinterpret_cast<Instance*>(self.get())->watch =
        new Watch{Object::share(PyTuple_GetItem(arguments, 0)), Object::share(PyTuple_GetItem(arguments, 1))};
    return self;
  });
}

void destroy(PyObject* self) {
  const Object type = Object::take(reinterpret_cast<PyObject*>(Py_TYPE(self)));
  delete reinterpret_cast<Instance*>(self)->watch;
  PyObject_Free(self);
}

constexpr auto kLeave = [](Watch& watch, auto given) {
  watch.leave(number(given(0)), static_cast<Role>(number(given(1))), number(given(2)), given(3).get(), given(4).get());
};
constexpr auto kPassBack = [](Watch& watch, auto given) {
  watch.pass_back(number(given(0)), given(1).get(), given(2).get());
};
constexpr auto kBeginBackward = [](Watch& watch, auto /*given*/) { watch.begin_backward(); };
constexpr auto kEndBackward = [](Watch& watch, auto given) {
  watch.end_backward(given(0).get(), given(1), number(given(2)));
};
constexpr auto kTurnTo = [](Watch& watch, auto given) { watch.turn_to(static_cast<u64>(given(0).integer())); };
constexpr auto kClose = [](Watch& watch, auto /*given*/) { watch.close(); };
constexpr auto kCheckParameters = [](Watch& watch, auto /*given*/) { watch.check_parameters(); };

PyMethodDef methods[] = {{"enter_block", enter_block, METH_VARARGS, nullptr},
                         {"leave", method<kLeave>, METH_VARARGS, nullptr},
                         {"pass_back", method<kPassBack>, METH_VARARGS, nullptr},
                         {"begin_backward", method<kBeginBackward>, METH_VARARGS, nullptr},
                         {"end_backward", method<kEndBackward>, METH_VARARGS, nullptr},
                         {"turn_to", method<kTurnTo>, METH_VARARGS, nullptr},
                         {"close", method<kClose>, METH_VARARGS, nullptr},
                         {"check_parameters", method<kCheckParameters>, METH_VARARGS, nullptr},
                         {"read", read, METH_NOARGS, nullptr},
                         {}};
PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                       {Py_tp_methods, methods},
                       {}};
PyType_Spec watch_type{"gpulog._watcher.Watch", sizeof(Instance), 0, Py_TPFLAGS_DEFAULT, slots};
PyModuleDef definition{PyModuleDef_HEAD_INIT, "_watcher", nullptr, -1};

}  // namespace
}  // namespace gpulog::python

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): Python chooses the name.
PyMODINIT_FUNC PyInit__watcher() {
  using gpulog::python::Object;
  return gpulog::python::guarded([] {
    Object module = Object::take(PyModule_Create(&gpulog::python::definition));
    const Object type = Object::take(PyType_FromSpec(&gpulog::python::watch_type));
    if (PyObject_SetAttrString(module.get(), "Watch", type.get()) != 0) throw gpulog::python::Raised{};
    return module;
  });
}
