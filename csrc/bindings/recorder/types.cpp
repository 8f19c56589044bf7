#include "bindings/recorder/types.h"

#include "bindings/recorder/hooks.h"
#include "bindings/recorder/recording.h"

namespace armops::recorder {
namespace {

thread_local Recording* current = nullptr;
PyObject *memo_type, *recording_type;

// A Python object that owns a C++ one.
template <class T>
struct Holder {
  PyObject base;
  T* held;

  static T& of(PyObject* self) {
    T* held = reinterpret_cast<Holder*>(self)->held;
    require(held, "the object was never initialised");
    return *held;
  }

  template <class Make>
  static PyObject* create(PyTypeObject* type, Make make) {
    return for_python([&] {
      Object self = Object::from(PyType_GenericAlloc(type, 0));
      reinterpret_cast<Holder*>(self.get())->held = make(self.get());
      return self.release();
    });
  }

  static void destroy(PyObject* self) {
    PyTypeObject* type = Py_TYPE(self);
    delete reinterpret_cast<Holder*>(self)->held;
    reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
  }
};

template <class Function>
PyType_Slot slot(int number, Function* function) {
  return {number, reinterpret_cast<void*>(function)};
}

PyObject* none() { return Py_BuildValue(""); }

// Memo

using MemoHolder = Holder<std::shared_ptr<Memo>>;

PyObject* new_memo(PyTypeObject* type, PyObject*, PyObject*) {
  return MemoHolder::create(type, [](PyObject*) { return new std::shared_ptr(std::make_shared<Memo>()); });
}

// Recording

using RecordingHolder = Holder<Recording>;

PyObject* new_recording(PyTypeObject* type, PyObject* args, PyObject*) {
  return RecordingHolder::create(type, [&](PyObject* self) {
    PyObject *memo, *weights, *copies;
    long long modes_below;
    checked(PyArg_ParseTuple(args, "O!O!O!L", memo_type, &memo, &PyDict_Type, &weights, &PyDict_Type, &copies,
                             &modes_below));
    return new Recording(self, MemoHolder::of(memo), Object::borrow(weights), Object::borrow(copies), modes_below);
  });
}

PyObject* torch_function(PyObject* self, PyObject* args) {
  return for_python([&] {
    PyObject *function, *types, *arguments = nullptr, *keywords = Py_None;
    checked(PyArg_UnpackTuple(args, "__torch_function__", 2, 4, &function, &types, &arguments, &keywords));
    const Object tuple = Object::from(arguments ? PySequence_Tuple(arguments) : PyTuple_New(0));
    return RecordingHolder::of(self)
        .handle(function, tuple.get(), PyDict_Check(keywords) ? keywords : nullptr)
        .release();
  });
}

PyObject* flush(PyObject* self, PyObject* cause) {
  return for_python([&] {
    RecordingHolder::of(self).flush(cause);
    return none();
  });
}

PyObject* reads(PyObject* self, PyObject* tensor) {
  return for_python([&] { return PyBool_FromLong(RecordingHolder::of(self).reads(place(require_tensor(tensor)))); });
}

PyObject* is_empty(PyObject* self, PyObject*) { return PyBool_FromLong(RecordingHolder::of(self).is_empty()); }
PyObject* calls_seen(PyObject* self, PyObject*) { return PyLong_FromLongLong(RecordingHolder::of(self).calls_seen); }

PyObject* protect_all(PyObject* self, PyObject*) {
  RecordingHolder::of(self).is_watchful = true;
  return none();
}

PyObject* holds_alone(PyObject* self, PyObject* input) {
  return for_python(
      [&] { return PyBool_FromLong(RecordingHolder::of(self).holds_alone(checked(PyLong_AsLong(input)))); });
}

PyObject* advance_at(PyObject* self, PyObject* calls) {
  return for_python([&] {
    RecordingHolder::of(self).calls_to_advance = checked(PyLong_AsLong(calls));
    return none();
  });
}

PyMethodDef recording_methods[] = {
    {"__torch_function__", torch_function, METH_VARARGS, "Records the call, or else runs it."},
    {"flush", flush, METH_O, "flush(cause): has `run` compute what is recorded."},
    {"reads", reads, METH_O, "reads(tensor) -> whether a recorded call reads its storage"},
    {"holds_alone", holds_alone, METH_O, "holds_alone(an input's place), during a flush"},
    {"advance_at", advance_at, METH_O, "advance_at(calls): has `advance` called once that many are recorded"},
    {"is_empty", is_empty, METH_NOARGS, "Whether no call is waiting."},
    {"calls_seen", calls_seen, METH_NOARGS, "How many torch calls it has looked at."},
    {"protect_all", protect_all, METH_NOARGS, "Has every plain operand go through `protect` from now on."},
    {},
};

// Shortcut: a method of pending tensors that goes straight to the recorder, past torch's parser and its modes.

struct Shortcut {
  Object function;
  Index traits;
};
using ShortcutHolder = Holder<Shortcut>;

PyObject* new_shortcut(PyTypeObject* type, PyObject* args, PyObject*) {
  return ShortcutHolder::create(type, [&](PyObject*) {
    PyObject* function;
    checked(PyArg_ParseTuple(args, "O", &function));
    return new Shortcut{Object::borrow(function), traits_of(function)};
  });
}

PyObject* call_shortcut(PyObject* self, PyObject* args, PyObject* keywords) {
  return for_python([&] {
    const auto& [function, traits] = ShortcutHolder::of(self);
    if (traits & kMetadata) return Recording::ask(current, function.get(), traits, args, keywords).release();
    Object result = current ? current->try_to_record(function.get(), traits, args, keywords) : Object();
    return result ? result.release() : PyObject_Call(function.get(), args, keywords);
  });
}

PyObject* bind_shortcut(PyObject* self, PyObject* instance, PyObject*) {
  return for_python([&] {
    static PyObject* const kMethod =
        attribute(Object::from(PyImport_ImportModule("types")).get(), "MethodType").release();
    return (instance && instance != Py_None ? call(kMethod, self, instance) : Object::borrow(self)).release();
  });
}

// The module's functions

PyObject* set_hooks(PyObject*, PyObject* source) {
  return for_python([&] {
    hooks.read(source);
    return none();
  });
}

PyObject* get_current(PyObject*, PyObject*) { return Object::borrow(current ? current->owner() : Py_None).release(); }

PyObject* set_current(PyObject*, PyObject* recording) {
  return for_python([&] {
    const bool is_recording = PyObject_TypeCheck(recording, reinterpret_cast<PyTypeObject*>(recording_type));
    const Object previous = current ? Object::from(current->owner()) : Object();
    current = is_recording ? &RecordingHolder::of(Object::borrow(recording).release()) : nullptr;
    return none();
  });
}

PyObject* recording_of(PyObject*, PyObject* pending) {
  const Recording* found = Recording::of(pending);
  return Object::borrow(found ? found->owner() : Py_None).release();
}

PyMethodDef functions[] = {
    {"set_recorder_hooks", set_hooks, METH_O, "set_recorder_hooks(an object with the attributes in hooks.h)"},
    {"current_recording", get_current, METH_NOARGS, "This thread's, or None."},
    {"set_current_recording", set_current, METH_O, "set_current_recording(a recording or None)"},
    {"recording_of", recording_of, METH_O, "recording_of(pending tensor) -> the one that owes it its values, or None"},
    {},
};

template <class Holder>
PyObject* add_type(PyObject* module, const char* name, unsigned long flags, std::vector<PyType_Slot> slots) {
  slots.push_back(slot(Py_tp_dealloc, Holder::destroy));
  slots.push_back({});
  PyType_Spec spec{name, sizeof(Holder), 0, unsigned(Py_TPFLAGS_DEFAULT | flags), slots.data()};
  PyObject* type = Object::from(PyType_FromSpec(&spec)).release();
  checked(PyModule_AddType(module, reinterpret_cast<PyTypeObject*>(type)));
  return type;
}

}  // namespace

void add_to(PyObject* module) {
  checked(PyModule_AddFunctions(module, functions));
  memo_type = add_type<MemoHolder>(module, "torch_armops._C.Memo", 0, {slot(Py_tp_new, new_memo)});
  recording_type = add_type<RecordingHolder>(module, "torch_armops._C.Recording", Py_TPFLAGS_BASETYPE,
                                             {slot(Py_tp_new, new_recording), {Py_tp_methods, recording_methods}});
  add_type<ShortcutHolder>(
      module, "torch_armops._C.Shortcut", Py_TPFLAGS_METHOD_DESCRIPTOR,
      {slot(Py_tp_new, new_shortcut), slot(Py_tp_call, call_shortcut), slot(Py_tp_descr_get, bind_shortcut)});
}

}  // namespace armops::recorder
