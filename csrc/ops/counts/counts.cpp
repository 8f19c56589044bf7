// Running sums of whole numbers, and how often each occurs.
#include <utility>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/exact/exact.h"
#include "ops/list.h"

namespace armops {
namespace {

class RunningSumOp final : public ExactOp {
 public:
  RunningSumOp(const Tensor& input, bool starts_at_zero, Index dtype, const Context& context)
      : ExactOp("rows", context), starts_at_zero_(starts_at_zero) {
    require(is_whole(input.type), "input is ", input.type, "; it must be int64, int32, int8, uint8 or bool");
    require(input.rank() > 0, "input has no dimensions; it must have at least 1");
    checked_product("input", input.sizes);
    type = type_with_code(dtype);
    require(is_index(type), "dtype is ", dtype, "; it must be the code of int64 or int32");
    sizes = input.sizes;
    strides = contiguous_strides(sizes);
    if (is_empty()) return;
    input_ = Elements(input);
    length_ = input.sizes.back();
    divide(element_count(sizes) / length_, double(length_) * kExactCycles, context);
  }

 private:
  void run_units(Range rows, const Operands& operands, std::byte*) const override {
    Progress progress{0, length_};
    const bool needs_buffers = type != DType::kInt64 || input_.type != DType::kInt64;
    const Range elements{rows.begin * length_, rows.end * length_};
    for_each_tile(elements, needs_buffers ? kExactTile : length(elements), [&](Range tile) {
      int64_t widened[kExactTile], narrowed[kExactTile];
      int64_t* sums = type == DType::kInt64 ? buffer_at<int64_t>(operands.output, 0) + tile.begin : narrowed;
      if (input_.type == DType::kInt64) {
        const Walk& walk = input_.walk;
        walk.for_each_block(tile, [&, next = sums](Index height, Index width, Index first) mutable {
          const int64_t* values = buffer_at<int64_t>(operands[input_.slot], 0) + first;
          progress = add_up({values, walk.row_stride(), walk.inner_stride(), height, width}, progress, next);
          next += height * width;
        });
      } else {
        progress = add_up({input_.fetch(kernels_, operands, tile, widened), 0, 1, 1, length(tile)}, progress, sums);
      }
      if (sums == narrowed) write_elements(kernels_, sums, DType::kInt64, tile, operands.output, type);
    });
  }

  // Through one of the rows that are summed.
  struct Progress {
    uint64_t sum;
    Index left;
  };

  // Some values in their order, however those rows cut them.
  struct Block {
    const int64_t* values;
    Index down, across, height, width;
  };

  Progress add_up(const Block& block, Progress progress, int64_t* sums) const {
    return starts_at_zero_ ? add_up<true>(block, progress, sums) : add_up<false>(block, progress, sums);
  }

  template <bool StartsAtZero>
  Progress add_up(const Block block, Progress progress, int64_t* sums) const {
    const Index row_length = length_;
    for (Index y = 0; y < block.height; ++y) {
      const int64_t* value = block.values + y * block.down;
      for (Index left = block.width, count; left > 0; left -= count) {
        count = lesser(left, progress.left);
        _Pragma("GCC unroll 4") for (Index i = 0; i < count; ++i, value += block.across) {
          const uint64_t before = std::exchange(progress.sum, progress.sum + uint64_t(*value));
          *sums++ = int64_t(StartsAtZero ? before : progress.sum);
        }
        if ((progress.left -= count) == 0) progress = {0, row_length};
      }
    }
    return progress;
  }

  bool starts_at_zero_;
  Elements input_;
  Index length_ = 0;
};

class HistogramOp final : public ExactOp {
 public:
  HistogramOp(const Tensor& input, Index bins, const Context& context) : ExactOp("counts", context) {
    check_index_type("input", input);
    check_range("bins", bins, 1);
    count_ = checked_product("input", input.sizes);
    type = DType::kFloat32;
    sizes = {bins};
    strides = {1};
    if (count_) input_ = Elements(input);
    divide(1, double(count_ + bins) * kExactCycles, context);
    needs.thread_bytes = bins * sizeof(int64_t);
  }

 private:
  void run_units(Range, const Operands& operands, std::byte* scratch) const override {
    const Index bins = sizes[0];
    int64_t* counts = buffer_at<int64_t>(scratch, 0);
    std::fill_n(counts, bins, 0);
    for_each_tile({0, count_}, kExactTile, [&](Range tile) {
      int64_t buffer[kExactTile];
      for (const int64_t value : std::span(input_.fetch(kernels_, operands, tile, buffer), length(tile))) {
        if (value >= 0 && value < bins) ++counts[value];
      }
    });
    write_elements(kernels_, counts, DType::kInt64, {0, bins}, operands.output, type);
  }

  Elements input_;
  Index count_;
};

std::unique_ptr<Op> make_running_sum(Arguments& arguments, const Context& context) {
  const Tensor input = arguments.tensor();
  const bool starts_at_zero = arguments.flag();
  return std::make_unique<RunningSumOp>(input, starts_at_zero, arguments.integer(), context);
}

std::unique_ptr<Op> make_histogram(Arguments& arguments, const Context& context) {
  const Tensor input = arguments.tensor();
  return std::make_unique<HistogramOp>(input, arguments.integer(), context);
}

}  // namespace

// Along the last dimension. With `starts_at_zero`, each sum leaves out its own place.
const Operator operators::running_sum{"_running_sum(Tensor input, bool starts_at_zero, int dtype) -> Tensor",
                                      make_running_sum};

// How many of input's elements are 0, 1, and so on up to bins - 1, as float32. Others are not counted.
const Operator operators::histogram{"_histogram(Tensor input, int bins) -> Tensor", make_histogram};

}  // namespace armops
