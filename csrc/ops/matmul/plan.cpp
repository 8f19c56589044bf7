#include "ops/matmul/plan.h"

#include <cfloat>

#include "core/scratch.h"
#include "ops/product/blas.h"

namespace armops {
namespace {

using tuning::kStagedColumns, tuning::kStagedDepth, tuning::kStagedRows;

Matrix float_matrix(std::byte* data, Index stride) { return {data, DType::kFloat32, stride, 1}; }

Packing packing_of(const Kernels& kernels, const Matmul& m) {
  // A block that would only be widened again is packed as float32.
  return m.packed ? m.layout.packing : choose_packing(kernels, m.b.type, m.fast_math, INT64_MAX);
}

}  // namespace

MatmulPlan::MatmulPlan(const Context& context, const Matmul& m)
    : kernels_(context.kernels),
      matmul_(m),
      packing_(packing_of(kernels_, m)),
      kernel_(is_8bit(m.b.type) ? kernels_.int8->gemm : float_kernel(kernels_, m.b.type, packing_, m.fast_math)),
      stages_a_((is_float(m.a.type) && m.a.type != row_type(kernel_, m.a.type)) ||
                (m.a.column_stride != 1 && m.depth > 1)),
      path_(choose_path()) {
  const Kernels& kernels = context.kernels;
  const bool is_int8 = path_ == Path::kInt8;
  const bool uses_dots = path_ == Path::kVectorTimesMatrix || path_ == Path::kMatrixTimesVector;
  c_is_bias_ = m.c.defined && m.c_is_known && m.c.rows.is_linear() && m.c.rows.inner_stride() == 0 && m.alpha == 1 &&
               m.beta == 1 && !uses_dots;
  const bool has_addends = (m.c.defined && !c_is_bias_) || m.residual.defined;
  const bool packs = path_ == Path::kPackedInBlocks || path_ == Path::kNative;
  // A kernel for 16 bits takes all of the depth at once, and a residual and an output of any type.
  const bool takes_any = m.packed && reduced_arithmetic(kernel_);
  const bool residual_fits =
      (takes_any || m.residual.type == DType::kFloat32) && m.residual.rows.is_linear() && m.residual.column_stride == 1;
  in_kernel_ = m.alpha == 1 && (!m.c.defined || c_is_bias_) && (!m.residual.defined || residual_fits);
  sums_type_ = is_int8 || (takes_any && in_kernel_) ? m.output_type : DType::kFloat32;
  const bool blocked = !is_int8 && ((stages_a_ && !takes_any) || packs || sums_type_ != m.output_type);
  column_block_ = blocked ? lesser(m.columns, kStagedColumns) : m.columns;
  depth_block_ = greater(m.depth, 1);
  if (blocked && !takes_any) depth_block_ = lesser(depth_block_, round_up(even_block(m.depth, kStagedDepth), kFour));

  Index max_rows = is_int8                    ? int8_block_rows(kernels, m.depth)
                   : stages_a_ || has_addends ? kStagedRows
                                              : tuning::kMatrixRows;
  const DType rows_type = row_type(kernel_, m.a.type);
  if (!is_int8) {
    const bool has_residual = in_kernel_ && m.residual.defined;
    product_.emplace(kernels, kernel_, PanelLayout::of(1, column_block_, depth_block_, m.b.type, packing_), rows_type,
                     sums_type_, has_residual ? std::optional(m.residual.type) : std::nullopt);
    max_rows = product_->max_rows(max_rows, stages_a_ && takes_any);
  }
  const Index panels = ceil_div(m.columns, kPanel);
  cycles_ = double(m.multis * panels * kPanel) * double(m.rows + 4) * double(m.depth + 8) / kernel_.macs_per_cycle;
  needs_.threads = context.useful_threads(cycles_);
  split_ = split_work(m.rows, m.multis * panels, max_rows, needs_.threads, {m.packed ? 8. : 32., stages_a_ ? 1. : .5});

  const Index rows = ceil_div(m.rows, split_.row_parts);
  Offsets own;
  table_ = own.take(rows * sizeof(void*));
  staged_a_ = own.take(stages_a_ ? rows * depth_block_ * size_of(rows_type) : 0);
  // A dynamic layer has no b to stage, and may need a float row of a instead.
  staged_b_ = own.take(packs                       ? round_up(column_block_, kPanel) * round_up(depth_block_, kFour) * 4
                       : m.column_scales.defined() ? m.depth * 4
                                                   : 0);
  sums_ = own.take(sums_type_ != m.output_type ? rows * column_block_ * 4 : 0);
  addends_ = own.take(has_addends ? rows * lesser(m.columns, kStagedColumns) * 4 : 0);
  row_scales_ = own.take(m.column_scales.defined() ? rows * 4 : 0);
  product_scratch_ = own.take(is_int8 ? int8_scratch_bytes(kernels, rows, m.depth) : product_->scratch_bytes(rows));
  needs_.thread_bytes = own.total();
  Offsets tables;
  int8_sums_ = tables.take(is_int8 ? sizeof(Int8Sums) : 0);
  bias_ = tables.take(c_is_bias_ ? panels * kPanel * 4 : 0);
  offsets_ = tables.take(is_int8 ? m.layout.padded_outputs() * 4 : 0);
  scales_ = tables.take(m.column_scales.defined() ? panels * kPanel * 4 : 0);
  packed_bytes_ = is_int8 ? packed_panel_bytes(kernels, m.layout, rows, context.is_kept) : 0;
  packed_ = tables.take(packed_bytes_);
  needs_.table_bytes = tables.total();
  needs_.table_kind = c_is_bias_ + 2 * is_16bit_float(bias_type());
}

// Packing pays once enough rows share it.
MatmulPlan::Path MatmulPlan::choose_path() const {
  const Matmul& m = matmul_;
  if (is_8bit(m.b.type)) return Path::kInt8;
  if (m.packed) return Path::kPacked;
  if (m.b.type != DType::kFloat32 || m.depth == 0) return Path::kPackedInBlocks;
  if (m.b.row_stride == 1 && !stages_a_) {
    if (m.columns <= 2) return Path::kMatrixTimesVector;
    if (m.rows <= 4) return Path::kVectorTimesMatrix;
  }
  const bool is_small = m.rows <= kTileRows || m.depth * m.columns <= tuning::kUnpackedElements;
  return m.b.column_stride == 1 && is_small ? Path::kNative : Path::kPackedInBlocks;
}

std::string MatmulPlan::algorithm() const {
  if (path_ == Path::kVectorTimesMatrix || path_ == Path::kMatrixTimesVector) return "gemv";
  if (path_ == Path::kNative) return matmul_.rows == 1 ? "gemv native" : "gemm native";
  if (matmul_.column_scales.defined()) return "gemm dynamic";
  return std::string(matmul_.rows == 1 ? "gemv packed" : "gemm packed") + arithmetic_suffix(kernel_, packing_);
}

const char* MatmulPlan::isa() const {
  const bool uses_dots = path_ == Path::kVectorTimesMatrix || path_ == Path::kMatrixTimesVector;
  if (path_ == Path::kInt8 || uses_dots || packing_ != Packing::kFloat32) return kernel_.isa;
  return product_isa(kernel_.isa, split_, column_block_, depth_block_);
}

// Some rows of one multi.
class MatmulPlan::Task {
 public:
  Task(const MatmulPlan& plan, Index multi, Range rows, const Operands& operands, std::byte* b, std::byte* scratch)
      : plan_(plan),
        m_(plan.matmul_),
        movement_(*plan.kernels_.movement),
        rows_{multi * m_.rows + rows.begin, multi * m_.rows + rows.end},
        b_place_(m_.b_matrices.offset(multi)),
        output_(first_output(operands, multi, rows.begin)),
        operands_(operands),
        b_(b),
        scratch_(scratch),
        table_(buffer_at<const void*>(scratch, plan.table_)) {}

  void run_float(Range all_columns) {
    for (Index first = all_columns.begin; first < all_columns.end; first += plan_.column_block_) {
      const Range columns{first, lesser(all_columns.end, first + plan_.column_block_)};
      const Matrix output = offset(output_, 0, first);
      const Matrix sums =
          output.type == plan_.sums_type_ ? output : float_matrix(scratch_ + plan_.sums_, length(columns));
      if (plan_.path_ == Path::kVectorTimesMatrix || plan_.path_ == Path::kMatrixTimesVector) {
        take_dots(columns, sums);
        finish(columns, sums);
      } else {
        take_products(columns, sums);
      }
      if (sums.data != output.data) movement_.copy(sums, output, length(rows_), length(columns));
    }
  }

  void run_int8(Range columns, const Int8Sums& sums, const Requantization* dynamic) {
    dynamic ? quantize_rows() : point_at_rows({0, m_.depth}, m_.a.type);
    const Index first_channel = b_place_ * m_.layout.group_panels() * kPanel + columns.begin;
    GemmArgs operands = rows_of_a(m_.depth);
    operands.columns = length(columns);
    operands.b = b_;
    const Matrix output = offset(output_, 0, columns.begin);
    const bool finishes = (m_.c.defined && !plan_.c_is_bias_) || m_.residual.defined;
    const float* row_scales = dynamic ? buffer_at<float>(scratch_, plan_.row_scales_) : nullptr;
    multiply_int8(plan_.kernels_, operands, sums,
                  {dynamic, first_channel, output.data, output.row_stride, nullptr, 0, row_scales,
                   finishes ? Activation{} : m_.activation},
                  scratch_ + plan_.product_scratch_);
    if (finishes) finish(columns, output);
  }

 private:
  Matrix first_output(const Operands& operands, Index multi, Index row) const {
    return offset({operands.output, m_.output_type, m_.output_stride, 1}, row, m_.output_multis.offset(multi));
  }

  GemmArgs rows_of_a(Index depth) const {
    GemmArgs args{};
    args.a = table_;
    args.rows = length(rows_);
    args.segments = 1;
    args.depth = depth;
    return args;
  }

  Matrix b_at(Index row, Index column) const {
    return offset({b_ + b_place_ * size_of(m_.b.type), m_.b.type, m_.b.row_stride, m_.b.column_stride}, row, column);
  }

  void point_at_rows(Range depth, DType staged_type) {
    m_.a.rows.for_each_run(rows_, [&](Range run, Index row_offset) {
      Matrix rows = m_.a.at(operands_, row_offset, depth.begin);
      if (plan_.stages_a_ && length(depth)) {
        const Matrix staged =
            offset({scratch_ + plan_.staged_a_, staged_type, length(depth), 1}, run.begin - rows_.begin, 0);
        movement_.copy(rows, staged, length(run), length(depth));
        rows = staged;
      }
      const Index step = rows.row_stride * size_of(rows.type);
      const void** table = table_ + (run.begin - rows_.begin);
      for (Index i = 0; i < length(run); ++i) table[i] = rows.data + i * step;
    });
  }

  void quantize_rows() {
    const DType type = plan_.kernels_.int8->gemm.operands;
    for (Index i = 0; i < length(rows_); ++i) {
      Matrix row = m_.a.at(operands_, m_.a.rows.offset(rows_.begin + i), 0);
      if (row.column_stride != 1) {
        const Matrix staged = float_matrix(scratch_ + plan_.staged_b_, m_.depth);
        movement_.copy(row, staged, 1, m_.depth);
        row = staged;
      }
      const float step = movement_.largest_magnitude(buffer_at<float>(row.data, 0), m_.depth) / 127;
      const float scale = step < FLT_MIN ? FLT_MIN : step;  // Keeps NaN, which then reaches the whole output row.
      std::byte* quantized = scratch_ + plan_.staged_a_ + i * m_.depth;
      movement_.rescale({row.data,
                         nullptr,
                         quantized,
                         {DType::kFloat32, 1, 0},
                         {},
                         {type, scale, lowest_8bit(type) + 128},
                         kNoClamp,
                         m_.depth});
      buffer_at<float>(scratch_, plan_.row_scales_)[i] = scale;
      table_[i] = quantized;
    }
  }

  void take_dots(Range columns, const Matrix& sums) const {
    const auto floats = [](const Matrix& matrix) { return buffer_at<float>(matrix.data, 0); };
    m_.a.rows.for_each_run(rows_, [&](Range run, Index row_offset) {
      const Matrix a = m_.a.at(operands_, row_offset, 0), out = offset(sums, run.begin - rows_.begin, 0);
      // A few rows of the matrix at a time, so that they are in cache for the vectors after the first.
      const auto dots = [&](const Matrix& vectors, Index count, const Matrix& matrix, Index rows, const Matrix& to) {
        for (Index row = 0; row < rows; row += 8) {
          for (Index i = 0; i < count; ++i) {
            movement_.dots(floats(offset(vectors, i, 0)), floats(offset(matrix, row, 0)), matrix.row_stride,
                           lesser(8, rows - row), m_.depth, floats(offset(to, i, row)), to.column_stride);
          }
        }
      };
      const Matrix b = float_matrix(b_at(0, columns.begin).data, m_.b.column_stride);
      if (plan_.path_ == Path::kVectorTimesMatrix) return dots(a, length(run), b, length(columns), out);
      dots(b, length(columns), a, length(run), {out.data, out.type, 1, out.row_stride});
    });
  }

  void point_at_b(Range depth, Range columns, GemmArgs& args) const {
    args.b_row_stride = kPanel;
    if (m_.packed) {
      const Index panel = b_place_ * m_.layout.group_panels() + columns.begin / kPanel;
      args.b = b_ + panel * m_.layout.panel_bytes() + depth.begin * kPanel * size_of(m_.layout.type);
      args.panel_stride = m_.layout.depth * kPanel;
    } else if (plan_.path_ == Path::kNative && length(columns) % plan_.kernels_.single->gemm.lanes == 0) {
      args.b = b_at(depth.begin, columns.begin).data;
      args.b_row_stride = m_.b.row_stride;
      args.panel_stride = kPanel;
    } else {
      const PanelLayout block = PanelLayout::of(1, length(columns), length(depth), m_.b.type, plan_.packing_);
      for (Index panel = 0; panel < block.panels(); ++panel) {
        pack_panel(plan_.kernels_, {b_at(depth.begin, columns.begin), length(depth)}, block, panel,
                   scratch_ + plan_.staged_b_);
      }
      args.b = scratch_ + plan_.staged_b_;
      args.panel_stride = block.depth * kPanel;
    }
  }

  void take_products(Range columns, const Matrix& sums) {
    const RowOperand& residual = m_.residual;
    const bool in_kernel = plan_.in_kernel_;
    for (Index k = 0; k == 0 || k < m_.depth; k += plan_.depth_block_) {
      const Range depth{k, lesser(m_.depth, k + plan_.depth_block_)};
      point_at_rows(depth, row_type(plan_.kernel_, m_.a.type));
      GemmArgs args = rows_of_a(length(depth));
      point_at_b(depth, columns, args);
      args.columns = length(columns);
      args.c = sums.data;
      args.c_stride = sums.row_stride;
      args.c_is_cold = k == 0;
      if (k > 0) {
        args.addend = args.c;
        args.addend_stride = args.c_stride;
      } else if (residual.defined && in_kernel) {
        args.addend = residual.at(operands_, residual.rows.offset(rows_.begin), columns.begin).data;
        args.addend_stride = residual.rows.inner_stride();
      }
      if (k == 0 && plan_.c_is_bias_)
        args.bias = operands_.tables + plan_.bias_ + columns.begin * size_of(plan_.bias_type());
      plan_.product_->run(args, {in_kernel && depth.end == m_.depth ? m_.activation : Activation{}}, 0,
                          scratch_ + plan_.product_scratch_);
    }
    if (!in_kernel) finish(columns, sums);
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
            movement_.copy(addend, staged, length(run), count);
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
  const Movement& movement_;
  const Range rows_;
  const Index b_place_;
  const Matrix output_;
  const Operands& operands_;
  std::byte* const b_;
  std::byte* const scratch_;
  const void** const table_;
};

void MatmulPlan::fill_tables(const Operands& operands, const std::byte* b) const {
  const Matmul& m = matmul_;
  std::byte* tables = operands.tables;
  const PanelLayout one_row{1, m.columns, 0, DType::kFloat32};
  if (c_is_bias_)
    pad_channels(kernels_, operands[m.c.slot], m.c.type, m.c.column_stride, one_row, tables + bias_, bias_type());
  if (const Channels& scales = m.column_scales; scales.defined()) {
    pad_channels(kernels_, operands[scales.slot], scales.type, scales.stride, one_row, tables + scales_,
                 DType::kFloat32);
  }
  if (path_ != Path::kInt8) return;
  const GemmKernel& kernel = kernels_.int8->gemm;
  const Encoding input = m.column_scales.defined() ? Encoding{kernel.operands, 1, lowest_8bit(kernel.operands) + 128}
                                                   : Encoding{m.a.type, 1, 0};
  Int8Sums& sums = *buffer_at<Int8Sums>(tables, int8_sums_);
  sums =
      prepare_sums(kernels_, input, {m.b.type, 1, 0}, m.layout, m.depth, b, {}, buffer_at<int32_t>(tables, offsets_));
  if (!packed_bytes_) return;
  kernels_.int8->packing->pack_panels(b, m.layout.sums_offset(), tables + packed_);
  sums.packed_panels = tables + packed_;
}

void MatmulPlan::run(const Operands& operands, std::byte* b, const Team& team) const {
  const Matmul& m = matmul_;
  Requantization dynamic{};
  dynamic.type = DType::kFloat32;
  dynamic.scales = buffer_at<float>(operands.tables, scales_);
  dynamic.bias = c_is_bias_ ? buffer_at<float>(operands.tables, bias_) : nullptr;

  const PanelLayout units{m.multis, m.columns, 0, DType::kFloat32};
  team.run(split_.tasks(), [&](Index index, std::byte* scratch) {
    units.for_each_group(split_.units_of(index), [&](Index multi, Range columns, Index) {
      Task task(*this, multi, split_.rows_of(index), operands, b, scratch);
      if (path_ != Path::kInt8) return task.run_float(columns);
      task.run_int8(columns, *buffer_at<Int8Sums>(operands.tables, int8_sums_),
                    m.column_scales.defined() ? &dynamic : nullptr);
    });
  });
}

}  // namespace armops
