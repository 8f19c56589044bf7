// How a recording hands its work to Python: at the end of a stage, and at a flush.
#include "bindings/recorder/hooks.h"
#include "bindings/recorder/recording.h"

namespace armops::recorder {

bool Recording::holds_alone(Index input) const {
  constexpr Py_ssize_t kOurReferences = 3;
  require(input >= 0 && input < Index(inputs_.size()), "input is ", input, "; it must be one of the recording's");
  const Input& each = inputs_[input];
  return each.given.get() == each.read.get() && Py_REFCNT(each.given.get()) == kOurReferences;
}

void Recording::flush(PyObject* cause) {
  const Object keep_alive = Object::borrow(owner_);
  const Lock lock(*this);
  if (!lock.is_nested) run(cause);
}

// As `Work` in operations.py.
Object Recording::work(const std::vector<Index>& roots) const {
  std::vector<int32_t> structure = structure_;
  structure.insert(structure.end(), roots.begin(), roots.end());
  // Only a whole recording can be new to the owner.
  Object forms = roots.empty() ? Object::from(PyList_New(0)) : list_of(calls_, [](const auto& c) { return c->form; });
  return Object::from(
      Py_BuildValue("NNNNNd", bytes_object(structure.data(), structure.size() * sizeof(int32_t)).release(),
                    forms.release(), bytes_object(numbers_.data(), numbers_.size()).release(),
                    list_of(inputs_, [](const Input& input) { return input.read; }).release(),
                    bytes_object(weight_addresses_.data(), weight_addresses_.size()).release(), seconds_));
}

void Recording::advance() {
  static PyObject* const kAdvance = interned("advance");
  const WithoutOverrides quiet;
  must_settle_ = true;
  calls_to_advance = integer_of(call_method(owner_, kAdvance, work({})));
}

void Recording::compute_held(PyObject* cause) {
  static PyObject* const kRun = interned("run");
  // The values to compute are the roots of the tensors that the program still holds.
  std::vector<Index> roots, held;
  std::unordered_map<Index, Index> places;
  for (Index value = 0; value < Index(values_.size()); ++value) {
    if (!is_held(values_[value].tensor)) continue;
    held.push_back(value);
    if (places.emplace(values_[value].root, roots.size()).second) roots.push_back(values_[value].root);
  }
  const auto layout_of = [&](Index value) { return values_[value].result->layout; };
  const auto describe_held = [&](Index value) {
    const Value& each = values_[value];
    return Object::from(Py_BuildValue("OnOO", each.tensor.get(), Py_ssize_t(places[each.root]),
                                      each.root == value ? Py_None : each.result->layout.get(),
                                      values_[each.root].has_shown_strides ? Py_True : Py_False));
  };
  if (!roots.empty()) {
    call_method(owner_, kRun, work(roots), list_of(roots, layout_of), list_of(held, describe_held),
                is_inference_ ? Py_True : Py_False, cause);
  }
  for (Value& value : values_) {
    const bool is_unused = value.tensor && !is_held(value.tensor) && has_type(value.tensor.get(), hooks.pending_type);
    if (is_unused && value.lender) memo_->return_tensor(*value.lender, std::move(value.tensor));
  }
}

void Recording::run(PyObject* cause) {
  if (is_empty() && !must_settle_) return;
  const WithoutOverrides quiet;
  try {
    compute_held(cause);
  } catch (...) {
    clear();
    throw;
  }
  clear();
}

void Recording::clear() {
  if (std::exchange(must_settle_, false)) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (PyObject* result = PyObject_CallMethod(owner_, "settle", nullptr)) {
      Py_DECREF(result);
    } else {
      PyErr_WriteUnraisable(owner_);
    }
    PyErr_Restore(type, value, traceback);
  }
  last_values_.clear();
  pending_.clear();
  input_numbers_.clear();
  values_.clear();
  inputs_.clear();
  calls_.clear();
  structure_.clear();
  numbers_.clear();
  weight_addresses_.clear();
  seconds_ = 0;
  input_bytes_ = 0;
}

}  // namespace armops::recorder
