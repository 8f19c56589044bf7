#include "ops/pool/windows.h"

#include <algorithm>
#include <utility>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/block.h"
#include "ops/copy/staged.h"
#include "ops/pool/kernels.h"
#include "ops/volume.h"

namespace armops {
namespace {

// A task is at most this many outputs of one row.
constexpr Index kBlock = 64, kMaxTurnedOutputs = 3;
// With fewer channels, vectors run along the rows of planes, if those have at least so many outputs.
constexpr Index kMinVectorChannels = 4, kMinPlaneOutputs = 32;
// A task is then at most this many outputs, and their windows span at most this much.
constexpr Index kPlaneBlock = 512, kMaxPlaneSpan = 256;

class WindowPoolOp final : public Op {
 public:
  WindowPoolOp(const Tensor& input, std::span<const PoolAxis> axes, PoolMode mode, Index divisor, PoolLayout layout,
               const Context& context)
      : kernels_(context.kernels),
        isa_(context.kernels.single->gemm.isa),
        mode_(mode),
        divisor_(divisor),
        first_axis_(3 - Index(axes.size())) {
    const PoolKernels* half = mode == PoolMode::kMaximum ? half_kernels_for<PoolKernels>(context.kernels) : nullptr;
    work_type_ = is_8bit(input.type) || (half && input.type == DType::kFloat16) ? input.type : DType::kFloat32;
    const PoolKernels& kernels =
        work_type_ == DType::kFloat16 ? *half : kernels_for<PoolKernels>(context.kernels.vectors);
    kernel_ = mode == PoolMode::kMaximum ? kernels.largest : kernels.mean;
    std::copy(axes.begin(), axes.end(), axes_ + first_axis_);
    type = context.output_type.value_or(input.type);
    sizes = input.sizes.first(2);
    for (Index i = first_axis_; i < 3; ++i) sizes.push_back(axes_[i].output);
    checked_product("the output", sizes);
    is_planar_ = layout == PoolLayout::kEither && suits_planes(input);
    strides = is_planar_ ? context.output_strides(sizes, sizes.size() - 1, contiguous_strides(sizes))
                         : context.output_strides(sizes, 1, channels_last_strides(sizes));
    if (is_empty()) return;

    // Long columns take the place of very short rows, each of which would be a task.
    is_turned_ = !is_planar_ && axes_[2].output <= kMaxTurnedOutputs && axes_[1].output >= kBlock && !context.band;
    if (is_turned_) std::swap(axes_[1], axes_[2]);
    const auto& [z, y, x] = axes_;
    const Index rows = lesser(z.kernel, z.input) * lesser(y.kernel, y.input), columns = lesser(x.kernel, x.input);
    is_separated_ = !x.is_adaptive && rows > 1 && x.dilation == 1 && x.kernel > x.stride + 1;
    constexpr double kValuesPerCycle = 8;
    cycles_ = double(element_count(sizes)) * double(is_separated_ ? rows + columns : rows * columns) / kValuesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    if (is_planar_) {
      plan_planes(input, rows, context);
      return;
    }
    block_ = even_block(x.output, kBlock);
    blocks_ = ceil_div(x.output, block_);
    tasks_ = sizes[0] * z.output * y.output * blocks_;
    line_offset_ = round_up(rows * sizeof(std::byte*), kCacheLine);
    const Index line = is_separated_ ? lesser(x.input, (block_ - 1) * x.stride + x.kernel) : 0;
    needs.thread_bytes = line_offset_ + line * sizes[1] * size_of(work_type_);

    const bool converts = type != work_type_,
               copies = input.type != work_type_ || (input.strides[1] != 1 && sizes[1] > 1);
    const Dims from = copies ? channels_last_strides(input.sizes) : Dims(input.strides);
    const Dims to = converts ? channels_last_strides(sizes) : strides;
    // A band may lie wholly in the padding.
    input_ = StagedInput(context, input, copies && element_count(input.sizes) > 0, work_type_, from, needs);
    output_ = StagedOutput(context, *this, converts, work_type_, to);
    from_ = VolumeStrides(from, is_turned_), to_ = VolumeStrides(to, is_turned_);
  }

  Summary summary() const override {
    return {.algorithm = "pool",
            .isa = isa_,
            .channels_last = !is_planar_,
            .split = {tasks_, 1, tasks_, 1},
            .cycles = cycles_};
  }
  Storage storage() const override {
    if (mode_ == PoolMode::kMaximum) return {.moves = true, .only = DType::kFloat16};
    return {.reads = kEverySlot, .writes = true};
  }
  std::optional<Locality> locality() const override {
    if (axes_[first_axis_].is_adaptive || is_planar_ || is_turned_) return {};
    return Locality{2, axes_[first_axis_]};
  }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte* input = input_.fetch(operands, team);
    std::byte* output = output_.place(operands);
    team.run(tasks_, [&](Index task, std::byte* scratch) {
      is_planar_ ? run_plane_task(task, input, output, scratch) : run_task(task, input, output, scratch);
    });
    output_.deliver(operands, team);
  }

 private:
  // A signal's planes are long, so they are used where they lie whatever their number.
  bool suits_planes(const Tensor& input) const {
    const PoolAxis& x = axes_[2];
    if (input.type != DType::kFloat32 || type != DType::kFloat32) return false;
    if (x.is_adaptive) return sizes[1] < kMinVectorChannels && x.input >= kMinPlaneOutputs;
    if (x.output < kMinPlaneOutputs || x.stride > kMaxStreams || x.span() > kMaxPlaneSpan) return false;
    return sizes[1] < kMinVectorChannels || (input.rank() == 3 && input.strides[2] == 1);
  }

  void plan_planes(const Tensor& input, Index rows, const Context& context) {
    const auto& [z, y, x] = axes_;
    block_ = even_block(x.output, kPlaneBlock);
    blocks_ = ceil_div(x.output, block_);
    tasks_ = sizes[0] * sizes[1] * z.output * y.output * blocks_;
    line_offset_ = round_up(greater(rows, x.is_adaptive ? 0 : x.kernel) * sizeof(std::byte*), kCacheLine);
    needs.thread_bytes = line_offset_ + (x.is_adaptive ? x.input : 2 * x.stride * phase_length(block_)) * sizeof(float);
    const bool copies = input.strides.back() != 1;
    const Dims from = copies ? contiguous_strides(input.sizes) : Dims(input.strides);
    input_ = StagedInput(context, input, copies && element_count(input.sizes) > 0, work_type_, from, needs);
    from_ = VolumeStrides(from), to_ = VolumeStrides(strides);
  }

  // Of the inputs under that many outputs, those that are a stride apart.
  Index phase_length(Index outputs) const { return outputs - 1 + ceil_div(axes_[2].span(), axes_[2].stride); }

  Span span_of(const PoolAxis& axis, Index position) const {
    if (axis.is_adaptive) {
      const Index first = position * axis.input / axis.output;
      const Index count = ceil_div((position + 1) * axis.input, axis.output) - first;
      return {first, count, float(count)};
    }
    const Index start = axis.start(position);
    const Range inside = steps_inside(start, axis.dilation, axis.kernel, axis.input);
    Span span{start + inside.begin * axis.dilation, length(inside), 1};
    if (mode_ == PoolMode::kMaximum || divisor_) return span;
    const Index padded = lesser(axis.kernel, axis.input + axis.padding_after - start);
    span.divisor = float(mode_ == PoolMode::kMean ? span.count : padded);
    return span;
  }

  // For some outputs of a row, by its number among all the images' rows. It has no spans yet.
  PoolRowArgs args_for(Index row, Index first, const std::byte* input, std::byte* output,
                       const std::byte** rows) const {
    const auto& [z, y, x] = axes_;
    const Index plane = row / y.output, n = plane / z.output, size = size_of(work_type_);
    const Span deep = span_of(z, plane % z.output), down = span_of(y, row % y.output);
    Index row_count = 0;
    for (Index i = 0; i < deep.count; ++i) {
      const Index top = n * from_.n + (deep.first + i * z.dilation) * from_.z + down.first * from_.y;
      for (Index j = 0; j < down.count; ++j) rows[row_count++] = input + (top + j * y.dilation * from_.y) * size;
    }
    std::byte* to = output + (n * to_.n + plane % z.output * to_.z + row % y.output * to_.y + first * to_.x) * size;
    const float divisor = divisor_ ? float(divisor_) : deep.divisor * down.divisor;
    return {work_type_, rows, row_count, from_.x, x.dilation, nullptr, lesser(block_, x.output - first),
            sizes[1],   to,   to_.x,     divisor};
  }

  // The kernel takes neighbouring outputs as the channels of one pixel, and a window's taps as its rows.
  void run_plane_task(Index task, const std::byte* input, std::byte* output, std::byte* scratch) const {
    const PoolAxis& x = axes_[2];
    const Index channel = task % sizes[1], first = task / sizes[1] % blocks_ * block_, size = sizeof(float);
    const std::byte** rows = buffer_at<const std::byte*>(scratch, 0);
    PoolRowArgs args = args_for(task / sizes[1] / blocks_, first, input + channel * from_.c * size,
                                output + channel * to_.c * size, rows);
    std::byte* const to = args.to;
    const Index outputs = args.outputs;
    const auto pool = [&](Span span, Index values, std::byte* place) {
      args.spans = &span, args.outputs = 1, args.channels = values, args.to = place;
      kernel_(args);
    };
    args.stride = 1;
    if (x.is_adaptive) {
      // The rows are joined into one line, by whole vectors, and then each window of that.
      const Span last = span_of(x, first + outputs - 1);
      const Index begin = span_of(x, first).first;
      std::byte* line = scratch + line_offset_;
      const float divisor = std::exchange(args.divisor, 1.f);
      pool({begin, 1, 1}, last.first + last.count - begin, line + begin * size);
      rows[0] = line;
      args.row_count = 1, args.divisor = divisor;
      for (Index i = 0; i < outputs; ++i) pool(span_of(x, first + i), 1, to + i * size);
      return;
    }
    const Range whole = steps_inside(x.start(first), x.stride, outputs, x.input - x.span() + 1);
    for (const Range edge : {Range{0, whole.begin}, Range{whole.end, outputs}}) {
      for (Index i = edge.begin; i < edge.end; ++i) pool(span_of(x, first + i), 1, to + i * size);
    }
    if (!length(whole)) return;

    const Span window = span_of(x, first + whole.begin);
    const Index count = phase_length(length(whole));
    Matrix line{scratch + line_offset_, work_type_, x.stride, 1};
    Matrix phases{offset(line, count, 0).data, work_type_, 1, count};
    const float divisor = std::exchange(args.divisor, 1.f);
    if (args.row_count == 1 && window.first + count * x.stride <= x.input) {
      line.data = const_cast<std::byte*>(rows[0]) + window.first * size;
    } else {
      pool({window.first, 1, 1}, (length(whole) - 1) * x.stride + x.span(), line.data);
    }
    x.stride > 1 ? copy_block(kernels_, line, phases, count, x.stride) : void(phases.data = line.data);
    for (Index tap = 0; tap < x.kernel; ++tap)
      rows[tap] = offset(phases, tap * x.dilation / x.stride, tap * x.dilation % x.stride).data;
    args.row_count = x.kernel, args.divisor = divisor;
    pool({0, 1, window.divisor}, length(whole), to + whole.begin * size);
  }

  void run_task(Index task, const std::byte* input, std::byte* output, std::byte* scratch) const {
    const Index first = task % blocks_ * block_, channels = sizes[1];
    const std::byte** rows = buffer_at<const std::byte*>(scratch, 0);
    PoolRowArgs args = args_for(task / blocks_, first, input, output, rows);
    const Index outputs = args.outputs;
    Span spans[kBlock];
    for (Index i = 0; i < outputs; ++i) spans[i] = span_of(axes_[2], first + i);
    args.spans = spans;
    if (is_separated_) {
      std::byte* line = scratch + line_offset_;
      const Range columns{spans[0].first, spans[outputs - 1].first + spans[outputs - 1].count};
      join_rows(args, columns, line);
      for (Index i = 0; i < outputs; ++i) spans[i].first -= columns.begin;
      rows[0] = line;
      args.row_count = 1, args.stride = channels;
    }
    kernel_(args);
  }

  // Windows that share several columns first have all their rows joined into one dense line.
  void join_rows(PoolRowArgs args, Range columns, std::byte* line) const {
    Span spans[kBlock];
    args.spans = spans, args.to_stride = args.channels, args.divisor = 1;
    for (Index first = columns.begin; first < columns.end; first += kBlock) {
      args.outputs = lesser(kBlock, columns.end - first);
      for (Index i = 0; i < args.outputs; ++i) spans[i] = {first + i, 1, 1};
      args.to = line + (first - columns.begin) * args.channels * size_of(work_type_);
      kernel_(args);
    }
  }

  const Kernels& kernels_;
  const char* isa_;
  void (*kernel_)(const PoolRowArgs&);
  PoolMode mode_;
  Index divisor_, first_axis_;
  PoolAxis axes_[3];
  DType work_type_;
  StagedInput input_;
  StagedOutput output_;
  VolumeStrides from_, to_;
  bool is_separated_, is_planar_, is_turned_ = false;
  Index block_, blocks_, tasks_ = 0, line_offset_;
  double cycles_ = 0;
};

}  // namespace

PoolAxis checked_pool_axis(Index input, Index kernel, Index stride, Index padding, Index dilation, bool ceil_mode) {
  check_range("kernel size", kernel, 1);
  check_range("stride", stride, 1);
  check_range("dilation", dilation, 1);
  check_range("padding", padding, 0, kernel / 2);
  const Index room = input + 2 * padding + (ceil_mode ? stride - 1 : 0);
  check_range("kernel size", kernel, 1, (room - 1) / dilation + 1);
  // As in torch, a window must start before the image ends.
  const Index outputs = lesser((room - (kernel - 1) * dilation - 1) / stride + 1, ceil_div(input + padding, stride));
  return {{input, outputs, kernel, stride, dilation, padding}, padding};
}

std::unique_ptr<Op> make_window_pool(const Tensor& input, std::span<const PoolAxis> axes, PoolMode mode, Index divisor,
                                     const Context& context, PoolLayout layout) {
  return std::make_unique<WindowPoolOp>(input, axes, mode, divisor, layout, context);
}

}  // namespace armops
