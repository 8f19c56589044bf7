// The pooling that 8-bit models use, and their means.
#include <algorithm>

#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/list.h"
#include "ops/pool/windows.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  Integers window;
  Index mode;
  Reals scales;
  Integers zero_points;
  bool float_output, ceil_mode;
};

class MeanOp final : public Op {
 public:
  MeanOp(const Request& r, const Axis& y, const Axis& x, const Context& context)
      : kernels_(context.kernels), mode_(PoolMode(r.mode)), input_type_(r.input.type), y_(y), x_(x) {
    const Integers shape = r.input.sizes;
    require(!r.ceil_mode, "ceil_mode is True; for a mean it must be False");
    require(is_8bit(input_type_), "input is ", input_type_, "; for a mean it must be uint8 or int8");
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
    return {"pool", kernels_.single->gemm.isa, 0, 0, true, {rows, 1, rows, 1}, cycles_};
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

PoolAxis checked_axis(const Request& r, Index i) {
  const Index input = r.input.sizes[2 + i];
  if (std::count(r.window.begin(), r.window.end(), 0) == 6) return {{input, 1, input, 1, 1, 0}};
  return checked_pool_axis("window", input, r.window[i], r.window[2 + i], r.window[4 + i], 1, r.ceil_mode);
}

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  const Request r{a.tensor(), a.integers(), a.integer(), a.reals(), a.integers(), a.flag(), a.flag()};
  const Integers shape = r.input.sizes;
  require(shape.size() == 4 && shape[2] > 0 && shape[3] > 0, "input has shape ", shape,
          "; it must be [N, C, H, W], with a height and a width");
  checked_product("input", shape);
  require(r.window.size() == 6, "window is ", r.window, "; it must have 6 values");
  check_range("mode", r.mode, 0, Index(PoolMode::kCount) - 1);
  const PoolAxis axes[] = {context.band ? PoolAxis{context.band->rows} : checked_axis(r, 0), checked_axis(r, 1)};
  if (PoolMode(r.mode) != PoolMode::kMaximum) return std::make_unique<MeanOp>(r, axes[0], axes[1], context);
  require(r.input.type == DType::kFloat32 || is_8bit(r.input.type) || context.output_type, "input is ", r.input.type,
          "; it must be float32, uint8 or int8");
  return make_window_pool(r.input, axes, PoolMode::kMaximum, 0, context);
}

}  // namespace

// Pools [N,C,H,W] into a channels-last output. `window` is kernel, stride and padding, each as height then width, or
// all zeros for the whole image. A maximum takes float32 or 8 bits, and `ceil_mode`. A mean takes 8 bits, with the
// scales and zero points of the input and the output.
const Operator operators::pool2d{
    "_pool2d(Tensor input, int[] window, int mode=0, float[] scales=[], int[] zero_points=[0, 0], "
    "bool float_output=False, bool ceil_mode=False) -> Tensor",
    make};

}  // namespace armops
