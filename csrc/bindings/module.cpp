// torch_armops._C: what Python needs besides the operators.
#include <algorithm>
#include <vector>

#include "bindings/ahead.h"
#include "bindings/kept_plans.h"
#include "bindings/known_calls.h"
#include "bindings/python_tensors.h"
#include "bindings/recorder/types.h"
#include "bindings/stretches.h"
#include "bindings/threads.h"
#include "bindings/tuples.h"
#include "cpu/features.h"
#include "kernels/select.h"
#include "ops/product/blas.h"
#include "ops/product/mixed.h"
#include "ops/unprepare.h"

namespace armops {
namespace {

// A tensor is (type code, sizes, strides).
class DescribedArguments final : public TupleArguments {
 public:
  using TupleArguments::TupleArguments;

 private:
  Tensor describe(PyObject* description) override {
    int type;
    PyObject *sizes, *strides;
    checked(PyArg_ParseTuple(description, "iOO", &type, &sizes, &strides));
    return {true, nullptr, DType(type), integers_of(sizes), integers_of(strides), slot_++};
  }

  Slot slot_ = 0;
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
PyObject* features(PyObject*) {
  return string_tuple(feature_names(cpu_features()), [](const char* name) { return name; });
}
PyObject* caches(PyObject*) {
  return Py_BuildValue("nn", Py_ssize_t(current_kernels().caches.l1), Py_ssize_t(current_kernels().caches.l2));
}
PyObject* current_isa(PyObject*) { return PyUnicode_FromString(current_kernels().name); }

PyObject* threads(PyObject*) { return PyLong_FromLongLong(usable_threads()); }

PyObject* assume_cpu_count(PyObject* args) {
  long long count;
  checked(PyArg_ParseTuple(args, "L", &count));
  return PyLong_FromLongLong(assume_cpus(count));
}

PyObject* select_isa(PyObject* args) {
  const char* name;
  checked(PyArg_ParseTuple(args, "s", &name));
  select_kernels(name);
  return Py_BuildValue("");
}

PyObject* offer_blas(PyObject* args) {
  unsigned long long address;
  int always;
  checked(PyArg_ParseTuple(args, "Kp", &address, &always));
  return PyBool_FromLong(use_blas(reinterpret_cast<Sgemm*>(address), always, usable_threads()));
}

PyObject* locate(PyObject* args) {
  PyObject* sample;
  unsigned long long implementation;
  checked(PyArg_ParseTuple(args, "OK", &sample, &implementation));
  locate_tensors(sample, reinterpret_cast<const void*>(implementation));
  return Py_BuildValue("");
}

PyObject* storage_address(PyObject* tensor) { return address_of(place(require_tensor(tensor)).storage).release(); }

// Whether it is part of a contiguous tensor that fills its storage, and that goes on for `length` along one dimension.
bool has_room(const Placed& placed, Index dim, Index length) {
  const Tensor& tensor = placed.tensor;
  if (!tensor.data || dim < 0 || dim >= tensor.rank()) return false;
  Dims whole = tensor.sizes;
  whole[dim] = 1;
  whole[dim] = placed.storage_bytes / placed.element_bytes / element_count(whole);
  const Dims strides = contiguous_strides(whole);
  const Index offset = (tensor.data - placed.storage) / placed.element_bytes;
  return whole[dim] >= length && std::ranges::equal(tensor.strides, strides) && offset % strides[dim] == 0 &&
         offset / strides[dim] + length <= whole[dim];
}

PyObject* storage_with_room(PyObject* args) {
  PyObject* tensor;
  long long dim, length;
  checked(PyArg_ParseTuple(args, "OLL", &tensor, &dim, &length));
  const Placed placed = place(require_tensor(tensor));
  return address_of(has_room(placed, dim, length) ? placed.storage : nullptr).release();
}

PyObject* same_bytes(PyObject* args) {
  PyObject *a, *b;
  checked(PyArg_ParseTuple(args, "OO", &a, &b));
  return PyBool_FromLong(have_same_bytes(place(require_tensor(a)), place(require_tensor(b))));
}

Tensor dense_tensor(PyObject* tensor) {
  require(is_dense_on_cpu(require_tensor(tensor)),
          "a tensor is sparse or on another device; it must be a dense one on the CPU");
  return place(tensor).tensor;
}

PyObject* describe_prepared(PyObject* prepared) {
  const PreparedContents contents = contents_of(dense_tensor(prepared));
  const Filter& f = contents.filter;
  return Py_BuildValue("inN", int(f.type), Py_ssize_t(contents.form),
                       integer_tuple({f.groups, f.group_outputs, f.group_inputs, f.height, f.width}));
}

PyObject* unprepare_into(PyObject* args) {
  PyObject *prepared, *weight;
  checked(PyArg_ParseTuple(args, "OO", &prepared, &weight));
  unprepare(current_kernels(), dense_tensor(prepared), dense_tensor(weight));
  return Py_BuildValue("");
}

PyObject* matrix_form(PyObject* args) {
  int type, fast_math;
  long long rows;
  checked(PyArg_ParseTuple(args, "iLp", &type, &rows, &fast_math));
  return PyLong_FromLong(long(choose_packing(current_kernels(), DType(type), fast_math, rows)));
}

PyObject* plan(PyObject* args) {
  const char* name;
  PyObject* tuple;
  long long threads;
  checked(PyArg_ParseTuple(args, "sO!L", &name, &PyTuple_Type, &tuple, &threads));
  DescribedArguments arguments(tuple);
  const std::unique_ptr<Op> op = find_operator(name).make(arguments, {current_kernels(), greater(threads, 1)});
  const Summary s = op->summary();
  return Py_BuildValue("ssnnnNNd", s.algorithm.c_str(), s.isa, Py_ssize_t(s.form), Py_ssize_t(s.prepared_bytes),
                       Py_ssize_t(op->needs.scratch_bytes()), PyBool_FromLong(s.channels_last),
                       integer_tuple(memory_order(op->sizes, op->strides)), s.cycles);
}

PyObject* operator_names(PyObject*) {
  std::vector<std::string> names;
  for (const Operator* op : kOperators) names.emplace_back(op->name());
  return string_tuple(names, [](const std::string& name) { return name.c_str(); });
}

// A value is the tuple ("value", number), and a size ("size", number).
Argument argument_of(PyObject* object) {
  if (object == Py_None) return {};
  if (PyFloat_Check(object)) return {Argument::kReal, 0, PyFloat_AsDouble(object)};
  if (PyTuple_Check(object)) {
    const char* kind;
    long long number;
    checked(PyArg_ParseTuple(object, "sL", &kind, &number));
    return {std::string_view(kind) == "size" ? Argument::kSize : Argument::kValue, number};
  }
  if (!PyList_Check(object)) return {Argument::kInteger, checked(PyLong_AsLongLong(object))};
  Argument list{Argument::kList};
  for (Py_ssize_t i = 0; i < PyList_Size(object); ++i) list.items.push_back(argument_of(PyList_GetItem(object, i)));
  return list;
}

// A node is (the name of an operator or a view, the list of its arguments).
PyObject* define(PyObject* args) {
  long long inputs, constants;
  PyObject *nodes, *outputs;
  checked(PyArg_ParseTuple(args, "LLO!O!", &inputs, &constants, &PyList_Type, &nodes, &PyList_Type, &outputs));
  Program program{inputs, constants, {}, {}};
  for (Py_ssize_t i = 0; i < PyList_Size(nodes); ++i) {
    const char* name;
    PyObject* arguments;
    checked(PyArg_ParseTuple(PyList_GetItem(nodes, i), "sO!", &name, &PyList_Type, &arguments));
    program.nodes.push_back(Node::named(name, argument_of(arguments).items));
  }
  for (const Argument& output : argument_of(outputs).items) program.outputs.push_back(output.integer);
  return PyLong_FromLongLong(define_stretch(std::move(program)));
}

PyObject* release(PyObject* args) {
  long long handle;
  checked(PyArg_ParseTuple(args, "L", &handle));
  release_stretch(handle);
  return Py_BuildValue("");
}

PyObject* defer_next(PyObject* flag) {
  defer_next_stretch(flag == Py_True);
  return Py_BuildValue("");
}

PyObject* time_next(PyObject*) {
  time_next_stretch();
  return Py_BuildValue("");
}

PyObject* timed_tasks(PyObject*) {
  const Timing timing = take_timing();
  require(bool(timing.plan), "no stretch was timed; time_next_stretch must come before its run");
  const Program& program = *timing.program;
  PyObject* results = checked(PyTuple_New(program.nodes.size()));
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    const Value& value = timing.plan->value(program.first_node() + Index(i));
    PyTuple_SetItem(results, i, Py_BuildValue("iN", int(value.type), integer_tuple(value.sizes)));
  }
  PyObject* tasks = checked(PyTuple_New(timing.seconds.size()));
  for (size_t i = 0; i < timing.seconds.size(); ++i) {
    const Task& task = timing.plan->schedule().tasks[i];
    const Step& step = *task.step;
    const Summary s = task.op ? task.op->summary() : Summary{};
    PyObject* split = integer_tuple(Dims{s.split.rows, s.split.units, s.split.row_parts, s.split.unit_parts});
    PyTuple_SetItem(
        tasks, i,
        Py_BuildValue("nssiNddnN", Py_ssize_t(step.number), s.algorithm.c_str(), s.isa,
                      int(s.arithmetic.value_or(step.operands[0].type)), PyBool_FromLong(task.op != step.op.get()),
                      timing.seconds[i], s.cycles, Py_ssize_t(task.op ? task.op->needs.threads : 1), split));
  }
  return Py_BuildValue("NN", results, tasks);
}

template <PyObject* (*Function)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* args) {
  return for_python([&] { return Function(args); });
}

PyMethodDef methods[] = {
    {"available_isas", guarded<available_isas>, METH_NOARGS, "The instruction sets of this CPU, best first."},
    {"cpu_features", guarded<features>, METH_NOARGS, "The optional features of this CPU that kernels use."},
    {"caches", guarded<caches>, METH_NOARGS, "The bytes of L1 and of L2 that one core has."},
    {"current_isa", guarded<current_isa>, METH_NOARGS, "The instruction set in use."},
    {"threads", guarded<threads>, METH_NOARGS, "The most threads that a call from this thread uses."},
    {"assume_cpus", guarded<assume_cpu_count>, METH_VARARGS, "assume_cpus(count, or 0 for the system's) -> the last"},
    {"select_isa", guarded<select_isa>, METH_VARARGS, "select_isa(name)"},
    {"use_blas", guarded<offer_blas>, METH_VARARGS, "use_blas(address of cblas_sgemm, always) -> whether it is used"},
    {"locate_tensors", guarded<locate>, METH_VARARGS, "locate_tensors(a tensor, its _cdata)"},
    {"storage_address", guarded<storage_address>, METH_O, "storage_address(dense CPU tensor), without a write access"},
    {"storage_with_room", guarded<storage_with_room>, METH_VARARGS, "(tensor, dim, length) -> its address, or 0"},
    {"same_bytes", guarded<same_bytes>, METH_VARARGS, "same_bytes(a, b), for dense CPU tensors"},
    {"describe_prepared", guarded<describe_prepared>, METH_O, "describe_prepared(prepared) -> type code, form, shape"},
    {"unprepare", guarded<unprepare_into>, METH_VARARGS, "unprepare(prepared, a new tensor for the weights)"},
    {"matrix_form", guarded<matrix_form>, METH_VARARGS, "matrix_form(type code, rows, fast_math) -> form"},
    {"plan", guarded<plan>, METH_VARARGS, "plan(name, arguments, threads) -> the fields of NativePlan"},
    {"operators", guarded<operator_names>, METH_NOARGS, "The names of the operators that C++ defines."},
    {"define_stretch", guarded<define>, METH_VARARGS, "define_stretch(inputs, constants, nodes, outputs) -> handle"},
    {"release_stretch", guarded<release>, METH_VARARGS, "release_stretch(handle)"},
    {"defer_next_stretch", guarded<defer_next>, METH_O, "defer_next_stretch(whether it runs on the open lane)"},
    {"time_next_stretch", guarded<time_next>, METH_NOARGS, "Has this thread's next stretch timed."},
    {"take_timing", guarded<timed_tasks>, METH_NOARGS,
     "The type code and shape of that stretch's nodes, and its tasks."},
    {},
};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace armops

PyMODINIT_FUNC PyInit__C() {
  return armops::for_python([] {
    armops::Object module = armops::Object::from(PyModule_Create(&armops::module));
    armops::add_kept_plans(module.get());
    armops::add_lane(module.get());
    armops::add_known_calls(module.get());
    armops::recorder::add_to(module.get());
    return module.release();
  });
}
