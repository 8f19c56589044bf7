// Three phases: the moments of each channel in each part of an image, their merging by group, and the scaling.
#include <algorithm>
#include <cmath>

#include "core/scratch.h"
#include "ops/copy/staged.h"
#include "ops/copy/widened.h"
#include "ops/list.h"
#include "ops/norm/kernels.h"
#include "ops/norm/request.h"
#include "ops/rows.h"

namespace armops {
namespace {

constexpr Index kMinVectorChannels = 4;  // Fewer are taken as planes.

struct Request {
  Tensor input;
  Index groups;
  NormTail tail;
};

class GroupNormOp final : public Op {
 public:
  GroupNormOp(const Request& r, const Context& context)
      : kernels_(context.kernels),
        norm_(kernels_for<NormKernels>(context.kernels.vectors)),
        weight_(r.tail.weight),
        bias_(r.tail.bias),
        eps_(r.tail.eps) {
    require(r.input.rank() >= 2, "input has shape ", r.input.sizes, "; it must be [N, C, ...]");
    if (!context.output_type) {
      check_type("input", r.input, DType::kFloat32);
      check_type("residual", r.tail.residual, DType::kFloat32);
    }
    check_type("weight", r.tail.weight, DType::kFloat32);
    check_type("bias", r.tail.bias, DType::kFloat32);
    epilogue_ = r.tail.checked(r.input, r.input.sizes.subspan(1, 1));
    type = context.output_type.value_or(r.input.type);
    types_ = {r.input.type, r.tail.residual.type, type};
    converts_ = std::any_of(types_.begin(), types_.end(), is_16bit_float);
    storage_ = {.reads = bit_of(r.input.slot) | bit_of(r.tail.residual.slot), .writes = true};
    sizes = r.input.sizes;
    channels_ = sizes[1];
    require(r.groups == 0 || (r.groups > 0 && channels_ % r.groups == 0), "groups is ", r.groups,
            "; it must divide the ", channels_, " channels, or be 0 for a group each");
    groups_ = r.groups ? r.groups : channels_;
    pixels_ = element_count(r.input.sizes.subspan(2));
    const bool has_pixels = r.input.strides[1] == 1 && channels_ >= kMinVectorChannels;
    is_planar_ = pixels_ > 1 && (is_dense_from(2, sizes, r.input.strides) || (!has_pixels && pixels_ > channels_));
    const Dims dense = is_planar_ ? contiguous_strides(sizes) : channels_last_strides(sizes);
    const Integers wanted = context.wanted_strides;
    strides = !wanted.empty() && suits(wanted) ? Dims(wanted) : dense;
    if (is_empty()) return;

    cycles_ = double(element_count(sizes)) * tuning::kNormCycles / double(kernels_.single->gemm.lanes);
    needs.threads = context.useful_threads(cycles_);
    const auto stage = [&](StagedInput& staged, const Tensor& tensor) {
      const bool copies = !tensor.defined || !suits(tensor.strides);
      staged = StagedInput(context, tensor, copies, tensor.type, dense, needs);
      return copies ? dense : Dims(tensor.strides);
    };
    const Dims input = stage(input_, r.input), residual = stage(residual_, r.tail.residual);
    const auto strides_of = [&](Index dim) { return Steps{input[dim], residual[dim], strides[dim]}; };
    image_strides_ = strides_of(0);
    channel_strides_ = strides_of(1);
    for (Index dim = 2; dim < sizes.size(); ++dim) walk_.add(sizes[dim], strides_of(dim));
    divide_work(context);
    if (converts_) needs.thread_bytes = kTensors * buffer_values() * sizeof(float);
  }

  Summary summary() const override {
    return {.algorithm = is_planar_ ? "planes" : "pixels",
            .isa = kernels_.single->gemm.isa,
            .channels_last = !is_planar_,
            .split = {sizes[0] * pixels_, channels_, sizes[0] * split_.row_parts, split_.unit_parts},
            .cycles = cycles_};
  }

  Storage storage() const override { return storage_; }

  void run(const Operands& operands, const Team& team) const override {
    std::byte *input = input_.fetch(operands, team), *residual = residual_.fetch(operands, team);
    for (Index first = 0; first < sizes[0]; first += images_at_once_) {
      const Index images = lesser(images_at_once_, sizes[0] - first), tasks = split_.tasks();
      const auto image = [&](Index i) {
        return Image{{input, residual, operands.output},
                     first + i,
                     buffer_at<float>(operands.shared, numbers_) + i * image_numbers()};
      };
      team.run(images * tasks,
               [&](Index task, std::byte* scratch) { measure(image(task / tasks), task % tasks, scratch); });
      team.at_most(merging_threads_).run(images * merges_, [&](Index task, std::byte*) {
        merge(image(task / merges_), share(groups_, merges_, task % merges_), operands);
      });
      team.run(images * tasks, [&](Index task, std::byte* scratch) {
        // Going back finds the last parts still in cache, and leaves the first there for the next layer.
        if (team.size == 1) task = images * tasks - 1 - task;
        scale(image(task / tasks), task % tasks, scratch);
      });
    }
  }

 private:
  enum { kInput, kResidual, kOutput, kTensors };
  using Steps = RowWalk<kTensors>::Steps;

  struct Image {
    std::byte* tensors[kTensors];  // Of the whole batch.
    Index number;
    // Three padded arrays of channels for each part's moments, then three for the centres, scales and shifts.
    float* numbers;
  };

  bool suits(Integers given) const {
    return is_planar_ ? is_dense_from(2, sizes, given) : given[1] == 1 || channels_ == 1;
  }
  // Of the largest block that is converted at a time.
  Index buffer_values() const { return tuning::kRowBlockValues + (is_planar_ ? tuning::kNormPartPixels : channels_); }
  Index padded_channels() const { return round_up(channels_, kPanel); }
  Index image_numbers() const { return (split_.row_parts + 1) * 3 * padded_channels(); }
  Moments moments_of(const Image& image, Index part, Index channel) const {
    float* first = image.numbers + part * 3 * padded_channels() + channel;
    return {first, first + padded_channels(), first + 2 * padded_channels()};
  }
  // Vectors of channels are stored whole, so tasks do not share a panel.
  Index channel_unit() const { return is_planar_ ? 1 : kPanel; }
  Range channels_of(Index task) const {
    const Range units = split_.units_of(task);
    return {units.begin * channel_unit(), lesser(channels_, units.end * channel_unit())};
  }

  void divide_work(const Context& context) {
    const Index threads = needs.threads, image_bytes = 2 * channels_ * pixels_ * size_of(type);
    const Index fitting = threads * tuning::usable_l2(kernels_.caches) / image_bytes;
    images_at_once_ = even_block(sizes[0], greater(1, fitting));
    const Index wanted_tasks = threads == 1 ? 1 : ceil_div(threads * tuning::kTasksPerThread, images_at_once_);
    const Index units = ceil_div(channels_, channel_unit());
    Index parts = ceil_div(pixels_, tuning::kNormPartPixels);
    if (!is_planar_) parts = greater(parts, lesser(wanted_tasks, pixels_ / tuning::kMinNormPartPixels));
    split_ = {pixels_, units, parts, lesser(units, ceil_div(wanted_tasks, parts))};
    const double merged = double(images_at_once_ * channels_ * (parts + 1));
    merging_threads_ = lesser(threads, context.useful_threads(merged * tuning::kNormMergeCycles));
    merges_ = lesser(groups_, ceil_div(merging_threads_, images_at_once_));
    numbers_ = round_up(needs.shared_bytes, kCacheLine);
    needs.shared_bytes = numbers_ + images_at_once_ * image_numbers() * Index{sizeof(float)};
  }

  // Some pixels by some channels, with whichever are adjacent as its columns.
  struct Block {
    Steps offsets;  // Of its first pixel in the image.
    Index pixel, channel, rows, columns;
  };

  // Calls visit(block) for a task's values, about `limit` of them at a time.
  template <class Visit>
  void for_each_block(Index task, Index limit, Visit visit) const {
    const Range pixels = split_.rows_of(task), channels = channels_of(task);
    if (!is_planar_) {
      return walk_.for_each_run(pixels, ceil_div(limit, length(channels)), [&](Range run, const Steps& at) {
        visit(Block{at, run.begin, channels.begin, length(run), length(channels)});
      });
    }
    const Index planes = ceil_div(limit, length(pixels)), first = pixels.begin;
    for (Index channel = channels.begin; channel < channels.end; channel += planes)
      visit(Block{{first, first, first}, first, channel, lesser(planes, channels.end - channel), length(pixels)});
  }

  Matrix part_of(const Image& image, int tensor, const Block& block) const {
    if (!image.tensors[tensor]) return {nullptr, DType::kFloat32, 0, 0};
    const Index stride = is_planar_ ? channel_strides_[tensor] : walk_.stride(tensor);
    return offset(
        {image.tensors[tensor], types_[tensor], stride, 1}, 0,
        image.number * image_strides_[tensor] + block.offsets[tensor] + block.channel * channel_strides_[tensor]);
  }

  Matrix read(const Image& image, int tensor, const Block& block, std::byte* scratch) const {
    return as_float32(*kernels_.movement, part_of(image, tensor, block), block.rows, block.columns,
                      floats_at(scratch, tensor * buffer_values()));
  }

  void measure(const Image& image, Index task, std::byte* scratch) const {
    const Index first_pixel = split_.rows_of(task).begin;
    for_each_block(task, converts_ ? tuning::kRowBlockValues : pixels_ * channels_, [&](const Block& block) {
      const Moments moments = moments_of(image, task / split_.unit_parts, block.channel);
      const Matrix x = read(image, kInput, block, scratch);
      if (is_planar_) return norm_.row_moments(floats_at(x.data, 0), x.row_stride, block.rows, block.columns, moments);
      norm_.add_column_moments(floats_at(x.data, 0), x.row_stride, block.rows, block.columns, block.pixel - first_pixel,
                               moments);
    });
  }

  // Of the values less some origin.
  struct Totals {
    double sum = 0, squares = 0;

    void add(const Moments& moments, Index channel, double count, double origin) {
      const double away = moments.centres[channel] - origin, own = moments.sums[channel], moved = own + count * away;
      sum += moved;
      squares += moments.squares[channel] + away * (own + moved);
    }
  };

  // In float64 and in a fixed order, so that the result does not depend on which thread took which part.
  void merge(const Image& image, Range groups, const Operands& operands) const {
    const Index width = channels_ / groups_, parts = split_.row_parts;
    const Index fewest_pixels = pixels_ / parts, larger_parts = pixels_ % parts;
    const double share = 1 / double(pixels_ * width), eps = eps_;
    const auto [centres, scales, shifts] = moments_of(image, parts, 0);
    const float *weight = floats_at(operands[weight_.slot], 0), *bias = floats_at(operands[bias_.slot], 0);
    for (Index first = groups.begin * width; first < groups.end * width; first += width) {
      const double origin = *moments_of(image, 0, first).centres;
      Totals totals;
      for (Index part = 0; part < parts; ++part) {
        const Moments moments = moments_of(image, part, first);
        const double count = double(fewest_pixels + (part < larger_parts));
        for (Index i = 0; i < width; ++i) totals.add(moments, i, count, origin);
      }
      const double excess = totals.sum * share, mean = origin + excess;
      const double variance = totals.squares * share - excess * excess;
      const float inverse = float(1 / std::sqrt((variance < 0 ? 0 : variance) + eps));
      // The shift makes up for the rounding of the centre.
      const float centre = float(mean), rest = float(mean - centre);
      for (Index channel = first; channel < first + width; ++channel) {
        const float scale = weight ? inverse * weight[channel * weight_.stride] : inverse;
        centres[channel] = centre;
        scales[channel] = scale;
        shifts[channel] = (bias ? bias[channel * bias_.stride] : 0) - rest * scale;
      }
    }
    // Stale bits in the padding could be subnormal numbers, which are slow.
    for (Index channel = channels_; groups.end == groups_ && channel < padded_channels(); ++channel)
      centres[channel] = scales[channel] = shifts[channel] = 0;
  }

  void scale(const Image& image, Index task, std::byte* scratch) const {
    // A block stays in cache for the passes that convert and finish it.
    const Index limit = converts_ || epilogue_.needs_finish() ? tuning::kRowBlockValues : pixels_ * channels_;
    for_each_block(task, limit, [&](const Block& block) {
      const auto [centres, scales, shifts] = moments_of(image, split_.row_parts, block.channel);
      const Matrix x = read(image, kInput, block, scratch), residual = read(image, kResidual, block, scratch);
      const Matrix output = part_of(image, kOutput, block);
      const Matrix to = float32_place(output, block.columns, floats_at(scratch, kOutput * buffer_values()));
      (is_planar_ ? norm_.scale_rows : norm_.scale_columns)(
          {floats_at(x.data, 0), epilogue_.kernel_adds_residual() ? floats_at(residual.data, 0) : nullptr,
           floats_at(to.data, 0), x.row_stride, residual.row_stride, to.row_stride, block.rows, block.columns, centres,
           scales, shifts, epilogue_.kernel_clamp()});
      epilogue_.finish(kernels_, {to.data, to.type, to.row_stride, block.rows, block.columns, 0, residual.data,
                                  residual.row_stride});
      round_rows(kernels_, to, output, block.rows, block.columns);
    });
  }

  const Kernels& kernels_;
  const NormKernels& norm_;
  Channels weight_, bias_;
  double eps_;
  Epilogue epilogue_;
  std::array<DType, kTensors> types_;
  bool converts_;
  Storage storage_;
  StagedInput input_, residual_;
  Index channels_, groups_, pixels_;
  bool is_planar_;  // Otherwise channels are adjacent.
  Steps image_strides_, channel_strides_;
  RowWalk<kTensors> walk_;  // Over one image's pixels.
  Split split_ = {};        // Of one image, by pixels and channels.
  Index images_at_once_ = 1, merges_ = 1, merging_threads_ = 1, numbers_ = 0;
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  const Request request{a.tensor(), a.integer(), NormTail::read(a)};
  return std::make_unique<GroupNormOp>(request, context);
}

}  // namespace

// Normalises [N, C, ...] within each group of channels, and ends as _layer_norm does. With 0 groups it is an instance
// norm. The output is contiguous if the input's planes are, and channels-last if it has four or more adjacent channels.
const Operator operators::group_norm{"_group_norm(Tensor input, int groups, " ARMOPS_NORM_ARGUMENTS ") -> Tensor",
                                     make};

}  // namespace armops
