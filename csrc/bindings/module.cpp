// torch_armops._C: what Python needs besides the operators.
#include <Python.h>

#include <deque>
#include <vector>

#include "bindings/registry.h"
#include "core/fingerprint.h"
#include "core/prepared.h"
#include "dispatch/cpu.h"

namespace armops {
namespace {

struct PythonError {};

template <class T>
T checked(T value) {
  if (PyErr_Occurred()) throw PythonError{};
  return value;
}

// Reads a tuple in which a tensor is (type code, sizes, strides).
class TupleArguments final : public Arguments {
 public:
  explicit TupleArguments(PyObject* tuple) : tuple_(tuple) {}

  Tensor tensor() override { return describe(next()); }
  Tensor optional_tensor() override {
    PyObject* value = next();
    return value == Py_None ? Tensor{} : describe(value);
  }
  Index integer() override { return checked(PyLong_AsLongLong(next())); }
  double real() override { return checked(PyFloat_AsDouble(next())); }
  bool flag() override { return checked(PyObject_IsTrue(next())); }
  Integers integers() override { return read_list(next(), PyLong_AsLongLong, integers_); }
  Reals reals() override { return read_list(next(), PyFloat_AsDouble, reals_); }
  PyObject* next() { return checked(PyTuple_GetItem(tuple_, position_++)); }

 private:
  // A single number counts as a list of one, as it does for torch.
  template <class T, class Convert>
  static std::span<const T> read_list(PyObject* list, Convert convert, std::deque<std::vector<T>>& storage) {
    std::vector<T>& values = storage.emplace_back();
    if (PyList_Check(list)) {
      for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) values.push_back(checked(convert(PyList_GetItem(list, i))));
    } else {
      values.push_back(checked(convert(list)));
    }
    return values;
  }

  Tensor describe(PyObject* description) {
    int type;
    PyObject *sizes, *strides;
    checked(PyArg_ParseTuple(description, "iOO", &type, &sizes, &strides));
    return {true, nullptr, DType(type), read_list(sizes, PyLong_AsLongLong, integers_),
            read_list(strides, PyLong_AsLongLong, integers_)};
  }

  PyObject* tuple_;
  Py_ssize_t position_ = 0;
  std::deque<std::vector<Index>> integers_;
  std::deque<std::vector<double>> reals_;
};

template <class Names, class Name>
PyObject* string_tuple(const Names& items, Name name) {
  PyObject* tuple = checked(PyTuple_New(items.size()));
  for (size_t i = 0; i < items.size(); ++i) PyTuple_SetItem(tuple, i, PyUnicode_FromString(name(items[i])));
  return tuple;
}

PyObject* available_isas(PyObject*) {
  return string_tuple(available_kernels(), [](const Kernels& k) { return k.name; });
}
PyObject* features(PyObject*) { return string_tuple(cpu_features(), std::identity{}); }
PyObject* current_isa(PyObject*) { return PyUnicode_FromString(current_kernels().name); }

PyObject* select_isa(PyObject* args) {
  const char* name;
  checked(PyArg_ParseTuple(args, "s", &name));
  select_kernels(name);
  return Py_BuildValue("");
}

PyObject* sample(PyObject* args) {
  unsigned long long address;
  Py_ssize_t element_size;
  PyObject *sizes, *strides;
  checked(PyArg_ParseTuple(args, "KnO!O!", &address, &element_size, &PyTuple_Type, &sizes, &PyTuple_Type, &strides));
  const auto dims = [](PyObject* tuple) {
    Dims values;
    for (Py_ssize_t i = 0, size = PyTuple_Size(tuple); i < size; ++i)
      values.push_back(PyLong_AsLongLong(PyTuple_GetItem(tuple, i)));
    return checked(values);
  };
  // A freed storage has no values. The operator that is given it says so.
  if (!address) return PyLong_FromLong(0);
  return PyLong_FromUnsignedLongLong(
      fingerprint(reinterpret_cast<const std::byte*>(address), element_size, dims(sizes), dims(strides)));
}

PyObject* describe_prepared(PyObject* args) {
  unsigned long long address;
  long long bytes;
  checked(PyArg_ParseTuple(args, "KL", &address, &bytes));
  return PyLong_FromLong(read_header(reinterpret_cast<const std::byte*>(address), bytes).form);
}

PyObject* plan(PyObject* args) {
  const char* name;
  PyObject* tuple;
  long long threads;
  checked(PyArg_ParseTuple(args, "sO!L", &name, &PyTuple_Type, &tuple, &threads));
  struct Reader final : CallUser {
    Summary summary;
    void use(const Call& call) override { summary = call.summary(); }
  } reader;
  for (const std::span<const Registration> known : {std::span<const Registration>(kOperators), {kQueries}}) {
    for (const Registration& registration : known) {
      if (std::string_view(registration.name) != name) continue;
      TupleArguments arguments(tuple);
      registration.plan(arguments, {current_kernels(), greater(threads, 1)}, reader);
      const Summary& s = reader.summary;
      return Py_BuildValue("ssnnnN", s.algorithm.c_str(), s.isa, Py_ssize_t(s.form), Py_ssize_t(s.prepared_bytes),
                           Py_ssize_t(s.scratch_bytes), PyBool_FromLong(s.channels_last));
    }
  }
  fail("name is '", name, "'; it must be one of our operators");
}

template <PyObject* (*Function)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* args) {
  try {
    return Function(args);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

PyMethodDef methods[] = {
    {"available_isas", guarded<available_isas>, METH_NOARGS, "The instruction sets of this CPU, best first."},
    {"cpu_features", guarded<features>, METH_NOARGS, "The optional features of this CPU that kernels use."},
    {"current_isa", guarded<current_isa>, METH_NOARGS, "The instruction set in use."},
    {"select_isa", guarded<select_isa>, METH_VARARGS, "select_isa(name)"},
    {"fingerprint", guarded<sample>, METH_VARARGS, "fingerprint(address, element_size, sizes, strides)"},
    {"describe_prepared", guarded<describe_prepared>, METH_VARARGS, "describe_prepared(address, bytes) -> form"},
    {"plan", guarded<plan>, METH_VARARGS, "plan(name, arguments, threads) -> the fields of NativePlan"},
    {},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace armops

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&armops::module); }
