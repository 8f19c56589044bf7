#include "operators/layer.h"

namespace armops {
namespace {

void check_weight_rank(const Tensor& weight) {
  require(weight.rank() == 4, "weight has shape ", weight.sizes,
          "; it must have 4 dimensions: [outputs, inputs / groups, height, width]");
}

Axis checked_axis(const char* name, Index input, Index kernel, Index stride, Index dilation, Index before, Index after,
                  bool ceil_mode) {
  const Index padded = input + before + after, span = dilation * (kernel - 1) + 1;
  require(padded >= span, "input has a padded ", name, " of ", padded, "; it must be at least the dilated kernel's ",
          span);
  const Index output = (padded - span + (ceil_mode ? stride - 1 : 0)) / stride + 1;
  // Settings that have no effect are made plain, which also keeps offsets small.
  return {input, output, kernel, stride, kernel == 1 ? 1 : dilation, before};
}

}  // namespace

ImageShape::ImageShape(const char* name, const Tensor& tensor) {
  require(tensor.rank() == 3 || tensor.rank() == 4, name, " has shape ", tensor.sizes,
          "; it must be [N, C, H, W] or [C, H, W]");
  checked_product(name, tensor.sizes);
  if (tensor.rank() == 3) {
    sizes.push_back(1);
    strides.push_back(tensor.sizes[0] * tensor.strides[0]);
  }
  for (Index i = 0; i < tensor.rank(); ++i) {
    sizes.push_back(tensor.sizes[i]);
    strides.push_back(tensor.strides[i]);
  }
}

Layer Layer::from_integers(Integers v) {
  require(v.size() == kIntegers, "layer has ", v.size(), " entries; it must have ", kIntegers);
  const Layer layer{v[0], v[1],  v[2],  v[3],  v[4],  v[5],  v[6],  v[7], v[8],
                    v[9], v[10], v[11], v[12], v[13], v[14], v[15], v[16]};
  layer.check();
  return layer;
}

Layer Layer::from_weight(const Tensor& weight, Integers stride, Integers padding, Integers dilation) {
  check_weight_rank(weight);
  require(stride.size() == 1 || stride.size() == 2, "stride is ", stride, "; it must have 1 or 2 values");
  require(dilation.size() == 1 || dilation.size() == 2, "dilation is ", dilation, "; it must have 1 or 2 values");
  require(padding.size() == 1 || padding.size() == 2 || padding.size() == 4, "padding is ", padding,
          "; it must have 1, 2 or 4 values");
  const Dims sides = padding.size() == 4 ? Dims(padding) : Dims{padding.back(), padding.back(), padding[0], padding[0]};
  const Integers w = weight.sizes;
  return {w[0],
          w[1],
          w[2],
          w[3],
          stride[0],
          stride.back(),
          sides[0],
          sides[1],
          sides[2],
          sides[3],
          dilation[0],
          dilation.back(),
          1,
          0,
          0,
          0,
          0};
}

void Layer::check() const {
  const Index shape[] = {out_channels, group_channels, kernel_h, kernel_w};
  for (const Index size : shape) {
    require(size >= 1 && size <= kMaxSetting, "weight has shape ", Integers(shape), "; each size must be from 1 to ",
            kMaxSetting);
  }
  checked_product("weight", shape);
  for (const Index stride : {stride_h, stride_w}) check_range("stride", stride, 1);
  for (const Index padding : {left, right, top, bottom}) check_range("padding", padding, 0);
  for (const Index dilation : {dilation_h, dilation_w}) check_range("dilation", dilation, 1);
  check_range("groups", groups, 1);
  require(out_channels % groups == 0, "groups is ", groups, "; it must divide the weight's ", out_channels,
          " output channels");
  check_range("algorithm", algorithm, 0, Index(Algorithm::kCount) - 1);
  check_range("fast_math", fast_math, 0, 1);
  check_range("activation", activation, 0, Index(ActivationKind::kCount) - 1);
  check_range("layout", layout, 0, Index(Layout::kCount) - 1);
  check_range("tile", tile, 0);
}

void Layer::check_weight(const Tensor& weight) const {
  check_served_type("weight", weight.type);
  check_shape("weight", weight, Dims{out_channels, group_channels, kernel_h, kernel_w});
}

Geometry Layer::geometry(const ImageShape& input) const {
  const Dims& sizes = input.sizes;
  require(sizes[1] == groups * group_channels, "input has ", sizes[1], " channels; with groups=", groups,
          " and this weight it must have ", groups * group_channels);
  require(sizes[0] == 0 || (sizes[2] > 0 && sizes[3] > 0), "input has shape ", Integers(sizes),
          "; only its batch may be empty");
  const Axis y = checked_axis("height", sizes[2], kernel_h, stride_h, dilation_h, top, bottom, ceil_mode);
  const Axis x = checked_axis("width", sizes[3], kernel_w, stride_w, dilation_w, left, right, ceil_mode);
  checked_product("the output", {sizes[0], out_channels, y.output, x.output});
  return {sizes[0], groups, group_channels, out_channels / groups, y, x};
}

}  // namespace armops
