// What the bindings share of Python's stable ABI.
#pragma once

#include <Python.h>

#include <exception>
#include <utility>

namespace armops {

// Python's error indicator says what went wrong.
struct PythonError {};

template <class T>
T checked(T value) {
  if (PyErr_Occurred()) throw PythonError{};
  return value;
}

// An owned reference, or none.
class Object {
 public:
  Object() = default;
  Object(const Object& other) : object_(other.object_) { Py_XINCREF(object_); }
  Object(Object&& other) noexcept : object_(other.release()) {}
  Object& operator=(Object other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Object() { Py_XDECREF(object_); }

  // Takes over what a function of Python's returned.
  static Object from(PyObject* result) {
    if (!result) throw PythonError{};
    return Object(result);
  }
  static Object borrow(PyObject* object) {
    Py_XINCREF(object);
    return Object(object);
  }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }
  explicit operator bool() const { return object_; }
  bool is_true() const { return object_ == Py_True; }

 private:
  explicit Object(PyObject* object) : object_(object) {}

  PyObject* object_ = nullptr;
};

inline PyObject* pointer_of(PyObject* object) { return object; }
inline PyObject* pointer_of(const Object& object) { return object.get(); }

template <class... Arguments>
Object call(PyObject* function, const Arguments&... arguments) {
  if constexpr (sizeof...(arguments) == 0) return Object::from(PyObject_CallNoArgs(function));
  return Object::from(PyObject_CallFunctionObjArgs(function, pointer_of(arguments)..., nullptr));
}

template <class... Arguments>
Object call_method(PyObject* object, PyObject* name, const Arguments&... arguments) {
  return Object::from(PyObject_CallMethodObjArgs(object, name, pointer_of(arguments)..., nullptr));
}

inline Object attribute(PyObject* object, const char* name) {
  return Object::from(PyObject_GetAttrString(object, name));
}

inline long long integer_of(const Object& object) { return checked(PyLong_AsLongLong(object.get())); }

inline bool has_type(PyObject* object, PyObject* type) { return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type; }

inline Object address_of(const void* pointer) { return Object::from(PyLong_FromVoidPtr(const_cast<void*>(pointer))); }

inline Object bytes_object(const void* data, size_t size) {
  return Object::from(PyBytes_FromStringAndSize(static_cast<const char*>(data), Py_ssize_t(size)));
}

template <class Items, class Make>
Object list_of(const Items& items, Make make) {
  Object list = Object::from(PyList_New(Py_ssize_t(items.size())));
  for (size_t i = 0; i < items.size(); ++i) PyList_SetItem(list.get(), Py_ssize_t(i), make(items[i]).release());
  return list;
}

// Calls a tuple's functions until one returns something true.
inline bool any_says_yes(PyObject* functions) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(functions); ++i) {
    if (PyObject_IsTrue(Object::from(PyObject_CallNoArgs(PyTuple_GetItem(functions, i))).get())) return true;
  }
  return false;
}

// A string that lives as long as the process, for a name that is looked up often.
inline PyObject* interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

// Runs the body of a function that Python calls, and turns what it throws into Python's error.
template <class Body>
PyObject* for_python(Body body) {
  try {
    return body();
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

}  // namespace armops
