#include "bindings/stretches.h"

#include <unordered_map>
#include <utility>

#include "bindings/ahead.h"
#include "kernels/select.h"
#include "runtime/writes.h"

namespace armops {
namespace {

struct Bound {
  Stretch stretch;
  std::vector<OwnedTensor> constants;
  std::vector<Tensor> described;
  bool has_constants = false;
  std::vector<Index> writes;  // The values of the steps that write to an input.

  explicit Bound(Program given) : stretch(std::move(given)) {
    const Program& program = stretch.program();
    for (size_t i = 0; i < program.nodes.size(); ++i) {
      if (is_write(program.nodes[i])) writes.push_back(program.first_node() + Index(i));
    }
  }
};

// Never destroyed, since torch may be gone by then.
auto& registry = *new std::unordered_map<Index, std::shared_ptr<Bound>>;
Index last_handle = 0;

thread_local bool times_next = false, defers_next = false;
thread_local Timing timing;

std::shared_ptr<Bound> find(Index handle) {
  const std::lock_guard lock(runtime_mutex());
  const auto found = registry.find(handle);
  require(found != registry.end(), "handle is ", handle, "; it must be that of a stretch of this process");
  return found->second;
}

void check_on_cpu(const OwnedTensor& tensor) {
  int32_t device, layout;
  check(aoti_torch_get_device_type(tensor.get(), &device) | aoti_torch_get_layout(tensor.get(), &layout));
  require(device == aoti_torch_device_type_cpu() && layout == aoti_torch_layout_strided(),
          "a tensor is sparse or on another device; it must be a dense one on the CPU");
}

OwnedTensor view_of(const OwnedTensor& base, const Value& value) {
  AtenTensorHandle view;
  check(aoti_torch__reinterpret_tensor(base.get(), value.sizes.size(), value.sizes.begin(), value.place.strides.begin(),
                                       value.place.offset, &view));
  return OwnedTensor(view);
}

// Whether a tensor with its sizes and strides has just the memory of its whole buffer.
bool fills(const Value& value, Index buffer_bytes) {
  const Dims dense = strides_in_order(value.sizes, memory_order(value.sizes, value.place.strides));
  return value.bytes() == buffer_bytes && has_strides(value.sizes, value.place.strides, dense);
}

// A step may have made an input longer, which only Python has checked so far.
void check_within_storage(const OwnedTensor& input, const Value& value) {
  int64_t offset, bytes;
  check(aoti_torch_get_storage_offset(input.get(), &offset) | aoti_torch_get_storage_size(input.get(), &bytes));
  Index last = offset + value.place.offset;
  for (Index dim = 0; dim < value.sizes.size(); ++dim) last += (value.sizes[dim] - 1) * value.place.strides[dim];
  require((last + 1) * stored_size_of(value.type) <= bytes, "a step makes an input of shape ", value.sizes,
          "; its storage must have room for that");
}

// The outputs of one run. Those that are views of one buffer, or of an input, share its memory as they would in torch.
class Outputs {
 public:
  Outputs(const Bound& bound, const Plan& plan, const std::vector<OwnedTensor>& inputs,
          std::vector<std::byte*>& addresses) {
    const Program& program = bound.stretch.program();
    tensors_.reserve(program.outputs.size());
    for (const Index output : program.outputs) {
      const Value& value = plan.value(output);
      const Index buffer = value.place.buffer;
      if (buffer < program.first_node()) {
        tensors_.push_back(
            view_of(buffer < program.inputs ? inputs[buffer] : bound.constants[buffer - program.inputs], value));
        continue;
      }
      size_t earlier = 0;
      while (plan.value(program.outputs[earlier]).place.buffer != buffer) ++earlier;
      if (earlier < tensors_.size()) {
        Value relative = value;
        relative.place.offset -= plan.value(program.outputs[earlier]).place.offset;
        tensors_.push_back(view_of(tensors_[earlier], relative));
        continue;
      }
      const Index bytes = plan.buffer_bytes(buffer);
      const bool is_whole = fills(value, bytes);
      OwnedTensor base = is_whole ? allocate(value.type, value.sizes, value.place.strides)
                                  : allocate(value.type, Dims{bytes / stored_size_of(value.type)}, Dims{1});
      addresses.push_back(writable_data_of(base));
      tensors_.push_back(is_whole ? std::move(base) : view_of(base, value));
    }
  }

  // Adds a handle of each to `owners`.
  void share(std::vector<OwnedTensor>& owners) const {
    for (const OwnedTensor& tensor : tensors_) {
      AtenTensorHandle handle;
      check(aoti_torch_new_tensor_handle(tensor.get(), &handle));
      owners.emplace_back(handle);
    }
  }

  StableIValue release() {
    StableListHandle list;
    check(torch_new_list_reserve_size(tensors_.size(), &list));
    for (OwnedTensor& tensor : tensors_) check(torch_list_push_back(list, stable::from(tensor.release())));
    return stable::from(list);
  }

 private:
  std::vector<OwnedTensor> tensors_;
};

}  // namespace

Index define_stretch(Program program) {
  auto bound = std::make_shared<Bound>(std::move(program));
  const std::lock_guard lock(runtime_mutex());
  registry[++last_handle] = std::move(bound);
  return last_handle;
}

void release_stretch(Index handle) {
  const std::shared_ptr<Bound> last_owner = find(handle);  // Frees its tensors outside the lock.
  const std::lock_guard lock(runtime_mutex());
  registry.erase(handle);
}

void bind_stretch(StableIValue* stack, uint64_t, uint64_t) {
  std::vector<OwnedTensor> constants = take_tensors(stack[1]);
  const std::shared_ptr<Bound> bound = find(to<int64_t>(stack[0]));
  const Index expected = bound->stretch.program().constants;
  require(!bound->has_constants && Index(constants.size()) == expected, "constants has ", constants.size(),
          " tensors; it must have ", expected, ", and be given once");
  std::vector<Tensor> described;
  for (const OwnedTensor& constant : constants) {
    check_on_cpu(constant);
    described.push_back(describe(constant));
  }
  bound->described = std::move(described);
  bound->constants = std::move(constants);
  bound->has_constants = true;
}

void run_stretch(StableIValue* stack, uint64_t, uint64_t) {
  const bool is_timed = std::exchange(times_next, false), is_deferred = std::exchange(defers_next, false);
  std::vector<OwnedTensor> inputs = take_tensors(stack[1]);
  const std::vector<int64_t> sizes = to<std::vector<int64_t>>(stack[2]);
  const std::shared_ptr<Bound> bound = find(to<int64_t>(stack[0]));
  require(bound->has_constants, "the stretch has no constants yet; it must be bound before it runs");

  thread_local std::vector<Tensor> given;
  thread_local std::vector<std::byte*> addresses;
  given.clear();
  addresses.clear();
  for (const OwnedTensor& input : inputs) {
    check_on_cpu(input);
    given.push_back(describe(input));
  }
  // Sharing a tensor with another process moves its values.
  for (size_t i = 0; i < bound->constants.size(); ++i) {
    Tensor& constant = given.emplace_back(bound->described[i]);
    constant.data = data_of(bound->constants[i], constant.sizes);
  }
  for (const Tensor& tensor : given) addresses.push_back(tensor.data);

  // Each turn but the last moves one more node to float32.
  for (;; addresses.resize(given.size())) {
    const std::shared_ptr<const Plan> plan = bound->stretch.plan_for(given, sizes, current_kernels(), usable_threads());
    for (const Index write : bound->writes) {
      const Value& value = plan->value(write);
      check_within_storage(inputs[value.place.buffer], value);
      addresses[value.place.buffer] = writable_data_of(inputs[value.place.buffer]);
    }
    Outputs outputs(*bound, *plan, inputs, addresses);
    if (is_deferred) {
      outputs.share(inputs);
      run_ahead({bound, plan, addresses, given.size(), std::move(inputs)});
      stack[0] = outputs.release();
      return;
    }
    if (is_timed)
      timing = {{bound, &bound->stretch.program()}, plan, std::vector<double>(plan->schedule().tasks.size())};
    const std::span<std::byte* const> all(addresses);
    const Node* out_of_range = plan->run(all.first(given.size()), all.subspan(given.size()), launch_workers,
                                         is_timed ? timing.seconds.data() : nullptr);
    if (!out_of_range) {
      stack[0] = outputs.release();
      return;
    }
    bound->stretch.keep_in_float32(*out_of_range);
  }
}

void defer_next_stretch(bool defers) { defers_next = defers; }

void time_next_stretch() { times_next = true; }

Timing take_timing() {
  times_next = false;
  return std::exchange(timing, {});
}

}  // namespace armops
