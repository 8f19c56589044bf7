// Each input row is resized along its width once, into a line that has the output's layout. An output row is then a
// copy or a blend of whole lines, which is as fast for a contiguous output as for a channels-last one.
#include <utility>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/copy/widened.h"
#include "ops/list.h"
#include "ops/resize/taps.h"
#include "ops/volume.h"

namespace armops {
namespace {

constexpr Index kLineElements = 3 * kKiB;  // Two lines stay in L1.
constexpr Index kMaxBlockColumns = 1024;
constexpr Index kLines = 4;              // The most that one output row reads.
constexpr Index kMinVectorChannels = 4;  // Fewer are gathered one value at a time.
constexpr Index kMinPlanarColumns = 16;  // Shorter rows of one channel would not repay their start.
constexpr Index kMaxTurnedValues = 64;

struct Request {
  Tensor input;
  Integers size;
  Reals scales;
  Index mode;
  bool was_channels_last;
};

class ResizeOp final : public Op {
 public:
  ResizeOp(const Request& r, const Context& context)
      : kernels_(context.kernels), own_(kernels_for<ResizeKernels>(kernels_.vectors)), mode_(ResizeMode(r.mode)) {
    read_axes(r);
    type = context.output_type.value_or(type);
    const Index last = sizes.size() - 1;
    // Long columns of very few values take the place of the rows.
    const bool is_turned = rank_ > 1 && sizes[last] * sizes[1] <= kMaxTurnedValues && sizes[last] < kMinPlanarColumns &&
                           sizes[last - 1] >= kMinPlanarColumns;
    const bool has_short_rows = sizes[last] < kMinPlanarColumns;
    reads_pixels_ = (r.input.strides[1] == 1 || has_short_rows) && sizes[1] >= kMinVectorChannels;
    strides = reads_pixels_ ? channels_last_strides(sizes) : contiguous_strides(sizes);
    if (!reads_pixels_ || !has_short_rows) strides = context.output_strides(sizes, last, strides);
    if (reads_pixels_) strides = context.output_strides(sizes, 1, strides);
    if (is_turned && !reads_pixels_) {
      strides = contiguous_strides(sizes);
      strides[last] = sizes[last - 1];
      strides[last - 1] = 1;
    }
    if (is_turned) std::swap(axes_[1], axes_[2]);
    if (is_empty()) return;
    is_planar_ = !reads_pixels_ || strides[1] != 1;
    constexpr double kValuesPerCycle = 2;
    cycles_ = double(element_count(sizes)) / kValuesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    work_type_ = is_linear() ? DType::kFloat32 : type;
    divide_work();

    const bool copies = r.input.type != work_type_ || (reads_pixels_ && r.input.strides[1] != 1);
    const Dims dense = reads_pixels_ ? channels_last_strides(r.input.sizes) : contiguous_strides(r.input.sizes);
    const Dims from = copies ? dense : Dims(r.input.strides);
    input_ = StagedInput(context, r.input, copies, work_type_, from, needs);
    from_ = VolumeStrides(from, is_turned), to_ = VolumeStrides(strides, is_turned);
  }

  Summary summary() const override {
    return {.algorithm = "resize",
            .isa = kernels_.single->gemm.isa,
            .channels_last = !is_planar_,
            .split = {tasks_, 1, tasks_, 1},
            .cycles = cycles_};
  }

  Storage storage() const override {
    return is_linear() ? Storage{.reads = kEverySlot, .writes = true} : Storage{.moves = true};
  }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte* input = input_.fetch(operands, team);
    Tap* taps = buffer_at<Tap>(operands.shared, 0);
    find_taps(taps, team);
    team.run(tasks_, [&](Index task, std::byte* scratch) { run_task(task, input, taps, operands.output, scratch); });
  }

 private:
  // Some columns and channels of one image.
  struct Block {
    const std::byte* input;
    const Tap* taps;
    Index columns, channels;
    std::byte* lines;
    Index held[kLines] = {-1, -1, -1, -1};  // Which input row each line has.
  };

  bool is_linear() const { return mode_ >= ResizeMode::kLinear; }

  void read_axes(const Request& r) {
    const Tensor& input = r.input;
    type = input.type;
    check_served_type("input", type);
    check_range("mode", r.mode, 0, Index(ResizeMode::kCount) - 1);
    require(is_float(type) || !is_linear(), "input is ", type, "; for a linear mode it must be a float tensor");
    rank_ = input.rank() - 2;
    require(rank_ >= 1 && rank_ <= 3, "input has shape ", input.sizes, "; it must have 3 to 5 dimensions");
    require(Index(r.size.size()) == rank_ && Index(r.scales.size()) == rank_, "size has ", r.size.size(),
            " values and scales has ", r.scales.size(), "; each must have ", rank_);
    sizes = input.sizes;
    for (Index i = 0; i < rank_; ++i) {
      const double scale = r.scales[i];
      require(scale >= 0 && scale <= kMaxSetting, "scales has ", scale, "; it must be from 0 to ", kMaxSetting);
      check_range("a size of the input's image", input.sizes[2 + i], 1);
      sizes[2 + i] = r.size[i] ? r.size[i] : Index(double(input.sizes[2 + i]) * scale);
      check_range("a size of the output's image", sizes[2 + i], 1);
    }
    checked_product("the output", sizes);
    constexpr Index kSmallImageSides = 128;
    const bool is_small_image = rank_ == 2 && sizes[2] + sizes[3] <= kSmallImageSides;
    const bool is_pixelwise = is_small_image || (r.was_channels_last && rank_ > 1 && sizes[1] > 3);
    for (Index i = 0; i < rank_; ++i)
      axes_[3 - rank_ + i] = {mode_, input.sizes[2 + i], sizes[2 + i], r.scales[i], is_pixelwise};
  }

  void divide_work() {
    const auto& [z, y, x] = axes_;
    // A line is long in the direction in which the output is adjacent.
    if (is_planar_) {
      const Index channels = reads_pixels_ ? lesser(sizes[1], 2 * kPanel) : 1;
      channel_block_ = reads_pixels_ && sizes[1] > channels ? kPanel : channels;
      column_block_ = even_block(x.output, kMaxBlockColumns);
    } else {
      channel_block_ = sizes[1];
      column_block_ = even_block(x.output, within(kLineElements / sizes[1], 1, kMaxBlockColumns));
    }
    // A step of a half or a quarter is exact, in a row that is short enough for float32's positions to be.
    for (const Index times : {2, 4}) {
      if (x.output == times * x.input && x.step * float(times) == 1 && x.output < 1 << 22) column_repeats_ = times;
    }
    if (column_repeats_) column_block_ = round_up(column_block_, column_repeats_);
    channel_blocks_ = ceil_div(sizes[1], channel_block_);
    column_blocks_ = ceil_div(x.output, column_block_);
    const Index blocks = sizes[0] * channel_blocks_ * column_blocks_;
    row_parts_ = needs.threads == 1 ? 1 : lesser(z.output * y.output, ceil_div(2 * needs.threads, blocks));
    tasks_ = blocks * row_parts_;
    needs.shared_bytes = (z.output + y.output + x.output) * sizeof(Tap);
    line_bytes_ = round_up(column_block_ * channel_block_ * size_of(work_type_), kCacheLine);
    needs.thread_bytes = (kLines + 2) * line_bytes_;
  }

  // Those of z, then of y, then of x. Every image and channel shares them.
  void find_taps(Tap* taps, const Team& team) const {
    constexpr Index kTaskTaps = 4 * kKiB;
    for (const ResizeAxis& axis : axes_) {
      team.run(ceil_div(axis.output, kTaskTaps), [&](Index task, std::byte*) {
        for (Index i = task * kTaskTaps; i < lesser(axis.output, (task + 1) * kTaskTaps); ++i)
          taps[i] = axis.tap(mode_, i);
      });
      taps += axis.output;
    }
  }

  void resize_row(const ResizeRowArgs& args) const {
    if (is_linear()) return own_.linear(args);
    const Index size = size_of(work_type_), times = column_repeats_;
    const bool is_plain = args.channels == 1 && args.from_stride == 1 && args.to_stride == 1;
    if (!is_plain || !times) return own_.nearest(args, size);
    kernels_.movement->repeat(args.from + args.taps->first * size, args.to, size, args.outputs / times, times);
  }

  const std::byte* row_of(const Block& block, Index z, Index y) const {
    return block.input + (z * from_.z + y * from_.y) * size_of(work_type_);
  }

  // Neighbouring rows and planes have different lines, so those that one output row reads are all held at once.
  std::byte* line_of(Block& block, Index z, Index y) const {
    const Index place = z % 2 * 2 + y % 2, row = z * axes_[1].input + y;
    std::byte* line = block.lines + place * line_bytes_;
    if (std::exchange(block.held[place], row) == row) return line;
    const bool transposes = is_planar_ && reads_pixels_;
    std::byte* pixels = transposes ? block.lines + kLines * line_bytes_ : line;
    resize_row({row_of(block, z, y), from_.x, block.taps, block.columns, block.channels, pixels, block.channels});
    if (transposes) {
      kernels_.movement->copy({pixels, work_type_, 1, block.channels}, {line, work_type_, block.columns, 1},
                              block.channels, block.columns);
    }
    return line;
  }

  // `step` is from one channel to the next if the output is planar, and otherwise from one pixel to the next.
  void write_row(Block& block, Tap deep, Tap down, std::byte* to, Index step) const {
    if (rank_ == 1 || !is_linear()) {
      // Whole pixels are copied no faster from a line, and nor is a row that no other repeats.
      const bool repeats_rows = axes_[1].output > axes_[1].input;
      if (!is_planar_ || (!repeats_rows && !reads_pixels_)) {
        return resize_row({row_of(block, deep.first, down.first), from_.x, block.taps, block.columns, block.channels,
                           to, is_planar_ ? 1 : step});
      }
      return kernels_.movement->copy({line_of(block, deep.first, down.first), work_type_, block.columns, 1},
                                     {to, work_type_, step, 1}, block.channels, block.columns);
    }
    // If no two output rows share an input row, lines would only be written and read back.
    if (rank_ == 2 && axes_[1].input >= 2 * axes_[1].output && !(is_planar_ && reads_pixels_)) {
      return own_.bilinear({row_of(block, 0, down.first), from_.x, block.taps, block.columns, block.channels, to,
                            is_planar_ ? 1 : step, row_of(block, 0, down.second), down.weight});
    }
    const float* lines[kLines];
    const float weights[kLines] = {1 - down.weight, down.weight, 1 - deep.weight, deep.weight};
    const Index count = rank_ == 3 ? 4 : 2;
    for (Index k = 0; k < count; ++k) {
      const bool is_behind = k / 2, is_below = k % 2;
      lines[k] = buffer_at<float>(
          line_of(block, is_behind ? deep.second : deep.first, is_below ? down.second : down.first), 0);
    }
    if (is_planar_)
      return own_.blend(lines, weights, count, block.channels, block.columns, buffer_at<float>(to, 0), step);
    own_.blend(lines, weights, count, block.columns, block.channels, buffer_at<float>(to, 0), step);
  }

  void run_task(Index task, const std::byte* input, const Tap* taps, std::byte* output, std::byte* scratch) const {
    const auto& [z, y, x] = axes_;
    // A small image is one task, beside which the divisions would show.
    const auto next_digit = [&task](Index base) { return base == 1 ? 0 : std::exchange(task, task / base) % base; };
    const Index column = next_digit(column_blocks_) * column_block_, part = next_digit(row_parts_);
    const Index channel = next_digit(channel_blocks_) * channel_block_, n = task, size = size_of(work_type_);
    const Tap *z_taps = taps, *y_taps = z_taps + z.output, *x_taps = y_taps + y.output;
    Block block{input + (n * from_.n + channel * from_.c) * size, x_taps + column,
                lesser(column_block_, x.output - column), lesser(channel_block_, sizes[1] - channel), scratch};
    output += (n * to_.n + channel * to_.c + column * to_.x) * size_of(type);
    const Index runs = is_planar_ ? block.channels : block.columns, run = is_planar_ ? block.columns : block.channels;
    const Matrix unrounded{block.lines + (kLines + 1) * line_bytes_, work_type_, run, 1};
    const Range rows = row_parts_ == 1 ? Range{0, z.output * y.output} : share(z.output * y.output, row_parts_, part);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index deep = z.output == 1 ? 0 : row / y.output, down = row - deep * y.output;
      const Matrix own{output + (deep * to_.z + down * to_.y) * size_of(type), type, is_planar_ ? to_.c : to_.x, 1};
      const Matrix& to = type == work_type_ ? own : unrounded;
      write_row(block, z_taps[deep], y_taps[down], to.data, to.row_stride);
      if (type != work_type_) round_rows(kernels_, unrounded, own, runs, run);
    }
  }

  const Kernels& kernels_;
  const ResizeKernels& own_;
  ResizeMode mode_;
  Index rank_;
  ResizeAxis axes_[3];
  bool reads_pixels_, is_planar_ = false;
  DType work_type_;
  StagedInput input_;
  VolumeStrides from_, to_;
  Index channel_block_, channel_blocks_, column_block_, column_blocks_, row_parts_, tasks_ = 0;
  Index line_bytes_;
  Index column_repeats_ = 0;  // Unless it is zero, each input of a row is the nearest to that many outputs in turn.
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<ResizeOp>(Request{a.tensor(), a.integers(), a.reals(), a.integer(), a.flag()}, context);
}

}  // namespace

// torch's interpolate on [N, C, ...], in a ResizeMode. A size of 0 follows from its scale, and a scale of 0 from its
// size. torch's nearest modes pick pixels by the input's layout, so `was_channels_last` gives the one that it has in
// the model, whatever its strides are here.
const Operator operators::resize{
    "_resize(Tensor input, SymInt[] size, float[] scales, int mode, bool was_channels_last=False) -> Tensor", make};

}  // namespace armops
