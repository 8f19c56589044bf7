// The mean of 8-bit images.
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/pool/request.h"

namespace armops {
namespace {

class MeanOp final : public Op {
 public:
  MeanOp(const PoolRequest& r, const Axis& y, const Axis& x, const Context& context)
      : kernels_(context.kernels), mode_(PoolMode(r.mode)), input_type_(r.input.type), y_(y), x_(x) {
    const Integers shape = r.input.sizes;
    require(!r.ceil_mode, "ceil_mode is True; for a mean in 8 bits it must be False");
    require(!r.divisor, "divisor is ", r.divisor, "; for a mean in 8 bits it must be 0");
    require(r.scales.size() == 2 && r.zero_points.size() == 2, "scales has ", r.scales.size(),
            " values and zero_points has ", r.zero_points.size(), "; each must have 2");
    check_sum_fits(lesser(y_.kernel, y_.input) * lesser(x_.kernel, x_.input), 512, INT32_MAX);
    type = r.float_output ? DType::kFloat32 : input_type_;
    input_encoding_ = checked_encoding("input", input_type_, r.scales[0], r.zero_points[0]);
    output_encoding_ = checked_encoding("output", type, r.scales[1], r.zero_points[1]);
    sizes = {shape[0], shape[1], y_.output, x_.output};
    checked_product("the output", sizes);
    strides = context.output_strides(sizes, 1, channels_last_strides(sizes));
    if (is_empty()) return;
    constexpr double kValuesPerCycle = 8;
    cycles_ = double(element_count(sizes)) * double(y_.kernel) * double(x_.kernel) / kValuesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    const bool copies = r.input.strides[1] != 1;
    input_strides_ = copies ? channels_last_strides(shape) : Dims(r.input.strides);
    input_ = StagedInput(context, r.input, copies, input_type_, input_strides_, needs);
  }

  Summary summary() const override {
    const Index rows = sizes[0] * y_.output;
    return {.algorithm = "pool",
            .isa = kernels_.single->gemm.isa,
            .channels_last = true,
            .split = {rows, 1, rows, 1},
            .cycles = cycles_};
  }
  std::optional<Locality> locality() const override { return Locality{2, y_}; }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte* input = input_.fetch(operands, team);
    const Dims& from = input_strides_;
    team.run(sizes[0] * y_.output, [&](Index row, std::byte*) {
      const Index n = row / y_.output, y = row % y_.output;
      const Range down = steps_inside(y_.start(y), 1, y_.kernel, y_.input);
      for (Index x = 0; x < x_.output; ++x) {
        const Range across = steps_inside(x_.start(x), 1, x_.kernel, x_.input);
        const Index first = n * from[0] + (y_.start(y) + down.begin) * from[2] + (x_.start(x) + across.begin) * from[3];
        const Window window{input + first * size_of(input_type_),
                            input_type_,
                            length(down),
                            length(across),
                            from[2],
                            from[3],
                            sizes[1]};
        pool(window, operands.output + (n * strides[0] + y * strides[2] + x * strides[3]) * size_of(type));
      }
    });
  }

 private:
  void pool(const Window& window, std::byte* output) const {
    const Index inside = window.rows * window.columns,
                divisor = mode_ == PoolMode::kMean ? inside : y_.kernel * x_.kernel;
    kernels_.movement->sum_pool(window, int32_t(inside * input_encoding_.zero_point),
                                input_encoding_.scale / float(divisor), output, output_encoding_);
  }

  const Kernels& kernels_;
  PoolMode mode_;
  DType input_type_;
  StagedInput input_;
  Dims input_strides_;
  double cycles_ = 0;
  Axis y_, x_;
  Encoding input_encoding_ = {}, output_encoding_ = {};
};

}  // namespace

std::unique_ptr<Op> make_quantized_mean(const PoolRequest& request, const Axis& y, const Axis& x,
                                        const Context& context) {
  return std::make_unique<MeanOp>(request, y, x, context);
}

}  // namespace armops
