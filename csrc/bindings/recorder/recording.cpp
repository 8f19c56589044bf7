#include "bindings/recorder/recording.h"

#include <algorithm>
#include <optional>

#include "bindings/recorder/hooks.h"

namespace armops::recorder {
namespace {

constexpr size_t kMaxCalls = 8192;
constexpr Index kMaxInputBytes = Index{1} << 29;  // A loop may make inputs that stock would have freed at once.

// The GIL guards it. It is never destroyed, since a thread may outlive the process's statics.
auto& recordings = *new std::vector<Recording*>;

bool contains(PyObject* dict, const void* pointer) { return PyDict_Contains(dict, address_of(pointer).get()) == 1; }

template <class T>
bool are_within(const T* first, Integers sizes, Integers strides, const IndexCheck& check) {
  if (sizes.empty()) return *first >= check.lowest && *first <= check.highest;
  for (Index i = 0; i < (strides[0] ? sizes[0] : 1); ++i) {
    if (!are_within(first + i * strides[0], sizes.subspan(1), strides.subspan(1), check)) return false;
  }
  return true;
}

bool are_within(const Placed& indices, const IndexCheck& check) {
  const Tensor& tensor = indices.tensor;
  return indices.element_bytes == sizeof(int64_t)
             ? are_within(reinterpret_cast<const int64_t*>(tensor.data), tensor.sizes, tensor.strides, check)
             : are_within(reinterpret_cast<const int32_t*>(tensor.data), tensor.sizes, tensor.strides, check);
}

// torch makes a storage fixed in size when it gives NumPy an array of it, and so is one that torch does not own.
bool array_may_share(PyObject* tensor) {
  static PyObject *const kStorage = interned("untyped_storage"), *const kResizable = interned("resizable");
  return !call_method(call_method(tensor, kStorage).get(), kResizable).is_true();
}

bool has_pending(PyObject* arguments) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(arguments); ++i) {
    if (has_type(PyTuple_GetItem(arguments, i), hooks.pending_type)) return true;
  }
  return false;
}

bool has_out(PyObject* keywords) {
  static PyObject* const kOut = interned("out");
  PyObject* out = keywords ? PyDict_GetItem(keywords, kOut) : nullptr;
  return out && out != Py_None;
}

}  // namespace

Index traits_of(PyObject* function) {
  if (PyObject* known = PyDict_GetItem(hooks.traits, function)) return PyLong_AsLongLong(known);
  return integer_of(call(hooks.traits_of, function));
}

Recording::Recording(PyObject* owner, std::shared_ptr<Memo> memo, Object weights, Object copies, Index modes_below)
    : owner_(owner),
      memo_(std::move(memo)),
      weights_(std::move(weights)),
      copies_(std::move(copies)),
      modes_below_(modes_below) {
  recordings.push_back(this);
}

Recording::~Recording() { std::erase(recordings, this); }

Recording* Recording::of(PyObject* pending) {
  const auto found = std::ranges::find_if(
      recordings, [&](Recording* each) { return each->pending_.find(pending) != Numbering::kNone; });
  return found == recordings.end() ? nullptr : *found;
}

const std::string* Recording::find_pending(PyObject* tensor, Index& value) const {
  value = pending_.find(tensor);
  return value == Numbering::kNone ? nullptr : &values_[value].result->layout_bytes;
}

// Turning the overrides off takes longer than reading it, and is needed only where there is a mode.
Object Recording::property_of(PyObject* tensor, PyObject* name) const {
  std::optional<WithoutOverrides> quiet;
  if (is_on_the_stack_ || modes_below_) quiet.emplace();
  return Object::from(PyObject_GetAttr(tensor, name));
}

bool Recording::is_nested(PyObject* tensor) const {
  static PyObject* const kIsNested = interned("is_nested");
  return property_of(tensor, kIsNested).is_true();
}

Kind Recording::kind_of_plain(PyObject* tensor, const Placed& place) const {
  if (!contains(weights_.get(), place.storage)) return Kind::kPlain;
  const bool is_whole = element_count(place.tensor.sizes) * place.element_bytes == place.storage_bytes;
  return is_whole || contains(weights_.get(), tensor) ? Kind::kWeight : Kind::kPartOfWeight;
}

bool Recording::reads(const Placed& tensor) const {
  return std::ranges::any_of(inputs_,
                             [&](const Input& input) { return tensor.overlaps(input.storage, input.storage_bytes); });
}

void Recording::note_strides_shown(PyObject* tensor) {
  if (const Index value = pending_.find(tensor); value != Numbering::kNone)
    values_[values_[value].root].has_shown_strides = true;
}

// `recording` may be null.
Object Recording::ask(Recording* recording, PyObject* function, Index traits, PyObject* arguments, PyObject* keywords) {
  const auto answer = [&] {
    const WithoutOverrides quiet;  // A pending tensor's override would flush.
    return Object::from(PyObject_Call(function, arguments, keywords));
  };
  const Py_ssize_t count = PyTuple_Size(arguments);
  PyObject* tensor = count ? PyTuple_GetItem(arguments, 0) : nullptr;
  const Index value = recording && tensor ? recording->pending_.find(tensor) : Numbering::kNone;
  // During a flush, it may be a plain tensor already.
  if (value == Numbering::kNone || !has_type(tensor, hooks.pending_type)) return answer();
  if (traits & kSeesStrides && !recording->is_busy_) recording->note_strides_shown(tensor);  // Or a translation asks.
  if (count > 1 || (keywords && PyDict_Size(keywords))) return answer();
  for (const auto& [asked, known] : recording->values_[value].result->answers) {
    if (asked.get() == function) return known;
  }
  Object result = answer();
  // Through a mode, a property's function is a new object each time.
  constexpr size_t kMaxAnswers = 8;
  if (recording->pending_.find(tensor) != value) return result;
  auto& answers = recording->values_[value].result->answers;
  if (answers.size() < kMaxAnswers) answers.emplace_back(Object::borrow(function), result);
  return result;
}

Object Recording::handle(PyObject* function, PyObject* arguments, PyObject* keywords) {
  static PyObject *const kOnStandIns = interned("run_on_stand_ins"), *const kReplacement = interned("run_replacement");
  const Index traits = traits_of(function);
  if (traits & kMetadata) {
    ++calls_seen;
    // A subclass other than the pending one may have sizes of its own to give.
    return has_pending(arguments) ? ask(this, function, traits, arguments, keywords)
                                  : Object::from(PyObject_Call(function, arguments, keywords));
  }
  Decision decision = decide(function, traits, arguments, keywords, 0);
  if (decision.result) return std::move(decision.result);
  const bool is_replaced = traits & kReplaced || has_out(keywords);
  if (decision.verdict == Verdict::kRunOnStandIns || is_replaced) {
    const Object given = keywords ? Object::borrow(keywords) : Object::from(PyDict_New());
    return call_method(owner_, is_replaced ? kReplacement : kOnStandIns, function, arguments, given);
  }
  return Object::from(PyObject_Call(function, arguments, keywords));
}

Object Recording::try_to_record(PyObject* function, Index traits, PyObject* arguments, PyObject* keywords) {
  return call(hooks.are_modes_enabled).is_true() ? decide(function, traits, arguments, keywords, 1).result : Object();
}

// `own_modes` is 1 if the owner is still on torch's stack, and then the call comes back through it unless it is
// recorded.
Recording::Decision Recording::decide(PyObject* function, Index traits, PyObject* arguments, PyObject* keywords,
                                      Index own_modes) {
  const Lock lock(*this);
  if (lock.is_nested) return {};
  is_on_the_stack_ = own_modes;
  ++calls_seen;
  if (is_empty() && !(traits & kTranslatable)) return {};
  if (traits & kUnknown || any_says_yes(hooks.interferences)) {
    run(function);
    return {};
  }
  if (calls_.size() >= kMaxCalls || input_bytes_ >= kMaxInputBytes) run(Py_Ellipsis);
  signature_.read(*this, arguments, keywords);
  const bool may_defer = traits & kTranslatable && !signature_.is_opaque && !signature_.has_out &&
                         (signature_.has_pending || signature_.has_weight || traits & kStarts);
  bool is_inference = false;
  if (may_defer && is_plain_inference(own_modes, is_inference)) {
    if (is_inference != is_inference_ && !is_empty()) {
      run(function);
      signature_.read(*this, arguments, keywords);
    }
    is_inference_ = is_inference;
    append(signature_.bytes, traits);
    append(signature_.bytes, is_inference);
    append(signature_.bytes, call(hooks.default_dtype).get());
    const std::shared_ptr<Translation> translation = translation_of(function, arguments, keywords);
    if (translation->verdict == Verdict::kRecord || translation->verdict == Verdict::kRecordInPlace) {
      if (can_record(*translation)) {
        if (traits & kSeesStrides && translation->results.empty()) note_strides_shown(signature_.operands[0].object);
        Object result = translation->verdict == Verdict::kRecord ? record(translation) : record_in_place(translation);
        if (result && Index(calls_.size()) == calls_to_advance && !is_empty()) advance();
        if (result) return {std::move(result)};
      }
    } else if (translation->verdict != Verdict::kRefuse) {
      return {{}, translation->verdict};
    }
  }
  if (!own_modes && must_flush_for(traits)) run(function);
  return {};
}

// Whether nothing but the kernel would see the call.
bool Recording::is_plain_inference(Index own_modes, bool& is_inference) const {
  static PyObject *const kLevel = interned("_current_level"), *const kRequiresGrad = interned("requires_grad");
  if (integer_of(call(hooks.count_modes)) != modes_below_ + own_modes) return false;
  if (integer_of(Object::from(PyObject_GetAttr(hooks.forward_autograd, kLevel))) >= 0) return false;
  is_inference = call(hooks.is_inference_mode).is_true();
  // Only the `forward` of a torch.autograd.Function has this off, and autograd may attach its history to the results.
  if (!is_inference && !call(hooks.is_forward_grad_enabled).is_true()) return false;
  return !aoti_torch_grad_mode_is_enabled() || std::ranges::none_of(signature_.operands, [&](const Operand& operand) {
    return operand.kind != Kind::kPending && property_of(operand.object, kRequiresGrad).is_true();
  });
}

std::shared_ptr<Translation> Recording::translation_of(PyObject* function, PyObject* arguments, PyObject* keywords) {
  static PyObject* const kTranslate = interned("translate");
  if (std::shared_ptr<Translation> known = memo_->find(signature_.bytes, last_.get())) return last_ = std::move(known);
  const WithoutOverrides quiet;
  const Object operands = list_of(signature_.operands, [&](const Operand& operand) {
    PyObject* range = operand.kind == Kind::kPending ? values_[operand.value].result->range.get() : Py_None;
    return Object::from(Py_BuildValue("OiO", operand.object, int(operand.kind), range));
  });
  const Object given = keywords ? Object::borrow(keywords) : Object::from(PyDict_New());
  return last_ =
             memo_->add(signature_.bytes, call_method(owner_, kTranslate, function, arguments, given, operands).get());
}

// What a signature cannot say.
bool Recording::can_record(const Translation& translation) const {
  for (const IndexCheck& check : translation.index_checks) {
    if (!are_within(signature_.operands[check.operand].place, check)) return false;
  }
  if (translation.written < 0) return true;
  // A write becomes a new value, which no other tensor would see.
  const Index written = signature_.operands[translation.written].value;
  for (Index alias = values_[written].root; alias >= 0; alias = values_[alias].next_alias) {
    if (alias != written && is_held(values_[alias].tensor)) return false;
  }
  return true;
}

// One that the model has just dropped is still in the cache, as a block's are when the next block makes the same calls.
Object Recording::tensor_for(Result& result) {
  constexpr int kValuesToTry = 3;
  Index value = last_values_.find(&result);
  for (int tried = 0; value >= 0 && tried < kValuesToTry; ++tried, value = values_[value].earlier) {
    Object& tensor = values_[value].tensor;
    if (tensor && !is_held(tensor) && values_[value].lender == &result && is_untouched(tensor.get()))
      return std::move(tensor);
  }
  return memo_->take_tensor(result);
}

// The first operand is a plain tensor that the call writes to. It is pending until the flush, so that no read misses
// the write. Gives nothing if something else could see its memory.
Object Recording::record_in_place(const std::shared_ptr<Translation>& translation) {
  static PyObject* const kBorrow = interned("borrow");
  Operand& target = signature_.operands[0];
  const Object tensor = Object::borrow(target.object);
  const WithoutOverrides quiet;
  const Object contents = is_watchful ? Object::borrow(Py_None) : call_method(owner_, kBorrow, tensor);
  if (contents.get() == Py_None) return {};
  must_settle_ = true;
  target.object = contents.get();
  return record(translation, tensor);
}

// `target`, if there is one, becomes the first result.
Object Recording::record(const std::shared_ptr<Translation>& translation, Object target) {
  std::vector<Operand>& operands = signature_.operands;
  std::vector<Result>& results = translation->results;
  const auto is_returned = [&](size_t result) { return std::ranges::count(translation->returned, Index(result)); };
  const Index first = Index(values_.size());
  if (!results.empty()) {
    // All that can fail comes first, so that no call is left half recorded.
    std::vector<Object> tensors(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (translation->written < 0 && is_returned(i)) tensors[i] = target ? target : tensor_for(results[i]);
    }
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].kind == Kind::kPending) continue;
      operands[i].value = ~input_for(operands[i], std::ranges::count(translation->weights, Index(i)));
    }
    std::optional<Result*> lender;
    if (target) lender = nullptr;
    if (translation->written >= 0) {
      Value& written = values_[operands[translation->written].value];
      tensors[0] = std::move(written.tensor);
      lender = written.lender;
    }

    calls_.push_back(translation);
    structure_.push_back(translation->form_number);
    for (const Operand& operand : operands) structure_.push_back(int32_t(operand.value));
    numbers_ += translation->numbers;
    seconds_ += translation->seconds;
    for (size_t i = 0; i < results.size(); ++i) {
      const Index own = first + Index(i), base = results[i].root;
      const Index root = base >= 0 ? first + base : values_[operands[~base].value].root;
      if (tensors[i]) pending_.set(tensors[i].get(), own);
      values_.push_back({std::move(tensors[i]), &results[i], lender.value_or(&results[i]), root});
      values_[own].earlier = last_values_.find(&results[i]);
      last_values_.set(&results[i], own);
      if (root != own) values_[own].next_alias = std::exchange(values_[root].next_alias, own);
    }
  }
  const auto object = [&](Index returned) {
    if (returned == Translation::kNone) return Object::borrow(Py_None);
    return returned >= 0 ? values_[first + returned].tensor : Object::borrow(operands[~returned].object);
  };
  if (translation->packing.get() == Py_None) return object(translation->returned[0]);
  return call(translation->packing.get(), list_of(translation->returned, object));
}

// The tensor to read for it, or none if the owner must look.
Object Recording::unchanged_weight(const Operand& weight) const {
  const Object address = address_of(weight.place.storage);
  if (PyObject* copies = PyDict_GetItem(copies_.get(), address.get())) {
    for (Py_ssize_t i = 0; i < PyList_Size(copies); ++i) {
      if (have_same_bytes(place(PyList_GetItem(copies, i)), weight.place))
        return Object::borrow(PyList_GetItem(copies, i));
    }
    return {};
  }
  const bool is_marked = !is_watchful && PyDict_Contains(hooks.marked, address.get()) == 1 &&
                         call(hooks.is_marked, weight.object).is_true();
  return is_marked ? Object::borrow(weight.object) : Object();
}

Index Recording::input_for(const Operand& operand, bool is_weight) {
  static PyObject* const kProtect = interned("protect");
  if (const Index known = input_numbers_.find(operand.object); known != Numbering::kNone) {
    const Input& input = inputs_[known];
    const bool is_current =
        input.read.get() == operand.object || have_same_bytes(place(input.read.get()), operand.place);
    if (is_current && input.is_weight == is_weight) return known;
  }
  const Object given = Object::borrow(operand.object);
  Object read = is_weight ? unchanged_weight(operand) : Object();
  Placed placed = operand.place;
  if (!read) {
    const WithoutOverrides quiet;
    const bool is_safe = !is_watchful && !is_weight && !array_may_share(operand.object);
    read = is_safe ? given : call_method(owner_, kProtect, given, is_weight ? Py_True : Py_False);
    if (!is_safe) placed = place(operand.object);  // Protecting a weight may move it.
  }
  if (is_weight)
    append(weight_addresses_, read.get() == operand.object ? placed.tensor.data : place(read.get()).tensor.data);
  if (operand.kind == Kind::kPlain)
    input_bytes_ += lesser(element_count(placed.tensor.sizes) * placed.element_bytes, placed.storage_bytes);
  inputs_.push_back({given, read, is_weight, placed.storage, placed.storage_bytes});
  input_numbers_.set(operand.object, Index(inputs_.size()) - 1);
  return Index(inputs_.size()) - 1;
}

bool Recording::must_flush_for(Index traits) const {
  if (signature_.has_pending || signature_.is_opaque) return true;
  return (traits & kMayWrite || signature_.has_out) &&
         std::ranges::any_of(signature_.operands, [&](const Operand& operand) { return reads(operand.place); });
}

}  // namespace armops::recorder
