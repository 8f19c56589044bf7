#include "bindings/kept_plans.h"

#include "bindings/calls.h"
#include "bindings/python_tensors.h"
#include "bindings/tuples.h"
#include "kernels/select.h"
#include "ops/list.h"
#include "runtime/half_range.h"

namespace armops {
namespace {

constexpr Index kMaxOperands = 4, kMaxSlots = 8;
// Shorter work keeps the GIL, since taking it back from another thread can cost milliseconds.
constexpr double kCyclesToReleaseGil = 20000;

// From Python. They are never released, since Python may be gone by then.
struct {
  PyObject *tensor_type, *parameter_type, *marked, *is_marked, *has_storage, *is_autocast_enabled, *observers;
} hooks;

// The last arguments of either function: the weight, the settings, and then the operands, of which any but the first
// may be None.
class Call {
 public:
  Call(PyObject* const* arguments, Index count)
      : arguments_(arguments), context_{current_kernels(), usable_threads()}, operand_count_(count - 2) {
    require(operand_count_ >= 1 && operand_count_ <= kMaxOperands, "a plan is given ", operand_count_,
            " operands; it must have 1 to ", kMaxOperands);
  }

  // Returns false if the call must go through the dispatcher.
  bool read() {
    if (is_observed() || !is_plain(weight())) return false;
    weight_ = place(weight());
    for (Index i = 0; i < operand_count_; ++i) {
      if (i > 0 && operand(i) == Py_None) continue;
      if (!is_plain(operand(i))) return false;
      operands_[i] = place(operand(i)).tensor;
      if (!operands_[i].data) return false;
    }
    return weight_.storage;
  }

  PyObject* weight() const { return arguments_[0]; }
  PyObject* operand(Index i) const { return arguments_[2 + i]; }
  const Placed& placed_weight() const { return weight_; }
  std::span<const Tensor> operands() const { return {operands_, size_t(operand_count_)}; }
  const Context& context() const { return context_; }

  // All that tells one plan of a storage from another. Null if the settings cannot be hashed.
  Object key() const {
    thread_local std::vector<Index> numbers;
    numbers = {reinterpret_cast<Index>(&context_.kernels), context_.threads, weight_.tensor.data - weight_.storage};
    const auto add = [all = &numbers](const Tensor& tensor) {
      all->push_back(tensor.defined ? tensor.rank() : -1);
      all->push_back(Index(tensor.type));
      all->insert(all->end(), tensor.sizes.begin(), tensor.sizes.end());
      all->insert(all->end(), tensor.strides.begin(), tensor.strides.end());
    };
    add(weight_.tensor);
    for (const Tensor& tensor : operands()) add(tensor);
    const Object bytes = bytes_object(numbers.data(), numbers.size() * sizeof(Index));
    Object key = Object::from(PyTuple_Pack(2, arguments_[1], bytes.get()));
    if (PyObject_Hash(key.get()) != -1) return key;
    PyErr_Clear();
    return {};
  }

 private:
  PyObject* const* arguments_;
  Context context_;
  Index operand_count_;
  Placed weight_;
  Tensor operands_[kMaxOperands];
};

// Where one of an op's tensors comes from.
struct Source {
  Index operand;  // Or -1.
  Tensor constant;
};

// An ellipsis stands for the call's next operand. Any other tensor is a constant.
class CallArguments final : public TupleArguments {
 public:
  CallArguments(PyObject* tuple, const Call& call, std::vector<Source>& sources)
      : TupleArguments(tuple), operands_(call.operands()), sources_(sources) {}

 private:
  Tensor describe(PyObject* argument) override {
    const Index operand = argument == Py_Ellipsis ? next_operand_++ : -1;
    require(operand < Index(operands_.size()) && sources_.size() < kMaxSlots, "a plan has too many tensors");
    Tensor tensor = operand < 0 ? place(require_tensor(argument)).tensor : operands_[operand];
    if (!tensor.defined) return tensor;
    tensor.slot = Slot(sources_.size());
    sources_.push_back({operand, operand < 0 ? tensor : Tensor{}});
    return tensor;
  }

  std::span<const Tensor> operands_;
  std::vector<Source>& sources_;
  Index next_operand_ = 0;
};

// The very op that the operator would make. It precomputes on each run, so a bias is free to change.
class KeptPlan {
 public:
  KeptPlan(const Operator& op, PyObject* arguments, const Call& call) : arguments_(Object::borrow(arguments)) {
    CallArguments reader(arguments, call, sources_);
    op_ = op.make(reader, call.context());
    require(op_->type == call.operands()[0].type, "a plan gives ", op_->type, "; it must give its input's type");
    sizes_ = Object::from(integer_tuple(op_->sizes));
    strides_ = Object::from(integer_tuple(op_->strides));
    if (op_->is_empty()) return;
    const Summary summary = op_->summary();
    is_long_ = summary.cycles >= kCyclesToReleaseGil;
    is_half_ = summary.arithmetic == DType::kFloat16;
  }

  Object in_capsule() && {
    auto owned = std::make_unique<KeptPlan>(std::move(*this));
    Object capsule = Object::from(PyCapsule_New(owned.get(), kName, [](PyObject* each) { delete &of(each); }));
    static_cast<void>(owned.release());
    return capsule;
  }
  static KeptPlan& of(PyObject* capsule) {
    return *static_cast<KeptPlan*>(checked(PyCapsule_GetPointer(capsule, kName)));
  }

  // Null if the numbers do not fit float16. The operator then does the work in float32.
  Object run(const Call& call) const {
    static PyObject* const kAllocate = interned("new_empty_strided");
    Tensor tensors[kMaxSlots];
    std::byte* slots[kMaxSlots];
    for (size_t slot = 0; slot < sources_.size(); ++slot) {
      const Source& source = sources_[slot];
      tensors[slot] = source.operand < 0 ? source.constant : call.operands()[source.operand];
      tensors[slot].slot = Slot(slot);
      slots[slot] = tensors[slot].data;
    }
    const std::span<const Tensor> all(tensors, sources_.size());
    if (is_half_ && was_out_of_range(all)) return {};
    Object output = call_method(call.operand(0), kAllocate, sizes_, strides_);
    if (op_->is_empty()) return output;
    void* address;
    check(torch_get_mutable_data_ptr(handle_of(output.get()), &address));
    return fill(all, slots, static_cast<std::byte*>(address), call.context()) ? output : Object();
  }

 private:
  static constexpr const char* kName = "torch_armops plan";

  bool fill(std::span<const Tensor> tensors, std::byte* const* slots, std::byte* output, const Context& context) const {
    const WithoutGil others_may_run(is_long_);
    if (!is_half_) {
      run_once(*op_, slots, output, context, launch_workers);
      return true;
    }
    if (run_once_in_range(*op_, tensors, slots, output, context, launch_workers)) return true;
    remember_out_of_range(tensors);
    return false;
  }

  Object arguments_;  // They own the constants.
  std::vector<Source> sources_;
  std::unique_ptr<Op> op_;
  Object sizes_, strides_;
  bool is_long_ = false, is_half_ = false;
};

// Another thread may drop the plan from its dictionary while it runs, so the caller holds it.
Object find(PyObject* dictionary, const Object& key) { return Object::borrow(PyDict_GetItem(dictionary, key.get())); }

Object run_if_kept(PyObject* const* arguments, Index count) {
  static PyObject* const kPlans = interned("plans");
  Call given(arguments, count);
  if (is_autocast_enabled() || !given.read()) return {};
  // Autocast leaves plans for other types than the weight's, which are an error without it.
  if (given.operands()[0].type != given.placed_weight().tensor.type) return {};
  const Object address = address_of(given.placed_weight().storage);
  const Object state = find(hooks.marked, address);
  if (!state || !call(hooks.is_marked, given.weight()).is_true()) return {};
  const Object key = given.key();
  const Object plan = key ? find(Object::from(PyObject_GetAttr(state.get(), kPlans)).get(), key) : Object();
  return plan ? KeptPlan::of(plan.get()).run(given) : Object();
}

Object run_and_keep(PyObject* const* arguments, Index count) {
  require(count >= 3 && PyDict_Check(arguments[0]) && PyTuple_Check(arguments[2]),
          "the first arguments must be a dictionary of plans, an operator's name and a tuple");
  PyObject *plans = arguments[0], *name = arguments[1];
  Call given(arguments + 3, count - 3);
  const Object key = given.read() ? given.key() : Object();
  if (!key) return {};
  Object plan = find(plans, key);
  if (!plan) {
    plan = KeptPlan(find_operator(checked(PyUnicode_AsUTF8AndSize(name, nullptr))), arguments[2], given).in_capsule();
    checked(PyDict_SetItem(plans, key.get(), plan.get()));
  }
  return KeptPlan::of(plan.get()).run(given);
}

template <Object (*Function)(PyObject* const*, Index)>
PyObject* for_fast_call(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  return for_python([&] { return or_none(Function(arguments, count)); });
}

PyObject* set_hooks(PyObject*, PyObject* source) {
  return for_python([&] {
    const auto read = [&](const char* name) { return attribute(source, name).release(); };
    hooks = {.tensor_type = read("tensor_type"),
             .parameter_type = read("parameter_type"),
             .marked = read("marked"),
             .is_marked = read("is_marked"),
             .has_storage = read("has_storage"),
             .is_autocast_enabled = read("is_autocast_enabled"),
             .observers = read("observers")};
    return Py_BuildValue("");
  });
}

PyMethodDef functions[] = {
    {"set_plan_hooks", set_hooks, METH_O, "set_plan_hooks(an object with the hooks as attributes)"},
    {"run_if_kept", as_method(for_fast_call<run_if_kept>), METH_FASTCALL,
     "run_if_kept(weight, settings, *operands) -> the output, or None"},
    {"run_and_keep", as_method(for_fast_call<run_and_keep>), METH_FASTCALL,
     "run_and_keep(plans, operator's name, its arguments, weight, settings, *operands) -> the output, or None"},
    {},
};

}  // namespace

bool is_observed() { return any_says_yes(hooks.observers); }

bool is_autocast_enabled() { return call(hooks.is_autocast_enabled).is_true(); }

bool is_plain(PyObject* tensor) {
  static PyObject *const kIsNested = interned("is_nested"), *const kIsNegated = interned("is_neg"),
                         *const kRequiresGrad = interned("requires_grad");
  const auto has = [&](PyObject* name) { return Object::from(PyObject_GetAttr(tensor, name)).is_true(); };
  const bool is_torchs = has_type(tensor, hooks.tensor_type) || has_type(tensor, hooks.parameter_type);
  if (!is_torchs || !is_dense_on_cpu(tensor)) return false;
  if (aoti_torch_grad_mode_is_enabled() && has(kRequiresGrad)) return false;
  return !has(kIsNested) && !call_method(tensor, kIsNegated).is_true() && call(hooks.has_storage, tensor).is_true();
}

void add_kept_plans(PyObject* module) { checked(PyModule_AddFunctions(module, functions)); }

}  // namespace armops
