// A concatenation and the channel shuffle after it, in one pass.
#include <algorithm>

#include "ops/checks.h"
#include "ops/copy/boxes.h"
#include "ops/copy/copy.h"
#include "ops/list.h"

namespace armops {
namespace {

class InterleaveOp final : public Op {
 public:
  InterleaveOp(const std::vector<Tensor>& tensors, const Context& context)
      : kernels_(kernels_for<StreamKernels>(context.kernels.vectors)), isa_(context.kernels.single->gemm.isa) {
    require(!tensors.empty(), "tensors is empty; it must have at least one tensor");
    const Tensor& first = tensors[0];
    require(first.rank() >= 2, "tensors[0] has shape ", first.sizes, "; it must have at least 2 dimensions");
    check_served_type("tensors", first.type);
    checked_product("tensors[0]", first.sizes);
    type = first.type;
    const Index streams = Index(tensors.size());
    Index pixel_major = 0;
    for (const Tensor& tensor : tensors) {
      check_type("one of tensors", tensor, type);
      check_shape("one of tensors", tensor, first.sizes);
      slots_.push_back(tensor.slot);
      pixel_major += tensor.strides[1] == 1;
    }
    sizes = first.sizes;
    sizes[1] *= streams;
    checked_product("the output", sizes);
    strides = pixel_major ? context.output_strides(sizes, 1, channels_last_strides(sizes))
                          : context.output_strides(sizes, sizes.size() - 1, contiguous_strides(sizes));
    if (is_empty()) return;
    constexpr double kElementsPerCycle = 3;
    cycles_ = double(element_count(sizes)) / kElementsPerCycle;
    needs.threads = context.useful_threads(cycles_);
    if (pixel_major == streams && streams >= 2 && streams <= kMaxStreams && size_of(type) > 1 && plan_pixels(tensors))
      return;
    Dims spread = strides;
    spread[1] *= streams;
    for (Index j = 0; j < streams; ++j) boxes_.add(context, tensors[j], 0, spread, j * strides[1]);
  }

  Summary summary() const override {
    return {.algorithm = "copy", .isa = isa_, .split = {tasks_, 1, tasks_, 1}, .cycles = cycles_};
  }
  Storage storage() const override { return {.moves = true}; }
  std::optional<Locality> locality() const override {
    const std::optional<Locality> rows = pointwise_locality(sizes, strides);
    return rows && rows->dim != 1 ? rows : std::nullopt;
  }

  void run(const Operands& operands, const Team& team) const override {
    if (!boxes_.empty()) return boxes_.run(operands, team);
    team.run(tasks_, [&](Index task, std::byte*) {
      const Range pixels = share(args_.layers, tasks_, task);
      StreamArgs args = args_;
      for (Index j = 0; j < args.streams; ++j)
        args.from[j] = operands[slots_[j]] + pixels.begin * args.from_layer_strides[j] * size_of(type);
      args.to = operands.output + pixels.begin * args.to_layer_stride * size_of(type);
      args.layers = length(pixels);
      kernels_.interleave(args);
    });
  }

 private:
  // Whether every tensor's pixels are evenly spaced.
  bool plan_pixels(const std::vector<Tensor>& tensors) {
    bool are_even = true;
    const auto pixel_stride = [&](Integers layout) {
      Walk pixels;
      for (Index dim = 0; dim < sizes.size(); ++dim) pixels.add(dim == 1 ? 1 : sizes[dim], layout[dim]);
      are_even &= pixels.is_linear();
      return pixels.inner_stride();
    };
    args_.streams = Index(tensors.size());
    args_.element_size = size_of(type);
    args_.count = sizes[1] / args_.streams;
    args_.layers = element_count(sizes) / sizes[1];
    for (Index j = 0; j < args_.streams; ++j) args_.from_layer_strides[j] = pixel_stride(tensors[j].strides);
    args_.to_layer_stride = pixel_stride(strides);
    tasks_ = lesser(args_.layers, needs.threads == 1 ? 1 : 4 * needs.threads);
    return are_even;
  }

  const StreamKernels& kernels_;
  const char* isa_;
  std::vector<Slot> slots_;
  StreamArgs args_ = {};
  Boxes boxes_;  // For any other layout or type.
  Index tasks_ = 1;
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  return std::make_unique<InterleaveOp>(arguments.tensors(), context);
}

}  // namespace

// Of n tensors of one shape: output[:, i * n + j] = tensors[j][:, i].
const Operator operators::interleave{"_interleave(Tensor[] tensors) -> Tensor", make};

}  // namespace armops
