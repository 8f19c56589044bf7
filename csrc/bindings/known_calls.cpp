#include "bindings/known_calls.h"

#include <stdexcept>

#include "bindings/calls.h"
#include "bindings/kept_plans.h"
#include "bindings/python_tensors.h"
#include "bindings/stretches.h"

namespace armops {
namespace {

// The fields of Python's KnownCall.
enum Field { kHandle, kPlaces, kBuffers, kTensorsFromHandles, kPackage };

// Null unless they are all plain tensors.
Object signature_of(PyObject* arguments) {
  const Py_ssize_t count = checked(PyTuple_Size(arguments));
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!is_plain(PyTuple_GetItem(arguments, i))) return {};
  }
  thread_local std::vector<Index> numbers;
  numbers.clear();
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* argument = PyTuple_GetItem(arguments, i);
    Py_ssize_t first = 0;
    while (PyTuple_GetItem(arguments, first) != argument) ++first;
    const Tensor tensor = place(argument).tensor;
    numbers.insert(numbers.end(), {first, Index(tensor.type), tensor.rank()});
    numbers.insert(numbers.end(), tensor.sizes.begin(), tensor.sizes.end());
    numbers.insert(numbers.end(), tensor.strides.begin(), tensor.strides.end());
  }
  return bytes_object(numbers.data(), numbers.size() * sizeof(Index));
}

bool has_values(PyObject* dictionary, PyObject* values) {
  if (checked(PyDict_Size(dictionary)) != checked(PyTuple_Size(values))) return false;
  PyObject* value;
  for (Py_ssize_t position = 0, i = 0; PyDict_Next(dictionary, &position, nullptr, &value); ++i) {
    if (value != PyTuple_GetItem(values, i)) return false;
  }
  return true;
}

Object run(PyObject* known, PyObject* arguments) {
  const auto field = [&](Field place) { return checked(PyTuple_GetItem(known, place)); };
  const int64_t handle = checked(PyLong_AsLongLong(field(kHandle)));
  std::vector<AtenTensorHandle> inputs(checked(PyTuple_Size(field(kPlaces))));
  for (size_t i = 0; i < inputs.size(); ++i) {
    PyObject* input = checked(PyTuple_GetItem(arguments, PyLong_AsSsize_t(PyTuple_GetItem(field(kPlaces), i))));
    check(aoti_torch_new_tensor_handle(handle_of(input), &inputs[i]));
  }
  StableIValue stack[] = {stable::from(handle), stable::from(inputs), stable::from(std::vector<int64_t>())};
  {
    const WithoutGil others_may_run(true);
    run_stretch(stack, std::size(stack), 1);
  }
  std::vector<OwnedTensor> outputs = take_tensors(stack[0]);
  const Object capsules = Object::from(PyList_New(outputs.size()));
  for (size_t i = 0; i < outputs.size(); ++i)
    PyList_SetItem(capsules.get(), i, checked(PyCapsule_New(outputs[i].release(), nullptr, nullptr)));
  return call(field(kPackage), call(field(kTensorsFromHandles), capsules));
}

Object run_if_known(PyObject* calls, PyObject* buffers, PyObject* arguments) {
  if (!checked(PyDict_Size(calls)) || is_observed() || is_autocast_enabled()) return {};
  const Object signature = signature_of(arguments);
  // Another thread may drop it from the dictionary while it runs.
  const Object known = signature ? Object::borrow(PyDict_GetItem(calls, signature.get())) : Object();
  if (!known || !has_values(buffers, checked(PyTuple_GetItem(known.get(), kBuffers)))) return {};
  return run(known.get(), arguments);
}

// Errors have the types that the dispatcher gives them.
PyObject* run_if_known_for_python(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return for_python([&]() -> PyObject* {
    require(count == 3, "it is given ", count, " arguments; it must have the known calls, the buffers and a tuple");
    try {
      return or_none(run_if_known(arguments[0], arguments[1], arguments[2]));
    } catch (const std::out_of_range& error) {
      PyErr_SetString(PyExc_IndexError, error.what());
      return nullptr;
    } catch (const std::bad_alloc&) {
      return PyErr_NoMemory();
    }
  });
}

PyObject* signature(PyObject*, PyObject* arguments) {
  return for_python([&] { return or_none(signature_of(arguments)); });
}

PyMethodDef functions[] = {
    {"run_if_known", as_method(run_if_known_for_python), METH_FASTCALL,
     "run_if_known(known calls, buffers, args) -> the output, or None"},
    {"signature", signature, METH_O, "signature(args) -> bytes, or None"},
    {},
};

}  // namespace

void add_known_calls(PyObject* module) { checked(PyModule_AddFunctions(module, functions)); }

}  // namespace armops
