#include "ops/pool/windows.h"

#include <algorithm>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/pool/kernels.h"
#include "ops/volume.h"

namespace armops {
namespace {

// A task is at most this many outputs of one row.
constexpr Index kBlock = 64;

class WindowPoolOp final : public Op {
 public:
  WindowPoolOp(const Tensor& input, std::span<const PoolAxis> axes, PoolMode mode, Index divisor,
               const Context& context)
      : isa_(context.kernels.single->gemm.isa), mode_(mode), divisor_(divisor), first_axis_(3 - Index(axes.size())) {
    const PoolKernels* half = mode == PoolMode::kMaximum ? half_table_for<PoolKernels>(context.kernels) : nullptr;
    work_type_ = is_8bit(input.type) || (half && input.type == DType::kFloat16) ? input.type : DType::kFloat32;
    const PoolKernels& kernels =
        work_type_ == DType::kFloat16 ? *half : table_for<PoolKernels>(context.kernels.vectors);
    kernel_ = mode == PoolMode::kMaximum ? kernels.largest : kernels.mean;
    std::copy(axes.begin(), axes.end(), axes_ + first_axis_);
    type = context.output_type.value_or(input.type);
    sizes = input.sizes.first(2);
    for (Index i = first_axis_; i < 3; ++i) sizes.push_back(axes_[i].output);
    checked_product("the output", sizes);
    strides = context.output_strides(sizes, 1, channels_last_strides(sizes));
    if (is_empty()) return;

    const auto& [z, y, x] = axes_;
    const Index rows = lesser(z.kernel, z.input) * lesser(y.kernel, y.input), columns = lesser(x.kernel, x.input);
    is_separated_ = !x.is_adaptive && rows > 1 && x.dilation == 1 && x.kernel > x.stride + 1;
    constexpr double kValuesPerCycle = 8;
    cycles_ = double(element_count(sizes)) * double(is_separated_ ? rows + columns : rows * columns) / kValuesPerCycle;
    needs.threads = context.useful_threads(cycles_);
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
    from_ = VolumeStrides(from), to_ = VolumeStrides(to);
  }

  Summary summary() const override { return {"pool", isa_, 0, 0, true, {tasks_, 1, tasks_, 1}, cycles_}; }
  Storage storage() const override {
    if (mode_ == PoolMode::kMaximum) return {.moves = true, .only = DType::kFloat16};
    return {.reads = kEverySlot, .writes = true};
  }
  std::optional<Locality> locality() const override {
    if (axes_[first_axis_].is_adaptive) return {};
    return Locality{2, axes_[first_axis_]};
  }

  void run(const Operands& operands, const Team& team) const override {
    const std::byte* input = input_.fetch(operands, team);
    std::byte* output = output_.place(operands);
    team.run(tasks_, [&](Index task, std::byte* scratch) { run_task(task, input, output, scratch); });
    output_.deliver(operands, team);
  }

 private:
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

  void run_task(Index task, const std::byte* input, std::byte* output, std::byte* scratch) const {
    const auto& [z, y, x] = axes_;
    const Index row = task / blocks_, plane = row / y.output, n = plane / z.output, first = task % blocks_ * block_;
    const Index outputs = lesser(block_, x.output - first), size = size_of(work_type_), channels = sizes[1];
    const Span deep = span_of(z, plane % z.output), down = span_of(y, row % y.output);
    Span spans[kBlock];
    for (Index i = 0; i < outputs; ++i) spans[i] = span_of(x, first + i);

    const std::byte** rows = buffer_at<const std::byte*>(scratch, 0);
    Index row_count = 0;
    for (Index i = 0; i < deep.count; ++i) {
      const Index top = n * from_.n + (deep.first + i * z.dilation) * from_.z + down.first * from_.y;
      for (Index j = 0; j < down.count; ++j) rows[row_count++] = input + (top + j * y.dilation * from_.y) * size;
    }
    std::byte* to = output + (n * to_.n + plane % z.output * to_.z + row % y.output * to_.y + first * to_.x) * size;
    const float divisor = divisor_ ? float(divisor_) : deep.divisor * down.divisor;
    PoolRowArgs args{work_type_, rows, row_count, from_.x, x.dilation, spans, outputs, channels, to, to_.x, divisor};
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

  const char* isa_;
  void (*kernel_)(const PoolRowArgs&);
  PoolMode mode_;
  Index divisor_, first_axis_;
  PoolAxis axes_[3];
  DType work_type_;
  StagedInput input_;
  StagedOutput output_;
  VolumeStrides from_, to_;
  bool is_separated_;
  Index block_, blocks_, tasks_ = 0, line_offset_;
  double cycles_ = 0;
};

}  // namespace

PoolAxis checked_pool_axis(const std::string& name, Index input, Index kernel, Index stride, Index padding,
                           Index dilation, bool ceil_mode) {
  const auto check = [&](const char* part, Index value, Index low, Index high) {
    if (value < low || value > high) check_range((name.empty() ? part : name + "'s " + part).c_str(), value, low, high);
  };
  check("kernel size", kernel, 1, kMaxSetting);
  check("stride", stride, 1, kMaxSetting);
  check("dilation", dilation, 1, kMaxSetting);
  check("padding", padding, 0, kernel / 2);
  const Index room = input + 2 * padding + (ceil_mode ? stride - 1 : 0);
  check("kernel size", kernel, 1, (room - 1) / dilation + 1);
  // As in torch, a window must start before the image ends.
  const Index outputs = lesser((room - (kernel - 1) * dilation - 1) / stride + 1, ceil_div(input + padding, stride));
  return {{input, outputs, kernel, stride, dilation, padding}, padding};
}

std::unique_ptr<Op> make_window_pool(const Tensor& input, std::span<const PoolAxis> axes, PoolMode mode, Index divisor,
                                     const Context& context) {
  return std::make_unique<WindowPoolOp>(input, axes, mode, divisor, context);
}

}  // namespace armops
