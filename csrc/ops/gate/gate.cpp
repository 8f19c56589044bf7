// A squeeze-excite's product in 8 bits.
#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/list.h"

namespace armops {
namespace {

struct Request {
  Tensor input, gate;
  Reals scales;
  Integers zero_points;
};

class GateOp final : public Op {
 public:
  GateOp(const Request& r, const Context& context) : kernels_(context.kernels) {
    require(r.input.rank() == 4, "input has shape ", r.input.sizes, "; it must be [N, C, H, W]");
    checked_product("input", r.input.sizes);
    type = DType::kInt8;
    sizes = r.input.sizes;
    check_type("input", r.input, type);
    check_type("gate", r.gate, DType::kFloat32);
    check_shape("gate", r.gate, Dims{sizes[0], sizes[1], 1, 1});
    require(r.scales.size() == 2 && r.zero_points.size() == 2, "scales has ", r.scales.size(),
            " values and zero_points has ", r.zero_points.size(), "; each must have 2");
    const Encoding input = checked_encoding("input", type, r.scales[0], r.zero_points[0]);
    const Encoding output = checked_encoding("output", type, r.scales[1], r.zero_points[1]);
    args_.ratio = input.scale / output.scale;
    require(args_.ratio <= kMaxGateRatio, "input_scale / output_scale is ", args_.ratio, "; it must be at most ",
            kMaxGateRatio);
    args_.input_zero_point = input.zero_point;
    args_.output_zero_point = output.zero_point;
    args_.channels = sizes[1];
    strides = context.output_strides(sizes, 1, channels_last_strides(sizes));
    if (is_empty()) return;

    needs.threads = context.useful_threads(cycles());
    const bool copies_input = r.input.strides[1] != 1, copies_gate = r.gate.strides[1] != 1;
    input_strides_ = copies_input ? channels_last_strides(sizes) : Dims(r.input.strides);
    input_ = StagedInput(context, r.input, copies_input, type, input_strides_, needs);
    gate_ = StagedInput(context, r.gate, copies_gate, r.gate.type, contiguous_strides(r.gate.sizes), needs);
    gate_stride_ = copies_gate ? sizes[1] : r.gate.strides[0];
    const auto is_seamless = [&](const Dims& each) { return each[2] == sizes[3] * each[3]; };
    row_pixels_ = is_seamless(input_strides_) && is_seamless(strides) ? sizes[2] * sizes[3] : sizes[3];
    row_parts_ = ceil_div(row_pixels_, kTaskPixels);
  }

  Summary summary() const override {
    return {.algorithm = "gate",
            .isa = kernels_.int8->gemm.isa,
            .channels_last = true,
            .split = {tasks(), 1, tasks(), 1},
            .cycles = cycles()};
  }
  std::optional<Locality> locality() const override { return Locality{2, {sizes[2], sizes[2]}}; }

  void run(const Operands& operands, const Team& team) const override {
    std::byte *input = input_.fetch(operands, team), *gate = gate_.fetch(operands, team);
    team.run(tasks(), [&](Index task, std::byte*) {
      const Index image = task / row_parts_ / rows(), row = task / row_parts_ % rows();
      const Range pixels = share(row_pixels_, row_parts_, task % row_parts_);
      const auto place = [&](const Dims& each) { return image * each[0] + row * each[2] + pixels.begin * each[3]; };
      Int8GateArgs args = args_;
      args.input = buffer_at<int8_t>(input, place(input_strides_));
      args.output = buffer_at<int8_t>(operands.output, place(strides));
      args.input_stride = input_strides_[3];
      args.output_stride = strides[3];
      args.pixels = length(pixels);
      args.factors = buffer_at<float>(gate, 0) + image * gate_stride_;
      kernels_.int8->gate(args);
    });
  }

 private:
  // The kernel walks down a group of channels, and the rest of their cache lines should stay in L1.
  static constexpr Index kTaskPixels = 64;

  Index rows() const { return sizes[2] * sizes[3] / row_pixels_; }
  Index tasks() const { return sizes[0] * rows() * row_parts_; }
  double cycles() const { return double(element_count(sizes)) / 4; }

  const Kernels& kernels_;
  StagedInput input_, gate_;
  Dims input_strides_;
  Index gate_stride_ = 0, row_pixels_ = 1, row_parts_ = 0;
  Int8GateArgs args_ = {};
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  const Request request{a.tensor(), a.tensor(), a.reals(), a.integers()};
  return std::make_unique<GateOp>(request, context);
}

}  // namespace

// An int8 [N, C, H, W] times a float32 [N, C, 1, 1] that is held between 0 and 1, into a channels-last int8 output.
// Scales and zero points are those of the input and the output.
const Operator operators::gate{"_gate(Tensor input, Tensor gate, float[] scales, int[] zero_points) -> Tensor", make};

}  // namespace armops
