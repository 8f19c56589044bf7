// Registers the operators with torch's dispatcher.
#include "bindings/stretches.h"
#include "kernels/select.h"
#include "runtime/half_range.h"

namespace armops {
namespace {

// A kernel owns what is on its stack. This takes each argument over, and releases them all at the end.
class StackArguments final : public Arguments {
 public:
  explicit StackArguments(const StableIValue* stack) : stack_(stack), next_(stack) {
    constexpr size_t kUsualTensors = 4;
    tensors_.reserve(kUsualTensors);
    slots_.reserve(kUsualTensors);
  }

  Tensor tensor() override {
    const StableIValue value = *next_++;
    return is_rereading_ ? reread_tensor() : adopt(OwnedTensor(to<AtenTensorHandle>(value)));
  }
  Tensor optional_tensor() override {
    StableIValue* present = to<StableIValue*>(*next_++);
    if (!present) return {};
    if (is_rereading_) return reread_tensor();
    const std::unique_ptr<StableIValue> owner(present);
    return adopt(OwnedTensor(to<AtenTensorHandle>(*present)));
  }
  std::vector<Tensor> tensors() override {
    require(!is_rereading_, "a list of tensors can be read only once");
    std::vector<Tensor> described;
    for (OwnedTensor& tensor : take_tensors(*next_++)) described.push_back(adopt(std::move(tensor)));
    return described;
  }
  Index integer() override { return to<int64_t>(*next_++); }
  double real() override { return to<double>(*next_++); }
  bool flag() override { return to<bool>(*next_++); }
  Integers integers() override { return read_list(integers_.at(integer_lists_++)); }
  Reals reals() override { return read_list(reals_.at(real_lists_++)); }

  // Starts again from the first argument, once all have been read.
  void rewind() {
    next_ = stack_;
    is_rereading_ = true;
    reread_tensors_ = integer_lists_ = real_lists_ = 0;
  }

  std::byte* const* slots() const { return slots_.data(); }
  std::vector<Tensor> operands() const {
    std::vector<Tensor> all(tensors_.size());
    for (size_t slot = 0; slot < all.size(); ++slot) all[slot] = tensor_at(Slot(slot));
    return all;
  }

 private:
  template <class T>
  const std::vector<T>& read_list(std::vector<T>& kept) {
    const StableIValue value = *next_++;
    if (!is_rereading_) kept = to<std::vector<T>>(value);
    return kept;
  }

  Tensor tensor_at(Slot slot) const {
    Tensor tensor = describe(tensors_[slot]);
    tensor.slot = slot;
    return tensor;
  }
  Tensor reread_tensor() { return tensor_at(reread_tensors_++); }

  // If the tensor is refused, the unread arguments leak.
  Tensor adopt(OwnedTensor owned) {
    tensors_.push_back(std::move(owned));
    const Tensor tensor = tensor_at(Slot(slots_.size()));
    slots_.push_back(tensor.data);
    return tensor;
  }

  const StableIValue *stack_, *next_;
  bool is_rereading_ = false;
  std::vector<OwnedTensor> tensors_;
  std::vector<std::byte*> slots_;
  std::array<std::vector<int64_t>, 8> integers_;
  std::array<std::vector<double>, 2> reals_;
  int reread_tensors_ = 0, integer_lists_ = 0, real_lists_ = 0;
};

// Null if the op's numbers do not fit float16, now or on an earlier call.
OwnedTensor try_in_half(const Op& plan, const StackArguments& arguments, const Context& context) {
  const std::vector<Tensor> operands = arguments.operands();
  if (was_out_of_range(operands)) return nullptr;
  OwnedTensor output = allocate(plan.type, plan.sizes, plan.strides);
  if (run_once_in_range(plan, operands, arguments.slots(), writable_data_of(output), context, launch_workers))
    return output;
  remember_out_of_range(operands);
  return nullptr;
}

OwnedTensor call(const Operator& op, StackArguments& arguments, const Kernels& kernels) {
  const Context context{kernels, usable_threads()};
  const std::unique_ptr<Op> plan = op.make(arguments, context);
  if (kernels.half && !plan->is_empty() && multiplies_in_half(*plan)) {
    if (OwnedTensor output = try_in_half(*plan, arguments, context)) return output;
    arguments.rewind();
    return call(op, arguments, without_half(kernels));
  }
  OwnedTensor output = allocate(plan->type, plan->sizes, plan->strides);
  if (!plan->is_empty()) run_once(*plan, arguments.slots(), writable_data_of(output), context, launch_workers);
  return output;
}

template <size_t Place>
void boxed(StableIValue* stack, uint64_t, uint64_t) {
  StackArguments arguments(stack);
  stack[0] = stable::from(call(*kOperators[Place], arguments, current_kernels()).release());
}

}  // namespace

STABLE_TORCH_LIBRARY(arm, library) {
  for (const Operator* op : kOperators) library.def(op->schema);
  // A handle means nothing to another process, so nothing that is saved calls these two.
  library.def("_bind_stretch(int handle, Tensor[] constants) -> ()");
  library.def("_stretch(int handle, Tensor[] inputs, int[] sizes) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(arm, CPU, library) {
  [&]<size_t... Place>(std::index_sequence<Place...>) {
    (library.impl(std::string(kOperators[Place]->name()).c_str(), boxed<Place>), ...);
  }(std::make_index_sequence<std::size(kOperators)>{});
}

// Either may be given no tensors, by which to find a backend.
STABLE_TORCH_LIBRARY_IMPL(arm, CompositeExplicitAutograd, library) {
  library.impl("_bind_stretch", bind_stretch);
  library.impl("_stretch", run_stretch);
}

}  // namespace armops
