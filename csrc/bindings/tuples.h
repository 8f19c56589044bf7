// Python's tuples as an operator's arguments, and sizes as tuples.
#pragma once

#include <deque>

#include "bindings/python.h"
#include "ops/op.h"

namespace armops {

inline PyObject* integer_tuple(const Dims& values) {
  PyObject* tuple = checked(PyTuple_New(values.size()));
  for (Index i = 0; i < values.size(); ++i) PyTuple_SetItem(tuple, i, PyLong_FromLongLong(values[i]));
  return tuple;
}

// Reads a tuple that has every argument of a schema. A subclass says what stands for a tensor.
class TupleArguments : public Arguments {
 public:
  explicit TupleArguments(PyObject* tuple) : tuple_(tuple) {}

  Tensor tensor() override { return describe(next()); }
  Tensor optional_tensor() override {
    PyObject* value = next();
    return value == Py_None ? Tensor{} : describe(value);
  }
  std::vector<Tensor> tensors() override {
    PyObject* list = next();
    std::vector<Tensor> described;
    for (Py_ssize_t i = 0; i < checked(PyList_Size(list)); ++i) described.push_back(describe(PyList_GetItem(list, i)));
    return described;
  }
  Index integer() override { return checked(PyLong_AsLongLong(next())); }
  double real() override { return checked(PyFloat_AsDouble(next())); }
  bool flag() override { return checked(PyObject_IsTrue(next())); }
  Integers integers() override { return integers_of(next()); }
  Reals reals() override { return read_list(next(), PyFloat_AsDouble, reals_); }

 protected:
  ~TupleArguments() = default;

  virtual Tensor describe(PyObject* tensor) = 0;
  Integers integers_of(PyObject* list) { return read_list(list, PyLong_AsLongLong, integers_); }

 private:
  PyObject* next() { return checked(PyTuple_GetItem(tuple_, position_++)); }

  // A single number counts as a list of one, as it does for torch.
  template <class T, class Convert>
  static std::span<const T> read_list(PyObject* list, Convert convert, std::deque<std::vector<T>>& storage) {
    std::vector<T>& values = storage.emplace_back();
    if (PyList_Check(list) || PyTuple_Check(list)) {
      for (Py_ssize_t i = 0; i < PySequence_Size(list); ++i)
        values.push_back(checked(convert(Object::from(PySequence_GetItem(list, i)).get())));
    } else {
      values.push_back(checked(convert(list)));
    }
    return values;
  }

  PyObject* tuple_;
  Py_ssize_t position_ = 0;
  std::deque<std::vector<Index>> integers_;
  std::deque<std::vector<double>> reals_;
};

}  // namespace armops
