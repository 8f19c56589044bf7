// argmax and argmin. A line is the values that one output chooses among.
#include "core/scratch.h"
#include "ops/arg_reduce/kernels.h"
#include "ops/checks.h"
#include "ops/copy/block.h"
#include "ops/copy/lines.h"
#include "ops/copy/staged.h"
#include "ops/list.h"
#include "ops/rows.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  Index dim;
  bool keepdim, finds_smallest;
};

class ArgReduceOp final : public Op {
 public:
  ArgReduceOp(const Request& r, const Context& context) : kernels_(context.kernels), finds_smallest_(r.finds_smallest) {
    const Tensor& input = r.input;
    require(is_float(input.type), "input is ", input.type, "; it must be float32, float16 or bfloat16");
    check_range("dim", r.dim, 0, input.rank() - 1);
    checked_product("input", input.sizes);
    length_ = input.sizes[r.dim];
    require(length_ > 0, "input has shape ", input.sizes, "; dimension ", r.dim, " must have at least one value");
    const Dims order = memory_order(input.sizes, input.strides);
    shape_output(r, order);
    if (is_empty()) return;

    constexpr double kValuesPerCycle = 2;
    cycles_ = double(element_count(input.sizes)) / kValuesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    const bool copies = !choose_path(input.sizes, input.strides, order, r.dim) || input.type != DType::kFloat32;
    const Dims staged = strides_in_order(input.sizes, order_for_lines(input.sizes, order, r.dim));
    if (copies) choose_path(input.sizes, staged, order, r.dim);
    input_ = StagedInput(context, input, copies, DType::kFloat32, staged, needs);
    if (path_ == Path::kTransposed) needs.thread_bytes = length_ * kTransposedLines * Index{sizeof(float)};
    split_ = split_rows(ceil_div(lines_.rows(), unit()), needs.threads);
  }

  Summary summary() const override {
    const char* algorithm = path_ == Path::kRows ? "rows" : "columns";
    return {.algorithm = algorithm, .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }

  void run(const Operands& operands, const Team& team) const override {
    std::byte* input = input_.fetch(operands, team);
    const Index limit = path_ == Path::kTransposed ? kTransposedLines : lines_.rows();
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      const Range units = split_.rows_of(task), lines{units.begin * unit(), lesser(lines_.rows(), units.end * unit())};
      lines_.for_each_run(lines, limit, [&](Range run, const auto& at) {
        run_lines(input + at[0] * sizeof(float), length(run), buffer_at<int64_t>(operands.output, 0) + run.begin,
                  scratch);
      });
    });
  }

 private:
  // Short rows become columns first, a block at a time.
  enum class Path { kRows, kColumns, kTransposed };
  static constexpr Index kTransposedLines = 128, kMinColumns = 8;

  // Dense, in the input's order.
  void shape_output(const Request& r, const Dims& order) {
    type = DType::kInt64;
    Dims kept(r.input.sizes);
    kept[r.dim] = 1;
    const Dims dense = strides_in_order(kept, order);
    for (Index dim = 0; dim < kept.size(); ++dim) {
      if (r.keepdim || dim != r.dim) sizes.push_back(kept[dim]), strides.push_back(dense[dim]);
    }
  }

  // Returns whether those strides let it fill its vectors.
  bool choose_path(Integers input_sizes, Integers input_strides, const Dims& order, Index dim) {
    lines_ = {};
    for (const Index other : order) {
      if (other != dim) lines_.add(input_sizes[other], {input_strides[other]});
    }
    step_ = input_strides[dim];
    if (step_ == 1 && length_ >= kLongLine) {
      path_ = Path::kRows;
      return true;
    }
    if (lines_.stride(0) == 1) {
      path_ = Path::kColumns;
      return lines_.run() >= kMinColumns && length_ <= kMaxSetting;
    }
    path_ = Path::kTransposed;
    return length_ < kLongLine && lines_.run() >= lesser(kMinColumns, lines_.rows());
  }

  Index unit() const { return path_ == Path::kRows ? 1 : kPanel; }

  void run_lines(std::byte* input, Index count, int64_t* to, std::byte* scratch) const {
    const ArgReduceKernels& kernels = kernels_for<ArgReduceKernels>(kernels_.vectors);
    const float* from = floats_at(input, 0);
    if (path_ == Path::kRows) return kernels.across({from, lines_.stride(0), count, length_, finds_smallest_, to});
    if (path_ == Path::kColumns) return kernels.down({from, step_, count, length_, finds_smallest_, to});
    copy_block(kernels_, {input, DType::kFloat32, lines_.stride(0), step_},
               {scratch, DType::kFloat32, 1, kTransposedLines}, count, length_);
    kernels.down({floats_at(scratch, 0), kTransposedLines, count, length_, finds_smallest_, to});
  }

  const Kernels& kernels_;
  bool finds_smallest_;
  Path path_ = Path::kRows;
  StagedInput input_;
  RowWalk<1> lines_;
  Index length_, step_ = 0;  // Along a line.
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<ArgReduceOp>(Request{a.tensor(), a.integer(), a.flag(), a.flag()}, context);
}

}  // namespace

// As in torch, a NaN beats any number, and of equals the first wins. `dim` is not negative.
const Operator operators::arg_reduce{"_arg_reduce(Tensor input, int dim, bool keepdim, bool finds_smallest) -> Tensor",
                                     make};

}  // namespace armops
