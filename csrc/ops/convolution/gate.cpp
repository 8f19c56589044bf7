#include "ops/convolution/gate.h"

#include <utility>

#include "ops/convolution/kernels.h"

namespace armops {

Gate::Gate(const Context& context, const Tensor& gate, const ConvArgs& conv, const Filter& filter)
    : kernels_(context.kernels),
      type_(conv.use.transformed_type()),
      slot_(gate.slot),
      gate_{nullptr, gate.type, gate.strides[0], gate.strides[1]},
      input_(conv.input),
      layer_(conv),
      images_(gate.sizes[0]),
      channels_(gate.sizes[1]),
      factor_bytes_(round_up(images_ * channels_ * size_of(type_), kCacheLine)) {
  Geometry& g = layer_.geometry;
  scales_weights_ = panel_layout(filter, conv.use).type == type_ &&
                    (g.y.input * g.x.input > g.group_outputs || input_.c != 1 || g.y.input == 0);
  if (scales_weights_) {
    g.batch = 1;
  } else {
    layer_.input = Image::dense(nullptr, type_, g.y.input, g.x.input, channels_);
  }
}

Index Gate::shared_bytes() const {
  const Index values =
      scales_weights_ ? round_up(layer_.geometry.group_outputs, kPanel) * channels_ : images_ * layer_.input.n;
  return factor_bytes_ + values * size_of(type_);
}

Matrix Gate::factors(const Operands& operands) const {
  Matrix gate = gate_;
  gate.data = operands[slot_];
  const Matrix dense{operands.shared, type_, channels_, 1};
  kernels_.movement->copy(gate, dense, images_, channels_);
  return dense;
}

void Gate::run(const ConvPlan& plan, const ConvAddresses& addresses, const Operands& operands, const Team& team) const {
  const GateKernels& kernels =
      layer_.use.half ? *half_kernels_for<GateKernels>(kernels_) : kernels_for<GateKernels>(kernels_.vectors);
  const Geometry& g = layer_.geometry;
  const Matrix all_factors = factors(operands), scaled{operands.shared + factor_bytes_, type_, channels_, 1};
  Image input = input_;
  input.data = addresses.input;
  ConvAddresses gated = addresses;
  if (!scales_weights_) {
    team.run(images_ * g.y.input, [&](Index row, std::byte*) {
      const Index image = row / g.y.input;
      const Matrix to = offset(scaled, row * g.x.input, 0);
      Matrix from{input.at(image, row % g.y.input, 0), input.type, input.x, input.c};
      if (from.type != type_ || from.column_stride != 1)
        kernels_.movement->copy(std::exchange(from, to), to, g.x.input, channels_);
      kernels.scale_columns(from.data, from.row_stride, offset(all_factors, image, 0).data, g.x.input, channels_,
                            to.data);
    });
    gated.input = scaled.data;
    return plan.run(gated, team);
  }
  gated.panels = scaled.data;
  for (Index image = 0; image < images_; ++image) {
    team.run(ceil_div(g.group_outputs, kPanel), [&](Index panel, std::byte*) {
      const Index first = panel * channels_ * kPanel * size_of(type_);
      kernels.scale_panel(addresses.panels + first, offset(all_factors, image, 0).data, channels_, scaled.data + first);
    });
    gated.input = input.at(image, 0, 0);
    gated.output = addresses.output + image * layer_.output.n * size_of(layer_.output.type);
    if (addresses.residual)
      gated.residual = addresses.residual + image * layer_.residual.n * size_of(layer_.residual.type);
    plan.run(gated, team);
  }
}

}  // namespace armops
