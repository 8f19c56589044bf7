#include "ops/product/formats/floats.h"

#include <cstring>

#include "ops/product/blas.h"
#include "ops/product/formats/list.h"

namespace armops {
namespace {

bool holds(DType type, Packing packing) {
  if (packing == Packing::kFours) return type == DType::kBFloat16;
  return packing == Packing::kOwnType ? is_16bit_float(type) : packing == Packing::kFloat32 && is_float(type);
}

PanelLayout layout_of(Index groups, Index outputs, Index depth, DType weights, Packing packing) {
  const Index padded = packing == Packing::kFours ? round_up(depth, kFour) : depth;
  const DType type = packing == Packing::kFloat32 ? DType::kFloat32 : weights;
  return {.groups = groups,
          .outputs = outputs,
          .depth = padded,
          .type = type,
          .packing = packing,
          .bytes_per_panel = padded * kPanel * size_of(type)};
}

void pack(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel, std::byte* prepared) {
  std::byte* target = prepared + panel * layout.panel_bytes();
  const bool is_padded = layout.outputs_of(panel) < kPanel || layout.depth > taps.height * taps.width * taps.inputs;
  if (is_padded) std::memset(target, 0, layout.panel_bytes());
  copy_taps_to_rows(kernels, taps, layout, panel, target);
  if (layout.packing == Packing::kFours) kernels_for<FoursKernels>(kernels.vectors).group(target, layout.depth);
}

void unpack(const Kernels& kernels, const std::byte* prepared, const PanelLayout& layout, Index panel,
            const Taps& taps) {
  const std::byte* source = prepared + panel * layout.panel_bytes();
  if (layout.packing != Packing::kFours) return copy_rows_to_taps(kernels, source, layout, panel, taps);
  copy_rows_to_taps(kernels, rows_from_fours(source, layout).data(), layout, panel, taps);
}

Abilities abilities_of(const Kernels& kernels, const ProductRequest& request) {
  const Weights& weights = request.weights;
  return float_abilities(float_kernel(kernels, weights.type, weights.layout.packing, weights.fast_math), request);
}

std::unique_ptr<Product> make(const Kernels& kernels, const ProductRequest& request) {
  return std::make_unique<FloatProduct>(kernels, request, abilities_of(kernels, request));
}

}  // namespace

Abilities float_abilities(const GemmKernel& kernel, const ProductRequest& request) {
  return {.kernel = kernel,
          .row_type = row_type(kernel, request.rows),
          .blocking = reduced_arithmetic(kernel) ? Abilities::Blocking::kNone : Abilities::Blocking::kOptional,
          .adds_bias = true,
          .adds_residual = true};
}

FloatProduct::FloatProduct(const Kernels& kernels, const ProductRequest& request, const Abilities& abilities)
    : Product(kernels, request, abilities),
      gemm_(kernels, abilities.kernel,
            layout_of(1, request.block_columns, request.block_depth, weights().type, weights().layout.packing),
            abilities.row_type, request.output, request.addend) {}

const char* FloatProduct::isa(const Split& split, Index threads) const {
  if (weights().layout.packing != Packing::kFloat32) return kernel().isa;
  return product_isa(kernel().isa, split, threads, request_.block_columns, request_.block_depth);
}

Index FloatProduct::max_rows(Index usual) const {
  return gemm_.max_rows(usual, stages_rows() && abilities_.blocking == Abilities::Blocking::kNone);
}

void FloatProduct::multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const {
  const PanelLayout& layout = weights().layout;
  const Index into_panel = block.first_depth * kPanel * size_of(layout.type);
  block.args.b = block.weights + first_panel(block) * layout.panel_bytes() + into_panel;
  block.args.panel_stride = layout.depth * kPanel;
  block.args.b_row_stride = kPanel;
  gemm_.run(block.args, epilogue, block.first_channel, scratch);
}

const WeightFormat kFloatFormat{holds, layout_of, pack, unpack, {abilities_of, make}};

}  // namespace armops
