// Registers the operators with torch's dispatcher, through the stable ABI.
#include <torch/csrc/stable/c/shim.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>

#include "bindings/registry.h"
#include "dispatch/cpu.h"

namespace armops {
namespace {

using torch::stable::detail::to;

void check(AOTITorchError error) { require(error == 0, "a call to torch's stable ABI failed"); }

// A kernel owns what is on its stack. This takes each argument over, and releases them all at the end.
class StackArguments final : public Arguments {
 public:
  explicit StackArguments(const StableIValue* stack) : next_(stack) {}
  StackArguments(const StackArguments&) = delete;
  ~StackArguments() {
    for (int i = 0; i < tensor_count_; ++i) aoti_torch_delete_tensor_object(tensors_[i]);
  }

  Tensor tensor() override { return adopt(*next_++); }
  Tensor optional_tensor() override {
    const std::unique_ptr<StableIValue> present(to<StableIValue*>(*next_++));
    return present ? adopt(*present) : Tensor{};
  }
  Index integer() override { return to<int64_t>(*next_++); }
  double real() override { return to<double>(*next_++); }
  bool flag() override { return to<bool>(*next_++); }
  Integers integers() override { return integers_.at(list_count_++) = to<std::vector<int64_t>>(*next_++); }
  Reals reals() override { return reals_ = to<std::vector<double>>(*next_++); }

 private:
  Tensor adopt(StableIValue value) {
    const AtenTensorHandle handle = tensors_.at(tensor_count_++) = to<AtenTensorHandle>(value);
    int64_t rank, *sizes, *strides;
    int32_t type;
    const void* data;
    check(aoti_torch_get_dim(handle, &rank) | aoti_torch_get_sizes(handle, &sizes) |
          aoti_torch_get_strides(handle, &strides) | aoti_torch_get_dtype(handle, &type) |
          torch_get_const_data_ptr(handle, &data));
    // Sharding and offloading libraries free a storage and keep its tensor. The unread arguments leak here.
    require(data || std::find(sizes, sizes + rank, 0) != sizes + rank, "a tensor has shape ", Integers(sizes, rank),
            ", but its storage has been freed");
    return {true,
            static_cast<std::byte*>(const_cast<void*>(data)),
            DType(type),
            {sizes, size_t(rank)},
            {strides, size_t(rank)}};
  }

  const StableIValue* next_;
  std::array<AtenTensorHandle, 8> tensors_;
  std::array<std::vector<int64_t>, 4> integers_;
  std::vector<double> reals_;  // No schema has two such lists.
  int tensor_count_ = 0, list_count_ = 0;
};

void launch(Index workers, void (*work)(Index, void*), void* context) {
  auto job = std::pair(work, context);
  const auto chunk = [](int64_t begin, int64_t end, void* opaque) {
    const auto [work, context] = *static_cast<decltype(job)*>(opaque);
    for (int64_t worker = begin; worker < end; ++worker) work(worker, context);
  };
  check(torch_parallel_for(0, workers, 1, chunk, &job));
}

struct Runner final : CallUser {
  std::unique_ptr<AtenTensorOpaque, decltype(&aoti_torch_delete_tensor_object)> output{nullptr,
                                                                                       aoti_torch_delete_tensor_object};

  void use(const Call& call) override {
    const Integers sizes = call.sizes, strides = call.strides;
    AtenTensorHandle handle;
    const AOTITorchError error = aoti_torch_empty_strided(call.sizes.size(), sizes.data(), strides.data(),
                                                          int32_t(call.type), aoti_torch_device_type_cpu(), 0, &handle);
    require(error == 0, "could not allocate memory for an output of shape ", sizes);
    output.reset(handle);
    if (call.is_empty()) return;
    void* data;
    check(torch_get_mutable_data_ptr(handle, &data));
    call.run(static_cast<std::byte*>(data), launch);
  }
};

template <size_t Place>
void boxed(StableIValue* stack, uint64_t, uint64_t) {
  StackArguments arguments(stack);
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  Runner runner;
  kOperators[Place].plan(arguments, {current_kernels(), threads}, runner);
  stack[0] = torch::stable::detail::from(runner.output.release());
}

}  // namespace

STABLE_TORCH_LIBRARY(arm, library) {
  for (const Registration& registration : kOperators) library.def(registration.schema);
}

STABLE_TORCH_LIBRARY_IMPL(arm, CPU, library) {
  [&]<size_t... Place>(std::index_sequence<Place...>) {
    (library.impl(kOperators[Place].name, boxed<Place>), ...);
  }(std::make_index_sequence<std::size(kOperators)>{});
}

}  // namespace armops
