#include "conv/plan.h"

#include <cstring>

#include "conv/direct.h"
#include "core/scratch.h"
#include "depthwise/depthwise.h"
#include "winograd/winograd.h"

namespace armops {

ConvPlan::ConvPlan(const Kernels& kernels, const Convolution& conv, const Filter& filter, Form use, Index threads)
    : kernels_(kernels), conv_(conv), filter_(filter), use_(use) {
  const Geometry& g = conv.geometry;
  conv_.layout = panel_layout(filter, use);
  if (g.inputs() == 1) conv_.input.c = 1;
  if (const Staging wanted = staging(); needs_patches(wanted)) {
    patches_.emplace(conv_, wanted);
    const Index algorithm_bytes = algorithm_scratch_bytes(patches_->describe(conv_, 0, nullptr));
    thread_bytes_ = patches_->buffer_bytes() + greater(patches_->thread_bytes(), algorithm_bytes);
  } else {
    conv_.output = Image::dense(nullptr, conv.output.type, g.y.output, g.x.output, g.outputs());
    conv_.residual = Image::dense(conv.residual.data, conv.residual.type, g.y.output, g.x.output, g.outputs());
    thread_bytes_ = algorithm_scratch_bytes(conv_);
  }
  threads_ = useful_threads(threads, estimated_cycles(kernels, g, filter.type, use));
  channel_bytes_ = conv_.layout.padded_outputs() * (4 + (is_8bit(filter.type) ? kRequantizationBytesPerOutput : 0));
}

Staging ConvPlan::staging() const {
  const Geometry& g = conv_.geometry;
  Staging staging{conv_.input.type, conv_.output.type, conv_.residual.type, 1, 1, 1, conv_.layout.bytes()};
  if (is_float(filter_.type)) staging.input_type = staging.output_type = staging.residual_type = arithmetic().type;
  if (use_.kind == Form::kDepthwise) staging.repeats = g.group_outputs;
  if (use_.kind == Form::kWinograd) {
    const WinogradTile tile = kWinogradTiles[use_.tile];
    staging.tile_height = tile_extent(tile, g.y);
    staging.tile_width = tile_extent(tile, g.x);
    staging.weight_bytes = staging.weight_bytes / g.taps() * points_of(tile);
  }
  return staging;
}

bool ConvPlan::needs_patches(const Staging& staging) const {
  const Geometry& g = conv_.geometry;
  const auto usable = [&](const Image& image, DType type) { return image.type == type && is_dense_output(image, g); };
  if (conv_.input.type != staging.input_type || conv_.input.c != 1 || staging.repeats > 1) return true;
  if (!usable(conv_.output, staging.output_type)) return true;
  if (conv_.has_residual && !usable(conv_.residual, staging.residual_type)) return true;
  if (use_.kind == Form::kWinograd) return g.y.phases() * g.x.phases() > 1;
  // With its padding in place, a stem's few channels join into segments of a useful length.
  return use_.kind == Form::kDirect && g.inputs() < 8 && g.x.kernel > 1 && g.x.is_padded();
}

Index ConvPlan::algorithm_scratch_bytes(const Convolution& conv) const {
  if (use_.kind == Form::kDirect) return direct_scratch_bytes(kernels_, conv);
  if (use_.kind == Form::kWinograd) return winograd_scratch_bytes(kernels_, conv, use_.tile);
  return is_8bit(filter_.type) ? int8_depthwise_scratch_bytes(conv) : 0;
}

Split ConvPlan::split() const {
  const Convolution conv = patches_ ? patches_->describe(conv_, 0, nullptr) : conv_;
  if (use_.kind == Form::kDirect) return split_direct(conv, threads_);
  return use_.kind == Form::kWinograd ? split_winograd(conv, use_.tile, threads_) : split_depthwise(conv, threads_);
}

bool ConvPlan::run_algorithm(const Convolution& conv, const Team& team) const {
  if (use_.kind == Form::kWinograd) return run_winograd(kernels_, arithmetic(), conv, use_.tile, team);
  if (use_.kind == Form::kDirect) {
    run_direct(kernels_, conv, team);
  } else if (is_8bit(filter_.type)) {
    run_int8_depthwise(kernels_, conv, team);
  } else {
    run_depthwise(kernels_, arithmetic(), conv, team);
  }
  return true;
}

bool ConvPlan::run_patches(const Convolution& whole, const Team& team) const {
  std::atomic<bool> complete = true;
  const auto run_patch = [&](Index patch, const Team& owners) {
    const Convolution staged = patches_->describe(whole, patch, owners.scratch);
    const Team workers{owners.size, owners.launch, owners.scratch + patches_->buffer_bytes(), owners.scratch_stride};
    patches_->fill(kernels_, whole, patch, staged, workers);
    if (!run_algorithm(staged, workers)) complete = false;
    patches_->write_back(kernels_, whole, patch, staged, workers);
  };
  // Each thread takes whole patches while there are enough to go round, and then they share those that remain.
  const Index separate = round_down(patches_->count(), team.size);
  team.run(separate, [&](Index patch, std::byte* scratch) { run_patch(patch, Team::solo(scratch)); });
  for (Index patch = separate; patch < patches_->count(); ++patch) run_patch(patch, team);
  return complete;
}

void ConvPlan::run(std::byte* output, const std::byte* prepared, const Tensor& bias, const Quantization& q,
                   Launch launch) const {
  std::byte* channels = reserve_scratch(scratch_bytes());
  Convolution conv = conv_;
  const PanelLayout& layout = conv.layout;
  conv.output.data = output;
  conv.panels = prepared + kHeaderBytes;
  conv.transformed = conv.panels + layout.bytes();
  conv.bias = channels;
  Requantization requantization;
  if (is_8bit(filter_.type)) {
    const Index depth = conv.geometry.taps() * filter_.group_inputs;
    conv.padding = uint8_t(q.input.zero_point);
    conv.sums =
        prepare_sums(kernels_, q.input, q.weight, layout, depth, conv.panels, bias, buffer_at<int32_t>(channels, 0));
    requantization = prepare_requantization(kernels_, q, conv.has_residual, clamp_of(conv.activation), layout,
                                            channels + 4 * layout.padded_outputs());
    conv.requantization = &requantization;
  } else if (bias.defined) {
    pad_channels(kernels_, bias.data, bias.type, bias.strides[0], layout, channels, arithmetic().type);
  } else {
    std::memset(channels, 0, channel_bytes_);
  }
  const Team team{threads_, launch, channels + channel_bytes_, thread_bytes_};
  if (patches_ ? run_patches(conv, team) : run_algorithm(conv, team)) return;
  // Half-precision Winograd overflowed or met NaN.
  ConvPlan(kernels_, conv_, filter_, {}, threads_).run(output, prepared, bias, q, launch);
}

std::string algorithm_name(const Filter& filter, Form use) {
  std::string name = use.kind == Form::kDepthwise        ? "depthwise"
                     : filter.height * filter.width == 1 ? "pointwise"
                                                         : "direct";
  if (use.kind == Form::kWinograd) {
    const WinogradTile tile = kWinogradTiles[use.tile];
    name = "winograd F(" + std::to_string(tile.outputs) + "," + std::to_string(tile.taps) + ")";
  }
  return use.half ? name + " in half precision" : name;
}

const char* isa_name(const Kernels& kernels, const Filter& filter, Form use) {
  return is_8bit(filter.type) ? kernels.int8->isa : use.half ? kernels.half->isa : kernels.single->isa;
}

}  // namespace armops
