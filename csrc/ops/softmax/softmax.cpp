#include "ops/checks.h"
#include "ops/copy/block.h"
#include "ops/copy/copy.h"
#include "ops/copy/lines.h"
#include "ops/copy/staged.h"
#include "ops/float_types.h"
#include "ops/list.h"
#include "ops/rows.h"
#include "ops/softmax/kernels.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  Index dim, mode, dtype;
};

// A line is the values of one softmax.
class SoftmaxOp final : public Op {
 public:
  SoftmaxOp(const Request& r, const Context& context) : kernels_(context.kernels), mode_(SoftmaxMode(r.mode)) {
    check_float("input", r.input);
    check_range("dim", r.dim, 0, r.input.rank() - 1);
    check_range("mode", r.mode, 0, Index(SoftmaxMode::kCount) - 1);
    checked_product("input", r.input.sizes);
    type = float_output_type(r.dtype, r.input.type, context);
    sizes = r.input.sizes;
    Dims order = memory_order(sizes, r.input.strides);
    strides = context.output_strides(sizes, innermost(order, r.dim), strides_in_order(sizes, order));
    if (is_empty()) return;

    const Index lanes = kernels_.single->gemm.lanes;
    cycles_ = double(element_count(sizes)) * tuning::kSoftmaxCycles / double(lanes);
    needs.threads = context.useful_threads(cycles_);
    // A few lines side by side would leave most lanes idle, so both tensors are copied in another order.
    const Index side_by_side = lines_inside(sizes, order, r.dim);
    const bool reorders = side_by_side > 1 && side_by_side < lanes && element_count(sizes) >= lanes * kLongLine;
    if (reorders) order = order_for_lines(sizes, order, r.dim);
    const Index inner = innermost(order, r.dim);
    const bool has_short_runs = inner != r.dim && adjacent_values(order, r.input.strides) < lesser(lanes, side_by_side);
    const bool copies = reorders || has_short_runs || r.input.strides[inner] != 1 || r.input.type != kComputed;
    const bool delivers = reorders || type != kComputed;
    const Dims dense = strides_in_order(sizes, order);
    const Dims input = copies ? dense : Dims(r.input.strides), output = delivers ? dense : strides;
    input_ = StagedInput(context, r.input, copies, kComputed, input, needs);
    output_ = StagedOutput(context, *this, delivers, kComputed, output);
    for (const Index dim : order) {
      if (dim != r.dim) lines_.add(sizes[dim], {input[dim], output[dim]});
    }
    length_ = sizes[r.dim];
    input_step_ = input[r.dim];
    output_step_ = output[r.dim];
    const bool is_short = length_ < lanes / 2 || (length_ < 2 * lanes && length_ % lanes && lanes < kPanel);
    path_ = inner != r.dim ? Path::kColumns : is_short && lines_.rows() >= kPanel ? Path::kTransposed : Path::kRows;
    if (path_ == Path::kTransposed) needs.thread_bytes = length_ * kTransposedLines * Index{sizeof(float)};
    split_ = split_rows(ceil_div(lines_.rows(), unit()), needs.threads);
    locality_ = pointwise_locality(sizes, r.input.strides);
    if (r.dim == 0 || (locality_ && locality_->dim == r.dim)) locality_.reset();
  }

  Summary summary() const override {
    const char* algorithm = path_ == Path::kRows ? "rows" : "columns";
    return {.algorithm = algorithm, .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }
  std::optional<Locality> locality() const override { return locality_; }

  void run(const Operands& operands, const Team& team) const override {
    std::byte *input = input_.fetch(operands, team), *output = output_.place(operands);
    const Index limit = path_ == Path::kTransposed ? kTransposedLines : lines_.rows();
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      const Range units = split_.rows_of(task), lines{units.begin * unit(), lesser(lines_.rows(), units.end * unit())};
      lines_.for_each_run(lines, limit, [&](Range run, const auto& at) {
        run_lines(input + at[kInput] * sizeof(float), output + at[kOutput] * sizeof(float), length(run), scratch);
      });
    });
    output_.deliver(operands, team);
  }

 private:
  enum { kInput, kOutput, kTensors };
  // Rows that would leave vectors part empty become columns first.
  enum class Path { kRows, kColumns, kTransposed };
  static constexpr Index kTransposedLines = 256;
  static constexpr DType kComputed = DType::kFloat32;  // A 16-bit tensor is copied whole.

  Index innermost(const Dims& order, Index otherwise) const {
    for (const Index dim : order) otherwise = sizes[dim] > 1 ? dim : otherwise;
    return otherwise;
  }

  // How many values at a time lie with no gap between them.
  Index adjacent_values(const Dims& order, Integers given) const {
    Index count = 1;
    for (Index i = order.size() - 1; i >= 0 && (sizes[order[i]] == 1 || given[order[i]] == count); --i)
      count *= sizes[order[i]];
    return count;
  }

  Index unit() const { return path_ == Path::kRows ? 1 : kPanel; }

  void run_lines(std::byte* input, std::byte* output, Index count, std::byte* scratch) const {
    const SoftmaxKernels& kernels = kernels_for<SoftmaxKernels>(kernels_.vectors);
    float *from = floats_at(input, 0), *to = floats_at(output, 0), *staged = floats_at(scratch, 0);
    if (path_ == Path::kRows)
      return kernels.along_rows({from, to, lines_.stride(kInput), lines_.stride(kOutput), count, length_, mode_});
    if (path_ == Path::kColumns)
      return kernels.down_columns({from, to, input_step_, output_step_, length_, count, mode_});
    const Matrix columns{scratch, DType::kFloat32, 1, kTransposedLines};
    copy_block(kernels_, {input, kComputed, lines_.stride(kInput), 1}, columns, count, length_);
    kernels.down_columns({staged, staged, kTransposedLines, kTransposedLines, length_, count, mode_});
    copy_block(kernels_, columns, {output, kComputed, lines_.stride(kOutput), 1}, count, length_);
  }

  const Kernels& kernels_;
  SoftmaxMode mode_;
  Path path_ = Path::kRows;
  StagedInput input_;
  StagedOutput output_;
  RowWalk<kTensors> lines_;
  Index length_ = 0, input_step_ = 0, output_step_ = 0;  // Along a line.
  Split split_ = {};
  double cycles_ = 0;
  std::optional<Locality> locality_;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<SoftmaxOp>(Request{a.tensor(), a.integer(), a.integer(), a.integer()}, context);
}

}  // namespace

// The output's dimensions lie in the input's order. kernels.h has the modes.
const Operator operators::softmax{"_softmax(Tensor input, int dim, int mode=0, " ARMOPS_OUTPUT_TYPE ") -> Tensor",
                                  make};

}  // namespace armops
