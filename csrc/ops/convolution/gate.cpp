#include "ops/convolution/gate.h"

#include "core/scratch.h"
#include "ops/convolution/kernels.h"

namespace armops {

Gate::Gate(const Context& context, const Tensor& gate, const Convolution& conv)
    : kernels_(context.kernels),
      slot_(gate.slot),
      gate_{nullptr, gate.type, gate.strides[0], gate.strides[1]},
      input_(conv.input),
      layer_(conv),
      images_(gate.sizes[0]),
      channels_(gate.sizes[1]),
      factor_bytes_(round_up(images_ * channels_ * sizeof(float), kCacheLine)) {
  Geometry& g = layer_.geometry;
  scales_weights_ = g.y.input * g.x.input > g.group_outputs || input_.c != 1 || g.y.input == 0;
  if (scales_weights_) {
    g.batch = 1;
  } else {
    layer_.input = Image::dense(nullptr, gate.type, g.y.input, g.x.input, channels_);
  }
}

Index Gate::shared_bytes() const {
  const Index values =
      scales_weights_ ? round_up(layer_.geometry.group_outputs, kPanel) * channels_ : images_ * layer_.input.n;
  return factor_bytes_ + values * Index{sizeof(float)};
}

const float* Gate::factors(const Operands& operands) const {
  Matrix gate = gate_;
  gate.data = operands[slot_];
  kernels_.movement->copy(gate, {operands.shared, gate.type, channels_, 1}, images_, channels_);
  return buffer_at<float>(operands.shared, 0);
}

void Gate::run(const ConvPlan& plan, const ConvAddresses& addresses, const Operands& operands, const Team& team) const {
  const GateKernels& kernels = table_for<GateKernels>(kernels_.vectors);
  const Geometry& g = layer_.geometry;
  const float* all_factors = factors(operands);
  float* scaled = buffer_at<float>(operands.shared, factor_bytes_);
  Image input = input_;
  input.data = addresses.input;
  ConvAddresses gated = addresses;
  if (!scales_weights_) {
    team.run(images_ * g.y.input, [&](Index row, std::byte*) {
      const Index image = row / g.y.input;
      kernels.scale_columns(buffer_at<float>(input.at(image, row % g.y.input, 0), 0), input.x,
                            all_factors + image * channels_, g.x.input, channels_,
                            scaled + row * g.x.input * channels_);
    });
    gated.input = reinterpret_cast<std::byte*>(scaled);
    return plan.run(gated, team);
  }
  gated.panels = reinterpret_cast<std::byte*>(scaled);
  for (Index image = 0; image < images_; ++image) {
    team.run(ceil_div(g.group_outputs, kPanel), [&](Index panel, std::byte*) {
      const Index first = panel * channels_ * kPanel;
      kernels.scale_panel(reinterpret_cast<const float*>(addresses.panels) + first, all_factors + image * channels_,
                          channels_, scaled + first);
    });
    gated.input = input.at(image, 0, 0);
    gated.output = addresses.output + image * layer_.output.n * Index{sizeof(float)};
    if (addresses.residual) gated.residual = addresses.residual + image * layer_.residual.n * Index{sizeof(float)};
    plan.run(gated, team);
  }
}

}  // namespace armops
