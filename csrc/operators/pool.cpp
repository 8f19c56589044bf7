#include <algorithm>

#include "core/scratch.h"
#include "elementwise/relayout.h"
#include "operators/layer.h"

namespace armops {
namespace {

// The numbers are in saved programs.
enum class Mode { kMaximum, kMeanWithPadding, kMean, kCount };

struct Request {
  Tensor input;
  Integers window;
  Index mode;
  Reals scales;
  Integers zero_points;
  bool float_output, ceil_mode;
};

class PoolCall final : public Call {
 public:
  PoolCall(const Request& r, const Context& context) : request_(r), context_(context), mode_(Mode(r.mode)) {
    const Integers shape = r.input.sizes;
    require(shape.size() == 4 && shape[2] > 0 && shape[3] > 0, "input has shape ", shape,
            "; it must be [N, C, H, W], with a height and a width");
    checked_product("input", shape);
    require(r.window.size() == 6, "window is ", r.window, "; it must have 6 values");
    check_range("mode", r.mode, 0, Index(Mode::kCount) - 1);
    require(!r.ceil_mode || mode_ == Mode::kMaximum, "ceil_mode is True; for a mean it must be False");
    y_ = checked_axis(0);
    x_ = checked_axis(1);
    type = r.input.type;
    if (mode_ == Mode::kMaximum) {
      require(type == DType::kFloat32 || is_8bit(type), "input is ", type, "; it must be float32, uint8 or int8");
    } else {
      require(is_8bit(type), "input is ", type, "; for a mean it must be uint8 or int8");
      require(r.scales.size() == 2 && r.zero_points.size() == 2, "scales has ", r.scales.size(),
              " values and zero_points has ", r.zero_points.size(), "; each must have 2");
      check_sum_fits(lesser(y_.kernel, y_.input) * lesser(x_.kernel, x_.input), 512, INT32_MAX);
      if (r.float_output) type = DType::kFloat32;
      input_encoding_ = checked_encoding("input", r.input.type, r.scales[0], r.zero_points[0]);
      output_encoding_ = checked_encoding("output", type, r.scales[1], r.zero_points[1]);
    }
    sizes = {shape[0], shape[1], y_.output, x_.output};
    checked_product("the output", sizes);
    strides = channels_last_strides(sizes);
  }

  Summary summary() const override { return {"pool", context_.kernels.single->isa, 0, 0, copy_bytes(), true}; }

  void run(std::byte* output, Launch launch) const override {
    Tensor input = request_.input;
    const Dims dense = channels_last_strides(input.sizes);
    if (copy_bytes()) {
      std::byte* copy = reserve_scratch(copy_bytes());
      relayout(context_.kernels, input, dense, copy);
      input.data = copy;
      input.strides = dense;
    }
    const Image image = ImageShape("input", input).image(input);
    const Index channels = sizes[1], rows = sizes[0] * y_.output;
    const double values = double(rows * x_.output * channels) * double(y_.kernel) * double(x_.kernel);
    const Team team{useful_threads(context_.threads, values / 8), launch, nullptr, 0};
    team.run(rows, [&](Index row, std::byte*) {
      const Index top = y_.start(row % y_.output), n = row / y_.output;
      const Range down = steps_inside(top, 1, y_.kernel, y_.input);
      for (Index x = 0; x < x_.output; ++x) {
        const Range across = steps_inside(x_.start(x), 1, x_.kernel, x_.input);
        const Window window{image.at(n, top + down.begin, x_.start(x) + across.begin),
                            image.type,
                            length(down),
                            length(across),
                            image.y,
                            image.x,
                            channels};
        pool(window, output + (row * x_.output + x) * channels * size_of(type));
      }
    });
  }

 private:
  Axis checked_axis(Index i) const {
    const Index input = request_.input.sizes[2 + i];
    if (std::ranges::none_of(request_.window, std::identity{})) return {input, 1, input, 1, 1, 0};
    const Index kernel = request_.window[i], stride = request_.window[2 + i], padding = request_.window[4 + i];
    check_range("window's kernel size", kernel, 1);
    check_range("window's stride", stride, 1);
    check_range("window's padding", padding, 0, kernel / 2);
    const Index overhang = request_.ceil_mode ? stride - 1 : 0;
    check_range("window's kernel size", kernel, 1, input + 2 * padding + overhang);
    // As in torch, a window must start before the image ends.
    const Index outputs =
        lesser((input + 2 * padding + overhang - kernel) / stride + 1, ceil_div(input + padding, stride));
    return {input, outputs, kernel, stride, 1, padding};
  }

  Index copy_bytes() const {
    const Tensor& input = request_.input;
    return input.strides[1] == 1 ? 0 : checked_product("input", input.sizes) * size_of(input.type);
  }

  void pool(const Window& window, std::byte* output) const {
    const Movement& movement = *context_.kernels.movement;
    if (mode_ == Mode::kMaximum) return movement.max_pool(window, output);
    const Index inside = window.rows * window.columns, divisor = mode_ == Mode::kMean ? inside : y_.kernel * x_.kernel;
    movement.sum_pool(window, int32_t(inside * input_encoding_.zero_point), input_encoding_.scale / float(divisor),
                      output, output_encoding_);
  }

  const Request& request_;
  const Context& context_;
  Mode mode_;
  Axis y_, x_;
  Encoding input_encoding_ = {}, output_encoding_ = {};
};

}  // namespace

void operators::pool2d(Arguments& a, const Context& context, CallUser& user) {
  const Request request{a.tensor(), a.integers(), a.integer(), a.reals(), a.integers(), a.flag(), a.flag()};
  user.use(PoolCall(request, context));
}

}  // namespace armops
