// A transposed convolution with one input and one output in each group, as learnt and filtered upsamplings have. The
// outputs of a row that are a stride apart make a phase, and all read the same taps.
#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/depthwise_transposed/kernels.h"
#include "ops/list.h"
#include "ops/rows.h"

namespace armops {
namespace {

// The outputs that one task's phases share are still in cache when the next phase writes between them.
constexpr Index kBlockValues = 8 * kKiB, kMinPhasePixels = 12;

struct Request {
  Tensor input, weight, bias;
  Integers stride, padding, output_padding, dilation;
};

// Calls visit(tap, the input that it brings there) for each tap that reaches an output. The input may be outside.
template <class Visit>
void for_each_tap(const Axis& axis, Index output, Visit visit) {
  for (Index tap = 0; tap < axis.kernel; ++tap) {
    const Index spread = output + axis.padding - tap * axis.dilation;
    if (spread % axis.stride == 0) visit(tap, spread / axis.stride);
  }
}

class DepthwiseTransposedOp final : public Op {
 public:
  DepthwiseTransposedOp(const Request& r, const Context& context) : kernels_(context.kernels) {
    check(r);
    type = DType::kFloat32;
    y_ = axis_of(r, 0), x_ = axis_of(r, 1);
    const Index channels = r.input.sizes[1];
    sizes = {r.input.sizes[0], channels, y_.output, x_.output};
    checked_product("the output", sizes);
    strides = context.output_strides(sizes, 1, channels_last_strides(sizes));
    if (is_empty()) return;

    const Index taps = ceil_div(y_.kernel, y_.phases()) * ceil_div(x_.kernel, x_.phases());
    cycles_ = double(element_count(sizes)) * double(taps + 2) / double(kernels_.single->gemm.lanes);
    needs.threads = context.useful_threads(cycles_);
    const Dims dense = channels_last_strides(r.input.sizes);
    from_ = r.input.strides[1] == 1 ? Dims(r.input.strides) : dense;
    input_ = StagedInput(context, r.input, r.input.strides[1] != 1, type, dense, needs);
    const Dims by_tap{1, 1, x_.kernel * channels, channels};
    weight_ =
        StagedInput(context, r.weight, !has_strides(r.weight.sizes, r.weight.strides, by_tap), type, by_tap, needs);
    bias_ = StagedInput(context, r.bias, r.bias.defined && r.bias.strides[0] != 1, type, Dims{1}, needs);
    needs.thread_bytes = y_.kernel * x_.kernel * sizeof(PhaseTap) + (y_.kernel + x_.kernel) * sizeof(Reach);
    block_ = even_block(x_.output, greater(kBlockValues / channels, kMinPhasePixels * x_.stride));
    blocks_ = ceil_div(x_.output, block_);
    split_ = split_rows(sizes[0] * y_.output * blocks_, needs.threads);
  }

  Summary summary() const override {
    return {.algorithm = "depthwise transposed",
            .isa = kernels_.single->gemm.isa,
            .channels_last = true,
            .split = split_,
            .cycles = cycles_};
  }

  void run(const Operands& operands, const Team& team) const override {
    const Addresses addresses{floats_at(input_.fetch(operands, team), 0), floats_at(weight_.fetch(operands, team), 0),
                              floats_at(bias_.fetch(operands, team), 0), floats_at(operands.output, 0)};
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      const Range units = split_.rows_of(task);
      for (Index unit = units.begin; unit < units.end; ++unit) {
        const Index row = unit / blocks_, first = unit % blocks_ * block_;
        run_block(addresses, row / y_.output, row % y_.output, {first, lesser(x_.output, first + block_)}, scratch);
      }
    });
  }

 private:
  struct Addresses {
    const float *input, *weight, *bias;
    float* output;
  };

  // Along one axis.
  struct Reach {
    Index tap, input;
  };

  static void check(const Request& r) {
    check_type("input", r.input, DType::kFloat32);
    check_type("weight", r.weight, DType::kFloat32);
    check_type("bias", r.bias, DType::kFloat32);
    require(r.input.rank() == 4, "input has shape ", r.input.sizes, "; it must be [N, C, H, W]");
    const Index channels = r.input.sizes[1];
    require(r.weight.rank() == 4 && r.weight.sizes[0] == channels && r.weight.sizes[1] == 1, "weight has shape ",
            r.weight.sizes, "; it must be [", channels, ", 1, H, W]");
    check_shape("bias", r.bias, Dims{channels});
    checked_product("input", r.input.sizes);
    checked_product("weight", r.weight.sizes);
  }

  static Axis axis_of(const Request& r, Index axis) {
    const auto setting = [&](const char* name, Integers values, Index low, Index high = kMaxSetting) {
      require(values.size() == 2, name, " is ", values, "; it must have 2 values");
      check_range(name, values[axis], low, high);
      return values[axis];
    };
    Axis result{.input = r.input.sizes[2 + axis],
                .kernel = r.weight.sizes[2 + axis],
                .stride = setting("stride", r.stride, 1),
                .dilation = setting("dilation", r.dilation, 1),
                .padding = setting("padding", r.padding, 0)};
    check_range("a size of the input's image", result.input, 1);
    check_range("a size of the kernel", result.kernel, 1);
    const Index extra = setting("output_padding", r.output_padding, 0, greater(result.stride, result.dilation) - 1);
    result.output = (result.input - 1) * result.stride - 2 * result.padding + result.span() + extra;
    check_range("a size of the output's image", result.output, 0);
    return result;
  }

  void run_block(const Addresses& at, Index image, Index row, Range columns, std::byte* scratch) const {
    Reach *const rows = buffer_at<Reach>(scratch, 0), *rows_end = rows;
    for_each_tap(y_, row, [&](Index tap, Index input) {
      if (input >= 0 && input < y_.input) *rows_end++ = {tap, input};
    });
    Reach* const reaches = rows + y_.kernel;
    PhaseTap* const taps = reinterpret_cast<PhaseTap*>(reaches + x_.kernel);
    for (Index first = columns.begin; first < lesser(columns.end, columns.begin + x_.stride); ++first) {
      const Index pixels = ceil_div(columns.end - first, x_.stride);
      Reach* reaches_end = reaches;
      Range inside{0, pixels};  // The phase's pixels for which every tap has an input.
      for_each_tap(x_, first, [&](Index tap, Index input) {
        *reaches_end++ = {tap, input};
        inside = {greater(inside.begin, -input), lesser(inside.end, x_.input - input)};
      });
      for (Index pixel = 0, count; pixel < pixels; pixel += count) {
        count = pixel == inside.begin ? greater(1, length(inside)) : 1;
        Index tap_count = 0;
        for (const Reach& down : std::span(rows, rows_end)) {
          for (const Reach& across : std::span(reaches, reaches_end)) {
            const Index column = across.input + pixel;
            if (column < 0 || column >= x_.input) continue;
            taps[tap_count++] = {at.input + image * from_[0] + down.input * from_[2] + column * from_[3],
                                 at.weight + (down.tap * x_.kernel + across.tap) * sizes[1]};
          }
        }
        float* to = at.output + image * strides[0] + row * strides[2] + (first + pixel * x_.stride) * strides[3];
        kernels_for<PhaseKernel>(kernels_.vectors)
            .convolve({.taps = taps,
                       .tap_count = tap_count,
                       .input_stride = from_[3],
                       .pixels = count,
                       .channels = sizes[1],
                       .bias = at.bias,
                       .to = to,
                       .to_stride = x_.stride * strides[3]});
      }
    }
  }

  const Kernels& kernels_;
  Axis y_, x_;
  StagedInput input_, weight_, bias_;
  Dims from_;                     // The strides of the input that the kernel reads.
  Index block_ = 0, blocks_ = 0;  // Of a row of outputs.
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<DepthwiseTransposedOp>(
      Request{a.tensor(), a.tensor(), a.optional_tensor(), a.integers(), a.integers(), a.integers(), a.integers()},
      context);
}

}  // namespace

// torch's conv_transpose2d, with as many groups as channels. The output is channels-last.
const Operator operators::depthwise_transposed{
    "_depthwise_transposed(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
    "int[] output_padding, int[] dilation) -> Tensor",
    make};

}  // namespace armops
