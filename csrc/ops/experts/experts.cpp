// A mixture's products: each row is multiplied by the matrix of its expert. No other matrix is read.
#include "core/prepared.h"
#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/exact/exact.h"
#include "ops/float_types.h"
#include "ops/list.h"
#include "ops/matmul/plan.h"
#include "ops/product/mixed.h"

namespace armops {
namespace {

struct Request {
  Tensor input, prepared;
  Integers operand;
  Tensor experts;
  bool are_ends, fast_math;
};

// Which rows an expert has is known only in the run, so that first lists them in blocks.
class ExpertsOp final : public Op {
 public:
  ExpertsOp(const Request& r, const Context& context)
      : kernels_(context.kernels), prepared_(r.prepared.slot), are_ends_(r.are_ends) {
    const Weights weights = checked_weights(r, context);
    experts_ = weights.layout.groups;
    const Index rows = r.input.sizes[0], columns = weights.layout.outputs;
    check_index_type("experts", r.experts);
    check_shape("experts", r.experts, Dims{are_ends_ ? experts_ : rows});
    type = r.input.type;
    sizes = {rows, columns};
    checked_product("the output", sizes);
    strides = contiguous_strides(sizes);
    if (is_empty()) return;

    choices_ = Elements(r.experts);
    matmul_.rows = rows, matmul_.columns = columns, matmul_.depth = weights.depth;
    matmul_.a = {true, r.input.slot, type, walk_over(r.input.sizes.first(1), r.input.strides), r.input.strides[1]};
    matmul_.output_type = type, matmul_.output_stride = columns;
    matmul_.b = weights, matmul_.is_in_panels = true;
    needs = plan_.emplace(Context{.kernels = kernels_, .threads = 1, .is_kept = context.is_kept}, matmul_).needs();
    const double reading = double(lesser(rows, experts_) * (weights.layout.bytes() / experts_));
    cycles_ = std::max(plan_->summary().cycles, reading / tuning::kBytesPerCycle);
    needs.threads = context.useful_threads(cycles_);
    needs.shared_bytes = (are_ends_ ? lesser(rows, experts_ + rows / plan_->most_rows()) : rows) * sizeof(Block);
  }

  Summary summary() const override {
    if (!plan_) return {.algorithm = "gemm empty", .isa = kernels_.name};
    Summary summary = plan_->summary();
    summary.cycles = cycles_;
    return summary;
  }

  void precompute(const Operands& operands, const Team&) const override {
    plan_->precompute(operands, operands[prepared_] + kHeaderBytes);
  }

  void run(const Operands& operands, const Team& team) const override {
    const std::span<const Block> blocks = list_blocks(operands);
    if (blocks.empty()) return;
    // Experts differ in their rows, so threads need several tasks each to come out even.
    constexpr Index kTasksPerThread = 4;
    const Index count = Index(blocks.size()), columns = sizes[1], panels = ceil_div(columns, kPanel);
    const Index parts = team.size == 1 ? 1 : lesser(panels, ceil_div(team.size * kTasksPerThread, count));
    team.run(count * parts, [&](Index task, std::byte* scratch) {
      const Block& block = blocks[task / parts];
      const Range own = share(panels, parts, task % parts);
      plan_->run_block(operands, operands[prepared_] + kHeaderBytes, block.expert, block.rows,
                       {own.begin * kPanel, lesser(columns, own.end * kPanel)}, scratch);
    });
  }

 private:
  struct Block {
    Index expert;
    Range rows;
  };

  static Weights checked_weights(const Request& r, const Context& context) {
    const Integers operand = r.operand;
    const auto is_size = [](Index size) { return size > 0 && size <= kMaxSetting; };
    require(operand.size() == 4 && operand[0] == int32_t(operand[0]) && is_float(DType(operand[0])) &&
                std::all_of(operand.begin() + 1, operand.end(), is_size),
            "operand is ", operand, "; it must be a float type's code, then the experts, the depth and the columns");
    const DType type = DType(operand[0]);
    const Index depth = operand[2];
    check_float("input", r.input);
    if (r.input.type != DType::kFloat32) check_type("input", r.input, type);
    require(r.input.rank() == 2 && r.input.sizes[1] == depth, "input has shape ", r.input.sizes,
            "; it must have rows of ", depth);
    check_prepared_tensor(r.prepared);
    check_constant("prepared", r.prepared, context);
    const bool is_known = r.prepared.data || r.input.data;
    const PreparedHeader header = is_known ? read_header(r.prepared.data, r.prepared.sizes[0]) : PreparedHeader{};
    const Index packing = Index{kMatrixForm} - header.form;
    // Otherwise the header is refused.
    const Packing own = is_known && can_pack(type, packing) ? Packing(packing) : Packing::kFloat32;
    const PanelLayout layout = PanelLayout::of(operand[1], operand[3], depth, type, own);
    if (is_known) check_header(header, matrix_header(layout, depth, type));
    return {.type = type, .depth = depth, .layout = layout, .fast_math = r.fast_math};
  }

  // Rows that have no expert become zeros.
  std::span<const Block> list_blocks(const Operands& operands) const {
    Block *const first = buffer_at<Block>(operands.shared, 0), *end = first;
    const Index rows = sizes[0], most_rows = plan_->most_rows();
    Index done = 0;
    const auto give_rows = [&](Index expert, Index last) {
      while (done < last) {
        if (end == first || end[-1].expert != expert || length(end[-1].rows) == most_rows)
          *end++ = {expert, {done, done}};
        done = end[-1].rows.end = lesser(last, end[-1].rows.begin + most_rows);
      }
    };
    for_each_tile({0, are_ends_ ? experts_ : rows}, kExactTile, [&](Range tile) {
      int64_t choices[kExactTile];
      choices_.read(kernels_, operands, tile, DType::kInt64, choices);
      for (Index i = tile.begin; i < tile.end; ++i) {
        const Index choice = choices[i - tile.begin];
        const bool is_valid = are_ends_ || (choice >= -experts_ && choice < experts_);
        if (!is_valid) operands.refusal->report_index(choice, experts_);
        are_ends_ ? give_rows(i, lesser(choice, rows))
                  : give_rows(is_valid ? (choice + experts_) % experts_ : 0, i + 1);
      }
    });
    const Index row_bytes = sizes[1] * size_of(type);
    std::memset(operands.output + done * row_bytes, 0, (rows - done) * row_bytes);
    return {first, end};
  }

  const Kernels& kernels_;
  Slot prepared_;
  bool are_ends_;
  Index experts_;
  Elements choices_;
  Matmul matmul_;
  std::optional<MatmulPlan> plan_;
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<ExpertsOp>(Request{a.tensor(), a.tensor(), a.integers(), a.tensor(), a.flag(), a.flag()},
                                     context);
}

}  // namespace

// output[i] = input[i] @ matrices[experts[i]], for a stack that arm::_prepare_gemm has prepared and `operand`
// describes. An expert out of range raises an IndexError, after the run. With `are_ends`, the rows are sorted by their
// experts, and `experts` has the end of each one's rows. Rows after the last end give zeros.
const Operator operators::experts{
    "_experts(Tensor input, Tensor prepared, int[] operand, Tensor experts, bool are_ends, bool fast_math=False) -> "
    "Tensor",
    make};

}  // namespace armops
