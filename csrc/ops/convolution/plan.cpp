#include "ops/convolution/plan.h"

#include "core/scratch.h"
#include "ops/convolution/direct.h"
#include "ops/convolution/head.h"
#include "ops/convolution/narrow.h"
#include "ops/convolution/planes.h"
#include "ops/convolution/winograd_tiling.h"

namespace armops {
namespace {

const ConvAlgorithm& algorithm_for(const Kernels& kernels, const Convolution& conv) {
  if (runs_on_planes(kernels, conv)) return kPlanesAlgorithm;
  return runs_as_head(conv) ? kHeadAlgorithm : algorithm_of(conv.use);
}

}  // namespace

ConvPlan::ConvPlan(const Context& context, const Convolution& conv, const Filter& filter, bool has_fixed_weights)
    : kernels_(context.kernels),
      algorithm_(algorithm_for(kernels_, conv)),
      conv_(conv),
      filter_(filter),
      is_narrow_(has_fixed_weights && conv.use.kind == Form::kDirect && conv.use.packing == Packing::kFloat32 &&
                 narrow_macs(kernels_, conv.geometry, filter.type)) {
  const Geometry& g = conv.geometry;
  conv_.layout = panel_layout(filter, conv.use);
  cycles_ = algorithm_.cycles(kernels_, g, filter.type, conv.use);
  needs_.threads = context.useful_threads(cycles_);
  if (const Staging wanted = staging(); needs_patches(wanted)) patches_.emplace(kernels_.caches, conv_, wanted);
  const Convolution first = patches_ ? patches_->describe(conv_, 0, nullptr) : conv_;
  needs_.thread_bytes = algorithm_.scratch_bytes(kernels_, first);
  if (patches_) needs_.thread_bytes = patches_->buffer_bytes() + greater(patches_->thread_bytes(), needs_.thread_bytes);
  split_ = algorithm_.split(kernels_, first, needs_.threads);
  const bool is_direct_float = conv.use.kind == Form::kDirect && is_float(filter.type);
  bias_type_ = is_direct_float ? direct_bias_type(kernels_, first) : conv.use.transformed_type();

  if (conv.use.half && conv.use.kind == Form::kWinograd) {
    Convolution direct = conv;
    direct.use = {.packing = conv.use.packing};
    in_float32_ = std::make_unique<ConvPlan>(Context{kernels_, needs_.threads, context.thread_costs}, direct, filter,
                                             has_fixed_weights);
    needs_.thread_bytes = greater(needs_.thread_bytes, in_float32_->needs_.thread_bytes);
  }
  const bool is_int8 = is_8bit(filter.type);
  const Index outputs = conv_.layout.padded_outputs();
  packed_bytes_ = is_int8 && conv.use.kind == Form::kDirect
                      ? packed_panel_bytes(kernels_, conv_.layout, g.pixels(), context.is_kept)
                      : 0;
  if (is_narrow_) packed_bytes_ = g.groups * narrow_group_bytes(kernels_, conv_.layout);
  Offsets tables;
  tables.take(is_int8 ? sizeof(Int8Tables) : 0);
  bias_ = tables.take(outputs * 4);
  scales_ = tables.take(is_int8 ? outputs * kRequantizationBytesPerOutput : 0);
  packed_ = tables.take(packed_bytes_);
  float32_tables_ = tables.take(in_float32_ ? in_float32_->needs_.table_bytes : 0);
  needs_.table_bytes = tables.total();
  needs_.table_kind = is_16bit_float(bias_type_) + 2 * is_narrow_;
}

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
  if (&algorithm_ == &kPlanesAlgorithm || &algorithm_ == &kHeadAlgorithm) return false;
  const Geometry& g = conv_.geometry;
  const auto usable = [&](const Image& image, DType type) { return image.type == type && image.c == 1; };
  if (!usable(conv_.input, staging.input_type) || !usable(conv_.output, staging.output_type)) return true;
  if (staging.repeats > 1 || (conv_.has_residual && !usable(conv_.residual, staging.residual_type))) return true;
  if (conv_.use.kind == Form::kDepthwise) return !g.is_planar();
  // Winograd transforms each z tap's inputs in whole vectors.
  if (conv_.use.kind == Form::kWinograd)
    return g.y.phases() * g.x.phases() > 1 || (g.z.kernel > 1 && g.plane_inputs() % kPanel);
  // With its padding in place and its taps side by side, a row's few channels join into a segment of a useful length.
  const Index inputs = g.groups * g.plane_inputs();
  if (is_narrow_ && g.groups == 1 && inputs <= kPanel && g.x.kernel >= tuning::kLongKernel)
    return g.x.is_padded() || g.x.dilation > 1;
  return inputs < 8 && ((g.x.kernel > 1 && g.x.is_padded()) || g.z.kernel > 1);
}

bool ConvPlan::run_patches(const Convolution& whole, const Team& team) const {
  std::atomic<bool> complete = true;
  const auto run_patch = [&](Index patch, const Team& owners) {
    const Convolution staged = patches_->describe(whole, patch, owners.scratch);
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

void ConvPlan::fill_tables(const Operands& operands, const std::byte* panels, const Channels& bias,
                           const Quantization& q, std::byte* tables) const {
  const PanelLayout& layout = conv_.layout;
  if (is_8bit(filter_.type)) {
    const Index depth = conv_.geometry.taps() * filter_.group_inputs;
    Int8Tables& int8 = *buffer_at<Int8Tables>(tables, 0);
    int8.padding = uint8_t(q.input.zero_point);
    int8.sums = prepare_sums(kernels_, q.input, q.weight, layout, depth, panels,
                             {operands[bias.slot], bias.type, 0, bias.stride}, buffer_at<int32_t>(tables, bias_));
    int8.requantization = prepare_requantization(kernels_, q, operands, conv_.has_residual,
                                                 conv_.epilogue.kernel_clamp(), layout, tables + scales_);
    if (!packed_bytes_) return;
    kernels_.int8->packing->pack_panels(panels, layout.sums_offset(), tables + packed_);
    int8.sums.packed_panels = tables + packed_;
    return;
  }
  pad_bias(kernels_, operands, bias, layout, tables + bias_, bias_type_);
  if (packed_bytes_) pack_narrow(kernels_, layout, panels, tables + packed_);
  if (in_float32_) in_float32_->fill_tables(operands, panels, bias, q, tables + float32_tables_);
}

void ConvPlan::run(const ConvAddresses& addresses, const Team& team) const {
  Convolution conv = conv_;
  conv.input.data = addresses.input;
  conv.output.data = addresses.output;
  conv.residual.data = addresses.residual;
  conv.epilogue.slopes = addresses.slopes;
  conv.panels = addresses.panels;
  conv.transformed = conv.panels + conv.layout.bytes();
  conv.bias = addresses.tables + bias_;
  if (is_8bit(filter_.type)) {
    const Int8Tables& int8 = *reinterpret_cast<const Int8Tables*>(addresses.tables);
    conv.padding = int8.padding;
    conv.sums = int8.sums;
    conv.requantization = &int8.requantization;
  } else if (packed_bytes_) {
    conv.narrow = addresses.tables + packed_;
  }
  const Team workers = team.at_most(needs_.threads);
  if (patches_ ? run_patches(conv, workers) : algorithm_.run(kernels_, conv, split_, workers)) return;
  ConvAddresses again = addresses;
  again.tables += float32_tables_;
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
