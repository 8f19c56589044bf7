#include "ops/convolution/plan.h"

#include "core/scratch.h"
#include "ops/convolution/borders_int8.h"
#include "ops/convolution/direct.h"
#include "ops/convolution/planes.h"
#include "ops/convolution/thin.h"
#include "ops/convolution/winograd_tiling.h"
#include "ops/product/formats/int8.h"

namespace armops {
namespace {

// Whether it may have an 8-bit algorithm that precomputes more than the direct one does.
bool is_kept_and_symmetric(const Context& context, const ConvArgs& conv, const Filter& filter,
                           const Quantization& quantization) {
  return context.is_kept && is_8bit(filter.type) && conv.use.kind == Form::kDirect &&
         quantization.weight.zero_point == lowest_8bit(filter.type) + 128;
}

const ConvAlgorithm& algorithm_for(const Context& context, const ConvArgs& conv, const Filter& filter,
                                   const Quantization& quantization) {
  const Kernels& kernels = context.kernels;
  if (is_kept_and_symmetric(context, conv, filter, quantization) && skips_borders(kernels, conv))
    return kBordersAlgorithm;
  if (runs_on_planes(kernels, conv)) return kPlanesAlgorithm;
  return is_thin(kernels, conv) ? kThinAlgorithm : algorithm_of(conv.use);
}

}  // namespace

ConvPlan::ConvPlan(const Context& context, const ConvArgs& conv, const Filter& filter, bool has_fixed_weights,
                   const Channels& bias, const Quantization& quantization, Algorithm wanted)
    : kernels_(context.kernels),
      integer_winograd_(wanted == Algorithm::kAutomatic && is_kept_and_symmetric(context, conv, filter, quantization)
                            ? choose_integer_winograd(kernels_, conv.geometry)
                            : nullptr),
      algorithm_(integer_winograd_ ? integer_winograd_->algorithm : algorithm_for(context, conv, filter, quantization)),
      conv_(conv),
      filter_(filter),
      narrow_(has_fixed_weights ? choose_narrow(kernels_, conv.geometry, filter.type, conv.use) : std::nullopt),
      bias_(bias) {
  const Geometry& g = conv.geometry;
  conv_.layout = panel_layout(filter, conv.use);
  cycles_ = algorithm_.cycles(kernels_, g, filter.type, conv.use);
  needs_.threads = context.useful_threads(cycles_);
  if (const Staging staged = staging(); needs_patches(staged)) patches_.emplace(kernels_.caches, conv_, staged);
  ConvArgs first = patches_ ? patches_->describe(conv_, 0, nullptr) : conv_;
  product_ = make_product(first, quantization);
  conv_.product = first.product = product_.get();
  conv_.padding = uint8_t(quantization.input.zero_point);
  needs_.thread_bytes = algorithm_.scratch_bytes(kernels_, first);
  if (patches_) needs_.thread_bytes = patches_->buffer_bytes() + greater(patches_->thread_bytes(), needs_.thread_bytes);
  split_ = algorithm_.split(kernels_, first, needs_.threads);
  const bool is_direct = conv.use.kind == Form::kDirect;
  bias_type_ = is_direct ? product_->bias_type() : conv.use.transformed_type();

  if (conv.use.half && conv.use.kind == Form::kWinograd) {
    ConvArgs direct = conv;
    direct.use = {.packing = conv.use.packing};
    in_float32_ = std::make_unique<ConvPlan>(Context{kernels_, needs_.threads, context.thread_costs}, direct, filter,
                                             has_fixed_weights, bias, quantization, Algorithm::kDirect);
    needs_.thread_bytes = greater(needs_.thread_bytes, in_float32_->needs_.thread_bytes);
  }
  Offsets precomputed;
  const bool keeps_panels = context.is_kept && is_direct && !integer_winograd_;
  precomputed.take(product_bytes_ = product_->precomputed_bytes(g.pixels(), keeps_panels));
  own_data_ = precomputed.take(integer_winograd_ ? integer_winograd_->weight_bytes(conv_.layout)
                               : has_borders()   ? border_offsets_bytes(conv_.layout)
                                                 : 0);
  padded_bias_ = precomputed.take(product_->holds_bias() ? 0 : conv_.layout.padded_outputs() * sizeof(float));
  float32_precomputed_ = precomputed.take(in_float32_ ? in_float32_->needs_.precomputed_bytes : 0);
  needs_.precomputed_bytes = precomputed.total();
  needs_.precomputed_key = {.bias = bias_type_, .rearranges_weights = narrow_.has_value()};
}

std::unique_ptr<Product> ConvPlan::make_product(const ConvArgs& staged, const Quantization& quantization) const {
  if (narrow_) return make_narrow_product(kernels_, product_request(staged), *narrow_);
  if (is_float(filter_.type)) return make_float_product(kernels_, staged);
  return make_quantized_product(kernels_, product_request(staged), quantization, bias_, staged.epilogue.kernel_clamp());
}

bool ConvPlan::has_borders() const { return &algorithm_ == &kBordersAlgorithm; }

Staging ConvPlan::staging() const {
  const Geometry& g = conv_.geometry;
  const Form use = conv_.use;
  Staging staging{conv_.input.type, conv_.output.type, conv_.residual.type, 1, 1, 1, conv_.layout.bytes()};
  if (is_float(filter_.type)) {
    const GemmKernel& kernel = gemm_of(kernels_, filter_.type, use);
    staging.input_type = row_type(kernel, conv_.input.type);
    if (use.kind != Form::kDirect || !reduced_arithmetic(kernel))
      staging.output_type = staging.residual_type = kernel.sums;
  }
  if (integer_winograd_) staging.tile_height = staging.tile_width = integer_tile();
  if (use.kind == Form::kDepthwise) staging.repeats = g.group_outputs;
  if (use.kind == Form::kWinograd) {
    const WinogradTile tile = kWinogradTiles[use.tile];
    staging.tile_height = tile_extent(tile, g.y);
    staging.tile_width = tile_extent(tile, g.x);
    staging.weight_bytes = staging.weight_bytes / g.taps() * points_of(tile);
  }
  return staging;
}

bool ConvPlan::needs_patches(const Staging& staging) const {
  if (&algorithm_ == &kPlanesAlgorithm || &algorithm_ == &kThinAlgorithm) return false;
  const Geometry& g = conv_.geometry;
  const auto usable = [&](const Image& image, DType type) { return image.type == type && image.c == 1; };
  if (!usable(conv_.input, staging.input_type) || !usable(conv_.output, staging.output_type)) return true;
  if (staging.repeats > 1 || (conv_.has_residual && !usable(conv_.residual, staging.residual_type))) return true;
  if (conv_.use.kind == Form::kDepthwise) return !g.is_2d();
  // Winograd transforms each z tap's inputs in whole vectors.
  if (conv_.use.kind == Form::kWinograd)
    return g.y.phases() * g.x.phases() > 1 || (g.z.kernel > 1 && g.plane_inputs() % kPanel);
  // With its padding in place and its taps side by side, a row's few channels join into a segment of a useful length.
  const Index inputs = g.groups * g.plane_inputs();
  if (narrow_ && g.groups == 1 && inputs <= kPanel && g.x.kernel >= tuning::kLongKernel)
    return g.x.is_padded() || g.x.dilation > 1;
  return inputs < 8 && ((g.x.kernel > 1 && g.x.is_padded()) || g.z.kernel > 1);
}

bool ConvPlan::run_patches(const ConvArgs& whole, const Team& team) const {
  std::atomic<bool> complete = true;
  const auto run_patch = [&](Index patch, const Team& owners) {
    const ConvArgs staged = patches_->describe(whole, patch, owners.scratch);
    const Team workers = owners.after(patches_->buffer_bytes());
    patches_->fill(kernels_, whole, patch, staged, workers);
    if (!algorithm_.run(kernels_, staged, algorithm_.split(kernels_, staged, workers.size), workers)) complete = false;
    patches_->write_back(kernels_, whole, patch, staged, workers);
  };
  // Each thread takes whole patches while there are enough to go round, and then they share those that remain.
  const Index separate = round_down(patches_->count(), team.size);
  team.run(separate, [&](Index patch, std::byte* scratch) { run_patch(patch, Team::solo(scratch)); });
  for (Index patch = separate; patch < patches_->count(); ++patch) run_patch(patch, team);
  return complete;
}

void ConvPlan::precompute(const Operands& operands, const std::byte* panels, std::byte* precomputed) const {
  product_->precompute(operands, panels, {precomputed, size_t(product_bytes_)});
  if (!product_->holds_bias())
    pad_bias(kernels_, operands, bias_, conv_.layout, precomputed + padded_bias_, bias_type_);
  if (integer_winograd_) integer_winograd_->make_weights(kernels_, conv_.layout, panels, precomputed + own_data_);
  if (has_borders()) make_border_offsets(kernels_, conv_, panels, precomputed, precomputed + own_data_);
  if (in_float32_) in_float32_->precompute(operands, panels, precomputed + float32_precomputed_);
}

void ConvPlan::run(const ConvAddresses& addresses, const Team& team) const {
  ConvArgs conv = conv_;
  conv.input.data = addresses.input;
  conv.output.data = addresses.output;
  conv.residual.data = addresses.residual;
  conv.epilogue.slopes = addresses.slopes;
  conv.panels = addresses.panels;
  conv.transformed = conv.use.is_transient ? nullptr : conv.panels + conv.layout.bytes();
  if (integer_winograd_ || has_borders()) conv.transformed = addresses.precomputed + own_data_;
  conv.bias = addresses.precomputed + padded_bias_;
  conv.precomputed = addresses.precomputed;
  const Team workers = team.at_most(needs_.threads);
  if (patches_ ? run_patches(conv, workers) : algorithm_.run(kernels_, conv, split_, workers)) return;
  ConvAddresses again = addresses;
  again.precomputed += float32_precomputed_;
  in_float32_->run(again, workers);
}

std::string algorithm_name(const Kernels& kernels, const Filter& filter, Form use) {
  std::string name = use.kind == Form::kDepthwise        ? "depthwise"
                     : filter.height * filter.width == 1 ? "pointwise"
                                                         : "direct";
  if (use.kind == Form::kWinograd) {
    const WinogradTile tile = kWinogradTiles[use.tile];
    name = "winograd F(" + std::to_string(tile.outputs) + "," + std::to_string(tile.taps) + ")";
  }
  return name + arithmetic_suffix(gemm_of(kernels, filter.type, use), use.packing);
}

}  // namespace armops
