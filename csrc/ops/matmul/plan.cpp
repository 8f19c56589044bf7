#include "ops/matmul/plan.h"

#include "core/scratch.h"
#include "ops/matmul/few_columns.h"
#include "ops/matmul/unprepared.h"
#include "ops/product/formats/list.h"
#include "ops/product/mixed.h"

namespace armops {
namespace {

using tuning::kStagedColumns, tuning::kStagedDepth, tuning::kStagedRows;

Matrix float_matrix(std::byte* data, Index stride) { return {data, DType::kFloat32, stride, 1}; }

}  // namespace

MatmulPlan::MatmulPlan(const Context& context, const Matmul& m) : kernels_(context.kernels), matmul_(m) {
  choose_product(context.is_kept);
  const Index panels = m.groups * ceil_div(m.columns, kPanel);
  cycles_ = double(panels * kPanel) * double(m.rows + product_->starting_rows()) *
            double(m.depth + tuning::kStartingDepth) / kernel().macs_per_cycle;
  needs_.threads = context.useful_threads(cycles_);
  const Index usual_rows = product_->stages_rows() || has_addends() ? kStagedRows : tuning::kMatrixRows;
  split_ = split_work(m.rows, panels, product_->max_rows(usual_rows), needs_.threads, product_->overheads());
  lay_out_memory(context.is_kept);
}

void MatmulPlan::choose_product(bool is_kept) {
  using Blocking = Abilities::Blocking;
  const Matmul& m = matmul_;
  const RowOperand &c = m.c, &residual = m.residual;
  ProductRequest request{.weights = m.b, .rows = m.a.type, .has_strided_rows = m.a.column_stride != 1 && m.depth > 1};
  const ProductMaker* few_columns = few_columns_products(request, m.is_in_panels, is_kept);
  const ProductMaker& maker = few_columns      ? *few_columns
                              : m.is_in_panels ? products_of(m.b)
                                               : unprepared_products(request, m.rows);
  const Abilities can = maker.abilities(kernels_, request);
  const bool takes_whole = can.blocking == Blocking::kNone;

  const bool c_is_one_row = c.defined && m.c_is_known && c.rows.is_linear() && c.rows.inner_stride() == 0;
  c_is_bias_ = can.adds_bias && c_is_one_row && m.alpha == 1 && m.beta == 1;
  const bool adds_residual = can.adds_residual && (takes_whole || residual.type == DType::kFloat32) &&
                             residual.rows.is_linear() && residual.column_stride == 1;
  fuses_epilogue_ = m.alpha == 1 && (!c.defined || c_is_bias_) && (!residual.defined || adds_residual);
  sums_type_ = takes_whole && fuses_epilogue_ ? m.output_type : DType::kFloat32;

  // Whatever is copied on the way takes blocks that stay in cache.
  const bool copies =
      can.blocking == Blocking::kRequired || (!takes_whole && can.must_stage(request)) || sums_type_ != m.output_type;
  block_columns_ = copies ? lesser(m.columns, kStagedColumns) : m.columns;
  block_depth_ = greater(m.depth, 1);
  if (copies && !takes_whole) block_depth_ = lesser(block_depth_, round_up(even_block(m.depth, kStagedDepth), kFour));

  request.output = sums_type_;
  if (fuses_epilogue_ && residual.defined) request.addend = residual.type;
  request.block_columns = block_columns_;
  request.block_depth = block_depth_;
  product_ = maker.make(kernels_, request);
}

void MatmulPlan::lay_out_memory(bool is_kept) {
  const Matmul& m = matmul_;
  const Index rows = most_rows();
  Offsets own;
  pointers_ = own.take(rows * sizeof(void*));
  staged_ = own.take(product_->staged_bytes(rows));
  sums_ = own.take(sums_type_ != m.output_type ? rows * block_columns_ * sizeof(float) : 0);
  addends_ = own.take(has_addends() ? rows * lesser(m.columns, kStagedColumns) * sizeof(float) : 0);
  product_scratch_ = own.take(product_->scratch_bytes(rows));
  needs_.thread_bytes = own.total();

  Offsets precomputed;
  precomputed.take(product_bytes_ = product_->precomputed_bytes(rows, is_kept));
  bias_ = precomputed.take(c_is_bias_ ? round_up(m.columns, kPanel) * sizeof(float) : 0);
  needs_.precomputed_bytes = precomputed.total();
  if (c_is_bias_) needs_.precomputed_key.bias = product_->bias_type();
}

Summary MatmulPlan::summary() const {
  return {.algorithm = product_->algorithm(matmul_.rows),
          .isa = product_->isa(split_, needs_.threads),
          .split = split_,
          .cycles = cycles_,
          .arithmetic = reduced_arithmetic(kernel())};
}

// Some rows of one group.
class MatmulPlan::Task {
 public:
  Task(const MatmulPlan& plan, Index group, Index b_place, Range rows, const Operands& operands, const std::byte* b,
       std::byte* scratch)
      : plan_(plan),
        m_(plan.matmul_),
        rows_{group * m_.rows + rows.begin, group * m_.rows + rows.end},
        b_place_(b_place),
        output_(
            offset({operands.output, m_.output_type, m_.output_stride, 1}, rows.begin, m_.output_groups.offset(group))),
        operands_(operands),
        b_(b),
        scratch_(scratch) {}

  void run(Range all_columns) const {
    for (Index first = all_columns.begin; first < all_columns.end; first += plan_.block_columns_) {
      const Range columns{first, lesser(all_columns.end, first + plan_.block_columns_)};
      const Matrix output = offset(output_, 0, first);
      const Matrix sums =
          output.type == plan_.sums_type_ ? output : float_matrix(scratch_ + plan_.sums_, length(columns));
      for (Index k = 0; k == 0 || k < m_.depth; k += plan_.block_depth_)
        multiply({k, lesser(m_.depth, k + plan_.block_depth_)}, columns, sums);
      if (!plan_.fuses_epilogue_) finish(columns, sums);
      if (sums.data != output.data) plan_.kernels_.movement->copy(sums, output, length(rows_), length(columns));
    }
  }

 private:
  GemmArgs args_for(const StagedRows& staged, Range depth, Range columns, const Matrix& sums) const {
    GemmArgs args{};
    args.a = staged.pointers;
    args.rows = length(rows_);
    args.columns = length(columns);
    args.segments = 1;
    args.depth = length(depth);
    args.c = sums.data;
    args.c_stride = sums.row_stride;
    args.c_is_cold = depth.begin == 0;
    if (depth.begin > 0) {
      args.addend = args.c;
      args.addend_stride = args.c_stride;
    } else if (const RowOperand& residual = m_.residual; residual.defined && plan_.fuses_epilogue_) {
      args.addend = residual.at(operands_, residual.rows.offset(rows_.begin), columns.begin).data;
      args.addend_stride = residual.rows.inner_stride();
    }
    if (depth.begin == 0 && plan_.c_is_bias_)
      args.bias = operands_.precomputed + plan_.bias_ + columns.begin * size_of(plan_.product_->bias_type());
    return args;
  }

  void multiply(Range depth, Range columns, const Matrix& sums) const {
    const Product& product = *plan_.product_;
    const StagedRows staged{buffer_at<const void*>(scratch_, plan_.pointers_), scratch_ + plan_.staged_, length(rows_)};
    m_.a.rows.for_each_run(rows_, [&](Range run, Index row_offset) {
      const Range places{run.begin - rows_.begin, run.end - rows_.begin};
      product.stage(m_.a.at(operands_, row_offset, depth.begin), places, length(depth), staged);
    });

    const bool activates = plan_.fuses_epilogue_ && depth.end == m_.depth;
    product.multiply({.args = args_for(staged, depth, columns, sums),
                      .weights = b_,
                      .group = b_place_,
                      .first_column = columns.begin,
                      .first_depth = depth.begin,
                      .staged = staged.memory,
                      .precomputed = operands_.precomputed},
                     {activates ? m_.activation : Activation{}}, scratch_ + plan_.product_scratch_);
  }

  void finish(Range columns, const Matrix& sums) const {
    float alpha = m_.alpha;
    const auto add = [&](const RowOperand& operand, float beta) {
      operand.rows.for_each_run(rows_, [&](Range run, Index row_offset) {
        for (Index column = columns.begin; column < columns.end; column += kStagedColumns) {
          const Index count = lesser(kStagedColumns, columns.end - column);
          Matrix addend = operand.at(operands_, row_offset, column);
          if (addend.type != DType::kFloat32 || addend.column_stride != 1) {
            const Matrix staged = float_matrix(scratch_ + plan_.addends_, count);
            plan_.kernels_.movement->copy(addend, staged, length(run), count);
            addend = staged;
          }
          std::byte* block = offset(sums, run.begin - rows_.begin, column - columns.begin).data;
          Epilogue{.alpha = alpha, .beta = beta}.apply(plan_.kernels_, {block, sums.type, sums.row_stride, length(run),
                                                                        count, 0, addend.data, addend.row_stride});
        }
      });
      alpha = 1;
    };
    if (m_.c.defined && !plan_.c_is_bias_) add(m_.c, m_.beta);
    if (m_.residual.defined) add(m_.residual, 1);
    Epilogue{.activation = m_.activation, .alpha = alpha}.apply(
        plan_.kernels_, {sums.data, sums.type, sums.row_stride, length(rows_), length(columns), 0});
  }

  const MatmulPlan& plan_;
  const Matmul& m_;
  const Range rows_;
  const Index b_place_;
  const Matrix output_;
  const Operands& operands_;
  const std::byte* const b_;
  std::byte* const scratch_;
};

void MatmulPlan::precompute(const Operands& operands, const std::byte* b) const {
  product_->precompute(operands, b, {operands.precomputed, size_t(product_bytes_)});
  if (!c_is_bias_) return;
  const RowOperand& c = matmul_.c;
  const PanelLayout one_row{1, matmul_.columns, 0, DType::kFloat32};
  pad_channels(kernels_, operands[c.slot], c.type, c.column_stride, one_row, operands.precomputed + bias_,
               product_->bias_type());
}

void MatmulPlan::run_block(const Operands& operands, const std::byte* b, Index matrix, Range rows, Range columns,
                           std::byte* scratch) const {
  Task(*this, 0, matrix, rows, operands, b, scratch).run(columns);
}

void MatmulPlan::run(const Operands& operands, const std::byte* b, const Team& team) const {
  const PanelLayout units{matmul_.groups, matmul_.columns, 0, DType::kFloat32};
  team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
    units.for_each_group(split_.units_of(task), [&](Index group, Range columns, Index) {
      Task(*this, group, matmul_.b_matrices.offset(group), split_.rows_of(task), operands, b, scratch).run(columns);
    });
  });
}

}  // namespace armops
