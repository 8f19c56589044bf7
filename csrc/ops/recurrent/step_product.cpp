#include "ops/recurrent/step_product.h"

#include "ops/product/blocks.h"
#include "ops/product/formats/list.h"
#include "ops/recurrent/tuning.h"

namespace armops {
namespace {

ProductRequest request_for(const Weights& weights) { return {.weights = weights, .rows = DType::kFloat32}; }

bool is_float32(const Weights& weights) {
  return weights.layout.type == DType::kFloat32 && weights.layout.packing == Packing::kFloat32;
}

}  // namespace

const GemmKernel& StepWeights::kernel(const Kernels& kernels) const {
  return products_of(*this).abilities(kernels, request_for(*this)).kernel;
}

double StepWeights::cycles(const Kernels& kernels, Index rows) const {
  const double weights = double(layout.group_panels() * kPanel) * double(layout.depth);
  return (double(rows) + tuning::kStepWeightRows) * weights / kernel(kernels).macs_per_cycle;
}

StepProduct::StepProduct(const Context& context, const StepWeights& weights, Index max_rows, Offsets& precomputed,
                         Offsets& working)
    : weights_(weights), product_(products_of(weights).make(context.kernels, request_for(weights))) {
  const GemmKernel& kernel = product_->kernel();
  block_columns_ = is_float32(weights) ? tuning::step_columns(kernel.lanes) : tuning::kNarrowStepColumns;
  block_depth_ = is_float32(weights) ? even_block(weights.depth, kernel.max_depth) : weights.depth;
  thread_bytes_ = product_->scratch_bytes(max_rows);
  pointers_ = working.take(max_rows * sizeof(void*));
  staged_ = working.take(product_->staged_bytes(max_rows));
  precomputed_bytes_ = product_->precomputed_bytes(max_rows, context.is_kept);
  precomputed_ = precomputed.take(precomputed_bytes_);
}

void StepProduct::precompute(const Operands& operands) const {
  product_->precompute(operands, operands[weights_.slot] + kHeaderBytes,
                       {operands.precomputed + precomputed_, size_t(precomputed_bytes_)});
}

// The product would choose its blocks again each time, which shows beside so little work.
void StepProduct::multiply_floats(const GemmArgs& block) const {
  for_each_part(block, 1, block_depth_, [&](GemmArgs& part, Range depth) {
    part.b = static_cast<const float*>(block.b) + depth.begin * kPanel;
    if (block.next_b) part.next_b = static_cast<const float*>(block.next_b) + depth.begin * kPanel;
    product_->kernel().multiply(part);
    part.addend = part.c;
    part.addend_stride = part.c_stride;
  });
}

void StepProduct::run(const Operands& operands, const Call& call, std::byte* working, const Team& team) const {
  const PanelLayout& layout = weights_.layout;
  const StagedRows staged{buffer_at<const void*>(working, pointers_), working + staged_, call.rows};
  std::byte* input = reinterpret_cast<std::byte*>(const_cast<float*>(call.input));
  product_->stage({input, DType::kFloat32, weights_.depth, 1}, {0, call.rows}, weights_.depth, staged);
  GemmArgs rows{};
  rows.a = staged.pointers;
  rows.rows = call.rows;
  rows.segments = 1;
  rows.depth = weights_.depth;
  rows.panel_stride = layout.depth * kPanel;
  rows.b_row_stride = kPanel;
  rows.c_stride = layout.outputs;
  rows.clamp = kNoClamp;

  const std::byte* panels = operands[weights_.slot] + kHeaderBytes;
  const auto panels_of = [&](Index block) {
    return panels + (call.direction * layout.group_panels() + block * block_columns_ / kPanel) * layout.panel_bytes();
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
      args.b = panels_of(block);
      args.next_b = left > 1 ? panels_of(block + stride) : nullptr;
      if (is_float32(weights_)) {
        multiply_floats(args);
        continue;
      }
      product_->multiply({.args = args,
                          .weights = panels,
                          .group = call.direction,
                          .first_column = column,
                          .staged = staged.memory,
                          .precomputed = operands.precomputed + precomputed_},
                         {}, scratch);
    }
  });
}

}  // namespace armops
