#include "ops/recurrent/step_product.h"

#include <cfloat>

#include "core/prepared.h"
#include "ops/product/blocks.h"
#include "ops/recurrent/tuning.h"

namespace armops {
namespace {

Encoding symmetric(DType type, float scale) { return {type, scale, lowest_8bit(type) + 128}; }

}  // namespace

const GemmKernel& StepWeights::kernel(const Kernels& kernels) const {
  return is_8bit(type) ? kernels.int8->gemm : float_kernel(kernels, type, layout.packing, fast_math);
}

double StepWeights::cycles(const Kernels& kernels, Index rows) const {
  const double weights = double(layout.group_panels() * kPanel) * double(layout.depth);
  return (double(rows) + tuning::kStepWeightRows) * weights / kernel(kernels).macs_per_cycle;
}

StepProduct::StepProduct(const Context& context, const StepWeights& weights, Index max_rows, Offsets& tables,
                         Offsets& working)
    : kernels_(context.kernels), weights_(weights), kernel_(weights.kernel(kernels_)) {
  const PanelLayout& layout = weights.layout;
  const bool is_int8 = is_8bit(weights.type);
  row_type_ = is_int8 ? kernel_.operands : row_type(kernel_, DType::kFloat32);
  if (is_int8) {
    thread_bytes_ = int8_scratch_bytes(kernels_, max_rows, layout.depth);
  } else if (layout.packing != Packing::kFloat32) {
    mixed_.emplace(kernels_, kernel_, layout, row_type_, DType::kFloat32, std::nullopt);
    thread_bytes_ = mixed_->scratch_bytes(max_rows);
  }
  block_columns_ = is_int8 || mixed_ ? tuning::kNarrowStepColumns : tuning::step_columns(kernel_.lanes);
  block_depth_ = is_int8 ? weights.depth : even_block(weights.depth, kernel_.max_depth);

  pointers_ = working.take(max_rows * sizeof(void*));
  staged_ = working.take(row_type_ == DType::kFloat32 ? 0 : max_rows * layout.depth * size_of(row_type_));
  row_scales_ = working.take(is_int8 ? max_rows * sizeof(float) : 0);
  const Index channel_bytes = is_int8 ? layout.padded_outputs() * 4 : 0;
  int8_sums_ = tables.take(is_int8 ? sizeof(Int8Sums) : 0);
  offsets_ = tables.take(channel_bytes);
  scales_ = tables.take(channel_bytes);
  packed_bytes_ = is_int8 ? packed_panel_bytes(kernels_, layout, max_rows, context.is_kept) : 0;
  packed_ = tables.take(packed_bytes_);
}

void StepProduct::fill_tables(const Operands& operands) const {
  if (!is_8bit(weights_.type)) return;
  const PanelLayout& layout = weights_.layout;
  const std::byte* panels = operands[weights_.slot] + kHeaderBytes;
  pad_bias(kernels_, operands, weights_.scales, layout, operands.tables + scales_, DType::kFloat32);
  Int8Sums& sums = *buffer_at<Int8Sums>(operands.tables, int8_sums_);
  sums = prepare_sums(kernels_, symmetric(row_type_, 1), {weights_.type, 1, 0}, layout, weights_.depth, panels, {},
                      buffer_at<int32_t>(operands.tables, offsets_));
  if (!packed_bytes_) return;
  kernels_.int8->packing->pack_panels(panels, layout.sums_offset(), operands.tables + packed_);
  sums.packed_panels = operands.tables + packed_;
}

// In the type that the kernel reads. An 8-bit row is scaled to its own largest magnitude.
GemmArgs StepProduct::staged_rows(const Call& call, std::byte* working) const {
  const Movement& movement = *kernels_.movement;
  const Index depth = weights_.depth;
  const void** pointers = buffer_at<const void*>(working, pointers_);
  for (Index i = 0; i < call.rows; ++i) {
    const float* row = call.input + i * depth;
    std::byte* staged = working + staged_ + i * depth * size_of(row_type_);
    pointers[i] = row_type_ == DType::kFloat32 ? static_cast<const void*>(row) : staged;
    if (is_8bit(row_type_)) {
      const float step = movement.largest_magnitude(row, depth) / 127;
      const float scale = step < FLT_MIN ? FLT_MIN : step;  // Keeps NaN, which then reaches the whole output row.
      movement.rescale(
          {row, nullptr, staged, {DType::kFloat32, 1, 0}, {}, symmetric(row_type_, scale), kNoClamp, depth});
      buffer_at<float>(working, row_scales_)[i] = scale;
    } else if (row_type_ != DType::kFloat32) {
      std::byte* from = reinterpret_cast<std::byte*>(const_cast<float*>(row));
      movement.copy({from, DType::kFloat32, depth, 1}, {staged, row_type_, depth, 1}, 1, depth);
    }
  }
  GemmArgs args{};
  args.a = pointers;
  args.rows = call.rows;
  args.segments = 1;
  args.depth = depth;
  args.panel_stride = weights_.layout.depth * kPanel;
  args.b_row_stride = kPanel;
  args.c_stride = weights_.layout.outputs;
  args.clamp = kNoClamp;
  return args;
}

// `multiply` would choose its blocks again each time, which shows beside so little work.
void StepProduct::multiply_floats(const GemmArgs& block) const {
  for_each_part(block, 1, block_depth_, [&](GemmArgs& part, Range depth) {
    part.b = static_cast<const float*>(block.b) + depth.begin * kPanel;
    if (block.next_b) part.next_b = static_cast<const float*>(block.next_b) + depth.begin * kPanel;
    kernel_.multiply(part);
    part.addend = part.c;
    part.addend_stride = part.c_stride;
  });
}

void StepProduct::multiply_bytes(const Operands& operands, const GemmArgs& block, Index first_channel,
                                 std::byte* working, std::byte* scratch) const {
  Requantization to_floats{};
  to_floats.type = DType::kFloat32;
  to_floats.scales = buffer_at<float>(operands.tables, scales_);
  const Int8Output output{.requantization = &to_floats,
                          .first_channel = first_channel,
                          .data = static_cast<std::byte*>(block.c),
                          .stride = block.c_stride,
                          .residual = nullptr,
                          .residual_stride = 0,
                          .row_scales = buffer_at<float>(working, row_scales_),
                          .activation = {}};
  multiply_int8(kernels_, block, *buffer_at<Int8Sums>(operands.tables, int8_sums_), output, scratch);
}

void StepProduct::run(const Operands& operands, const Call& call, std::byte* working, const Team& team) const {
  const PanelLayout& layout = weights_.layout;
  const GemmArgs rows = staged_rows(call, working);
  const std::byte* panels = operands[weights_.slot] + kHeaderBytes;
  const Index first_channel = call.direction * layout.group_panels() * kPanel;
  const auto panels_of = [&](Index block) {
    return panels + (first_channel + block * block_columns_) / kPanel * layout.panel_bytes();
  };
  const Index blocks = ceil_div(layout.outputs, block_columns_), parts = lesser(team.size, blocks);
  team.run(parts, [&](Index part, std::byte* scratch) {
    const Range own = share(blocks, parts, part);
    const Index stride = call.backwards ? -1 : 1;
    Index block = call.backwards ? own.end - 1 : own.begin;
    for (Index left = length(own); left > 0; --left, block += stride) {
      const Index column = block * block_columns_;
      GemmArgs args = rows;
      args.columns = lesser(block_columns_, layout.outputs - column);
      args.c = call.output + column;
      if (is_8bit(weights_.type)) {
        args.b = panels;
        multiply_bytes(operands, args, first_channel + column, working, scratch);
        continue;
      }
      args.b = panels_of(block);
      args.next_b = left > 1 ? panels_of(block + stride) : nullptr;
      mixed_ ? mixed_->run(args, {}, 0, scratch) : multiply_floats(args);
    }
  });
}

}  // namespace armops
