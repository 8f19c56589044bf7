// What the functions that run a plan straight from Python share.
#pragma once

#include "bindings/python.h"

namespace armops {

class WithoutGil {
 public:
  explicit WithoutGil(bool releases) : state_(releases ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    if (state_) PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* state_;
};

inline PyObject* or_none(Object result) { return (result ? result : Object::borrow(Py_None)).release(); }

template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

}  // namespace armops
