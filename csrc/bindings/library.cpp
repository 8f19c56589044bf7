// Registers the operators with torch's dispatcher.
#include "bindings/stretches.h"
#include "kernels/select.h"

namespace armops {
namespace {

// A kernel owns what is on its stack. This takes each argument over, and releases them all at the end.
class StackArguments final : public Arguments {
 public:
  explicit StackArguments(const StableIValue* stack) : next_(stack) {
    constexpr size_t kUsualTensors = 4;
    tensors_.reserve(kUsualTensors);
    slots_.reserve(kUsualTensors);
  }

  Tensor tensor() override { return adopt(OwnedTensor(to<AtenTensorHandle>(*next_++))); }
  Tensor optional_tensor() override {
    const std::unique_ptr<StableIValue> present(to<StableIValue*>(*next_++));
    return present ? adopt(OwnedTensor(to<AtenTensorHandle>(*present))) : Tensor{};
  }
  std::vector<Tensor> tensors() override {
    std::vector<Tensor> described;
    for (OwnedTensor& tensor : take_tensors(*next_++)) described.push_back(adopt(std::move(tensor)));
    return described;
  }
  Index integer() override { return to<int64_t>(*next_++); }
  double real() override { return to<double>(*next_++); }
  bool flag() override { return to<bool>(*next_++); }
  Integers integers() override { return integers_.at(integer_lists_++) = to<std::vector<int64_t>>(*next_++); }
  Reals reals() override { return reals_.at(real_lists_++) = to<std::vector<double>>(*next_++); }

  std::byte* const* slots() const { return slots_.data(); }

 private:
  // If the tensor is refused, the unread arguments leak.
  Tensor adopt(OwnedTensor owned) {
    Tensor tensor = describe(tensors_.emplace_back(std::move(owned)));
    tensor.slot = Slot(slots_.size());
    slots_.push_back(tensor.data);
    return tensor;
  }

  const StableIValue* next_;
  std::vector<OwnedTensor> tensors_;
  std::vector<std::byte*> slots_;
  std::array<std::vector<int64_t>, 8> integers_;
  std::array<std::vector<double>, 2> reals_;
  int integer_lists_ = 0, real_lists_ = 0;
};

void call(const Operator& op, StableIValue* stack) {
  StackArguments arguments(stack);
  const Context context{current_kernels(), torch_threads()};
  const std::unique_ptr<Op> plan = op.make(arguments, context);
  OwnedTensor output = allocate(plan->type, plan->sizes, plan->strides);
  if (!plan->is_empty()) run_once(*plan, arguments.slots(), writable_data_of(output), context, launch_on_torch);
  stack[0] = stable::from(output.release());
}

template <size_t Place>
void boxed(StableIValue* stack, uint64_t, uint64_t) {
  call(*kOperators[Place], stack);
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
