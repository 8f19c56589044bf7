// Samples images at the positions in a grid. A block of outputs finds its pixels once, for all the channels.
#include <algorithm>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/block.h"
#include "ops/copy/staged.h"
#include "ops/grid_sample/kernels.h"
#include "ops/list.h"
#include "ops/rows.h"

namespace armops {
namespace {

// Transposing an NCHW image repays from this many channels, unless it has more than this many pixels for each output.
constexpr Index kMinTransposedChannels = kMinPixelChannels, kMaxTransposedPixels = 4;

struct Request {
  Tensor input, grid;
  Index mode, padding;
  bool aligns_corners;
};

class GridSampleOp final : public Op {
 public:
  GridSampleOp(const Request& r, const Context& context) : kernels_(context.kernels), grid_(r.grid.slot) {
    check(r);
    const Tensor &input = r.input, &grid = r.grid;
    const Index channels = input.sizes[1], height = input.sizes[2], width = input.sizes[3];
    type = DType::kFloat32;
    sizes = {input.sizes[0], channels, grid.sizes[1], grid.sizes[2]};
    checked_product("the output", sizes);
    const Index outputs = checked_product("the grid", {sizes[2], sizes[3]});
    reads_pixels_ = input.strides[1] == 1 ? channels >= kMinPixelChannels
                                          : channels >= kMinTransposedChannels &&
                                                ceil_div(height * width, kMaxTransposedPixels) <= outputs;
    strides =
        reads_pixels_ ? context.output_strides(sizes, 1, channels_last_strides(sizes)) : contiguous_strides(sizes);
    if (is_empty()) return;

    constexpr double kLocateCycles = 6, kPixelValueCycles = 0.5, kPlaneValueCycles = 5;
    cycles_ = double(sizes[0] * outputs) *
              (kLocateCycles + double(channels) * (reads_pixels_ ? kPixelValueCycles : kPlaneValueCycles));
    needs.threads = context.useful_threads(cycles_);
    plan_input(r, context);
    for (const Index dim : {1, 2}) outputs_.add(grid.sizes[dim], {grid.strides[dim], strides[dim + 1]});
    grid_image_stride_ = grid.strides[0];
    grid_pair_stride_ = grid.strides[3];
    needs.thread_bytes = sizeof(Samples) + (reads_pixels_ ? channels * sizeof(float) : 0);
    split_ = split_rows(sizes[0] * outputs, needs.threads);
  }

  Summary summary() const override {
    return {.algorithm = "sample",
            .isa = kernels_.single->gemm.isa,
            .channels_last = reads_pixels_,
            .split = split_,
            .cycles = cycles_};
  }

  void run(const Operands& operands, const Team& team) const override {
    std::byte* input = input_.fetch(operands, team);
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      if (reads_pixels_) std::fill_n(buffer_at<float>(scratch, sizeof(Samples)), sizes[1], 0.f);
      const Range all = split_.rows_of(task);
      const Index count = outputs_.rows();
      for (Index image = all.begin / count; image * count < all.end; ++image) {
        const Range own{greater(0, all.begin - image * count), lesser(count, all.end - image * count)};
        outputs_.for_each_run(own, kSampleBlock, [&](Range block, const auto& at) {
          run_block(floats_at(input, image * image_stride_),
                    operands[grid_] + (image * grid_image_stride_ + at[kGrid]) * sizeof(float),
                    floats_at(operands.output, image * strides[0] + at[kOutput]), length(block), scratch);
        });
      }
    });
  }

 private:
  enum { kGrid, kOutput, kTensors };

  static void check(const Request& r) {
    check_type("input", r.input, DType::kFloat32);
    check_type("grid", r.grid, DType::kFloat32);
    require(r.input.rank() == 4, "input has shape ", r.input.sizes, "; it must be [N, C, H, W]");
    require(r.grid.rank() == 4 && r.grid.sizes[0] == r.input.sizes[0] && r.grid.sizes[3] == 2, "grid has shape ",
            r.grid.sizes, "; it must be [", r.input.sizes[0], ", H, W, 2]");
    checked_product("input", r.input.sizes);
    check_range("the number of pixels in an image", checked_product("an image", r.input.sizes.subspan(2)), 1);
    check_range("mode", r.mode, 0, Index(SampleMode::kCount) - 1);
    check_range("padding", r.padding, 0, Index(SamplePadding::kCount) - 1);
  }

  // Offsets have 32 bits. They count whole pixels where those are read, and otherwise the elements of a plane.
  void plan_input(const Request& r, const Context& context) {
    const Tensor& input = r.input;
    const Index height = input.sizes[2], width = input.sizes[3];
    Walk pixels;
    pixels.add(height, input.strides[2]);
    pixels.add(width, input.strides[3]);
    // Planes are read faster where neighbours lie side by side, which repays a copy unless few are read.
    const bool wants_rows =
        SampleMode(r.mode) == SampleMode::kBilinear && input.strides[3] != 1 && height * width <= sizes[2] * sizes[3];
    const bool copies = reads_pixels_ ? input.strides[1] != 1 || !pixels.is_linear()
                                      : wants_rows || pixels.offset(height * width - 1) > kMaxSetting;
    const Dims dense = reads_pixels_ ? channels_last_strides(input.sizes) : contiguous_strides(input.sizes);
    const Dims from = copies ? dense : Dims(input.strides);
    input_ = StagedInput(context, input, copies, type, dense, needs);
    image_stride_ = from[0];
    from_stride_ = !reads_pixels_ ? from[1] : copies ? sizes[1] : pixels.inner_stride();
    geometry_ = {.mode = SampleMode(r.mode),
                 .padding = SamplePadding(r.padding),
                 .aligns_corners = r.aligns_corners,
                 .height = int32_t(height),
                 .width = int32_t(width),
                 .y_step = int32_t(reads_pixels_ ? width : from[2]),
                 .x_step = int32_t(reads_pixels_ ? 1 : from[3])};
  }

  void run_block(const float* image, std::byte* grid, float* to, Index count, std::byte* scratch) const {
    const GridSampleKernels& kernels = kernels_for<GridSampleKernels>(kernels_.vectors);
    Samples& samples = *buffer_at<Samples>(scratch, 0);
    static_assert(offsetof(Samples, y) == kSampleBlock * sizeof(float));
    copy_block(kernels_, {grid, type, outputs_.stride(kGrid), grid_pair_stride_}, {scratch, type, 1, kSampleBlock},
               count, 2);
    kernels.locate(geometry_, count, samples);
    const BlendArgs args{.samples = &samples,
                         .mode = geometry_.mode,
                         .count = count,
                         .channels = sizes[1],
                         .from = image,
                         .from_stride = from_stride_,
                         .zeros = buffer_at<float>(scratch, sizeof(Samples)),
                         .to = to,
                         .to_stride = reads_pixels_ ? outputs_.stride(kOutput) : strides[1]};
    reads_pixels_ ? kernels.blend_pixels(args) : kernels.blend_planes(args);
  }

  const Kernels& kernels_;
  Slot grid_;
  bool reads_pixels_;
  StagedInput input_;
  SampleGeometry geometry_ = {};
  RowWalk<kTensors> outputs_;  // Of one image.
  Index image_stride_ = 0, from_stride_ = 0, grid_image_stride_ = 0, grid_pair_stride_ = 0;
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<GridSampleOp>(Request{a.tensor(), a.tensor(), a.integer(), a.integer(), a.flag()}, context);
}

}  // namespace

// torch's grid_sampler on images, in a SampleMode and with a SamplePadding.
const Operator operators::grid_sample{
    "_grid_sample(Tensor input, Tensor grid, int mode, int padding, bool align_corners) -> Tensor", make};

}  // namespace armops
