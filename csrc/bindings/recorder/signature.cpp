#include "bindings/recorder/signature.h"

#include "bindings/recorder/hooks.h"

namespace armops::recorder {
namespace {

constexpr int kMaxDepth = 4;  // A list may hold itself.
constexpr Py_ssize_t kMaxItems = 1024;

bool is_enumeration(PyObject* argument) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(hooks.enumeration_types); ++i) {
    if (has_type(argument, PyTuple_GetItem(hooks.enumeration_types, i))) return true;
  }
  return false;
}

// NumPy's scalars, which come from a model's arithmetic on sizes.
bool is_numpy_integer(PyObject* argument) {
  const Object name = Object::from(PyObject_Str(reinterpret_cast<PyObject*>(Py_TYPE(argument))));
  return PyUnicode_CompareWithASCIIString(name.get(), "<class 'numpy.int64'>") == 0;
}

}  // namespace

void Signature::read(const Known& known, PyObject* arguments, PyObject* keywords) {
  bytes.clear();
  operands.clear();
  is_opaque = has_pending = has_weight = has_out = false;
  add(known, arguments, 0);
  PyObject *name, *argument;
  for (Py_ssize_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &argument);) {
    has_out = has_out || (argument != Py_None && PyUnicode_CompareWithASCIIString(name, "out") == 0);
    add_text(name);
    add(known, argument, 1);
  }
}

void Signature::add(const Known& known, PyObject* argument, int depth) {
  if (has_type(argument, hooks.pending_type) || has_type(argument, hooks.tensor_type) ||
      has_type(argument, hooks.parameter_type)) {
    add_tensor(known, argument);
  } else if (PyLong_CheckExact(argument)) {
    int overflows;
    bytes += 'i';
    append(bytes, PyLong_AsLongLongAndOverflow(argument, &overflows));
    is_opaque = is_opaque || overflows;
  } else if (argument == Py_None || argument == Py_Ellipsis || PyBool_Check(argument)) {
    bytes += 'o';
    append(bytes, argument);
  } else if (PyTuple_CheckExact(argument) || PyList_CheckExact(argument) || has_type(argument, hooks.size_type)) {
    const bool is_list = PyList_CheckExact(argument);
    const Py_ssize_t size = is_list ? PyList_Size(argument) : PyTuple_Size(argument);
    is_opaque = is_opaque || depth > kMaxDepth || size > kMaxItems;
    bytes += is_list ? '[' : '(';
    for (Py_ssize_t i = 0; i < size && !is_opaque; ++i)
      add(known, is_list ? PyList_GetItem(argument, i) : PyTuple_GetItem(argument, i), depth + 1);
    bytes += ')';
  } else if (PyFloat_Check(argument)) {
    bytes += 'f';
    append(bytes, PyFloat_AsDouble(argument));
  } else if (PySlice_Check(argument)) {
    static PyObject* const kParts[] = {interned("start"), interned("stop"), interned("step")};
    bytes += ':';
    for (PyObject* part : kParts) add(known, Object::from(PyObject_GetAttr(argument, part)).get(), depth + 1);
  } else if (PyUnicode_CheckExact(argument)) {
    add_text(argument);
  } else if (is_enumeration(argument)) {
    bytes += 'o';
    append(bytes, argument);
  } else if (has_type(argument, hooks.device_type) || is_numpy_integer(argument)) {
    bytes += 'd';
    add_text(Object::from(PyObject_Str(argument)).get());
  } else {
    is_opaque = true;
  }
}

void Signature::add_tensor(const Known& known, PyObject* tensor) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].object != tensor) continue;
    bytes += '=';
    append(bytes, i);
    return;
  }
  if (has_type(tensor, hooks.pending_type)) {
    Operand operand{tensor, Kind::kPending};
    const std::string* layout = known.find_pending(tensor, operand.value);
    is_opaque = is_opaque || !layout;
    has_pending = true;
    bytes += 'p';
    if (layout) bytes += *layout;
    operands.push_back(operand);
    return;
  }
  if (!is_dense_on_cpu(tensor) || known.is_nested(tensor)) {
    is_opaque = true;
    return;
  }
  const Placed placed = place(tensor);
  const Tensor& described = placed.tensor;
  is_opaque = is_opaque || (!placed.storage && element_count(described.sizes));
  const Kind kind = known.kind_of_plain(tensor, placed);
  has_weight = has_weight || kind != Kind::kPlain;
  bytes += 't';
  append(bytes, kind);
  append(bytes, char(described.type));
  append(bytes, char(described.rank()));
  for (const Integers numbers : {described.sizes, described.strides})
    bytes.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  operands.push_back({tensor, kind, 0, placed});
}

void Signature::add_text(PyObject* text) {
  Py_ssize_t size;
  const char* letters = checked(PyUnicode_AsUTF8AndSize(text, &size));
  bytes += 's';
  append(bytes, size);
  bytes.append(letters, size);
}

}  // namespace armops::recorder
