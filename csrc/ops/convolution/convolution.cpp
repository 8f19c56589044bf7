#include "ops/convolution/convolution.h"

namespace armops {
namespace {

Axis checked_axis(const char* name, Index input, const Sweep& s, const Convolution& layer) {
  const Index span = s.dilation * (s.kernel - 1) + 1;
  // Settings that have no effect are made plain, which also keeps offsets small.
  Axis axis{input, 0, s.kernel, s.stride, s.kernel == 1 ? 1 : s.dilation, s.before};
  if (layer.transposed) {
    axis.output = checked_product("the output", {input, s.stride}) - s.stride + span - s.before - s.after;
    require(axis.output >= 0, "input has a ", name, " of ", input, ", which gives an output ", name, " of ",
            axis.output, "; that must not be negative");
    return axis;
  }
  const Index padded = input + s.before + s.after;
  require(padded >= span, "input has a padded ", name, " of ", padded, "; it must be at least the dilated kernel's ",
          span);
  axis.output = (padded - span + (layer.ceil_mode ? s.stride - 1 : 0)) / s.stride + 1;
  return axis;
}

}  // namespace

ImageShape::ImageShape(const char* name, const Tensor& tensor, Index rank) : type(tensor.type) {
  constexpr const char* kShapes[] = {"C, L", "C, H, W", "C, D, H, W"};
  require(tensor.rank() == rank + 1 || tensor.rank() == rank + 2, name, " has shape ", tensor.sizes,
          "; it must be [N, ", kShapes[rank - 1], "] or [", kShapes[rank - 1], "]");
  checked_product(name, tensor.sizes);
  if (tensor.rank() == rank + 1) {
    sizes.push_back(1);
    strides.push_back(tensor.sizes[0] * tensor.strides[0]);
  }
  for (Index i = 0; i < tensor.rank(); ++i) {
    sizes.push_back(tensor.sizes[i]);
    strides.push_back(tensor.strides[i]);
  }
}

Image ImageShape::image() const {
  const auto stride = [&](Index axis) { return strides[strides.size() - 1 - axis]; };
  Image image{nullptr, type, strides[0], 0, 0, sizes[1] == 1 ? 1 : strides[1]};
  if (const Index depth = extent(2); depth > 1 && (sizes[0] == 1 || strides[0] == depth * stride(2))) {
    image.n = stride(2);
  } else if (depth > 1) {
    image.z = stride(2);
    image.depth = depth;
  }
  // A dimension of size 1 may have any stride, so it gets the one that keeps pixels evenly apart.
  image.x = extent(0) > 1 ? stride(0) : extent(1) > 1 ? stride(1) : image.n;
  image.y = extent(1) > 1 ? stride(1) : extent(0) * image.x;
  return image;
}

Convolution Convolution::from_lists(Integers weight_shape, Integers stride, Integers padding, Integers dilation,
                                    Integers output_padding, bool transposed) {
  require(weight_shape.size() >= 3 && weight_shape.size() <= 5, "weight_shape is ", weight_shape,
          "; it must be the outputs, the inputs of a group, and a kernel of 1 to 3 dimensions");
  const size_t rank = weight_shape.size() - 2;
  require(stride.size() == rank, "stride is ", stride, "; it must have ", rank, " values");
  require(dilation.size() == rank, "dilation is ", dilation, "; it must have ", rank, " values");
  require(padding.size() == 2 * rank, "padding is ", padding, "; it must have ", 2 * rank, " values");
  require(output_padding.size() == 1 || output_padding.size() == rank, "output_padding is ", output_padding,
          "; it must have 1 or ", rank, " values");
  Convolution layer;
  layer.out_channels = weight_shape[0];
  layer.group_channels = weight_shape[1];
  layer.rank = Index(rank);
  layer.transposed = transposed;
  Sweep* sweeps[] = {&layer.z, &layer.y, &layer.x};
  for (size_t i = 0; i < rank; ++i) {
    const Index extra = output_padding[i % output_padding.size()];
    check_range("output_padding", extra, 0, transposed ? kMaxSetting : 0);
    check_range("padding", padding[2 * i + 1], 0);
    *sweeps[3 - rank + i] = {weight_shape[2 + i], stride[i], dilation[i], padding[2 * i], padding[2 * i + 1] - extra};
  }
  return layer;
}

Convolution Convolution::from_weight(const Tensor& weight, Integers stride, Integers padding, Integers dilation) {
  require(weight.rank() == 4, "weight has shape ", weight.sizes,
          "; it must have 4 dimensions: [outputs, inputs / groups, height, width]");
  require(stride.size() == 1 || stride.size() == 2, "stride is ", stride, "; it must have 1 or 2 values");
  require(dilation.size() == 1 || dilation.size() == 2, "dilation is ", dilation, "; it must have 1 or 2 values");
  require(padding.size() == 1 || padding.size() == 2 || padding.size() == 4, "padding is ", padding,
          "; it must have 1, 2 or 4 values");
  const Dims sides = padding.size() == 4 ? Dims(padding) : Dims{padding.back(), padding.back(), padding[0], padding[0]};
  Convolution layer;
  layer.out_channels = weight.sizes[0];
  layer.group_channels = weight.sizes[1];
  layer.y = {weight.sizes[2], stride[0], dilation[0], sides[2], sides[3]};
  layer.x = {weight.sizes[3], stride.back(), dilation.back(), sides[0], sides[1]};
  return layer;
}

void Convolution::check() const {
  Dims shape{out_channels, group_channels};
  if (rank > 2) shape.push_back(z.kernel);
  if (rank > 1) shape.push_back(y.kernel);
  shape.push_back(x.kernel);
  for (const Index size : shape) {
    require(size >= 1 && size <= kMaxSetting, "weight has shape ", Integers(shape), "; each size must be from 1 to ",
            kMaxSetting);
  }
  checked_product("weight", shape);
  for (const Sweep* sweep : {&z, &y, &x}) {
    check_range("stride", sweep->stride, 1);
    check_range("padding", sweep->before, 0);
    if (!transposed) check_range("padding", sweep->after, 0);
    check_range("dilation", sweep->dilation, 1);
  }
  check_range("groups", groups, 1);
  require(out_channels % groups == 0, "groups is ", groups, "; it must divide the weight's ", out_channels,
          " output channels");
  check_range("algorithm", algorithm, 0, Index(Algorithm::kCount) - 1);
  check_range("layout", layout, 0, Index(Layout::kCount) - 1);
}

Filter Convolution::filter(DType type) const {
  if (transposed) return {groups, group_channels, out_channels / groups, 1, z.kernel * y.kernel * x.kernel, type};
  return {groups, z.kernel * group_channels, out_channels / groups, y.kernel, x.kernel, type};
}

void Convolution::check_weight(const Tensor& weight) const {
  check_served_type("weight", weight.type);
  const Filter f = filter(weight.type);
  check_shape("weight", weight, Dims{out_channels, f.group_inputs, f.height, f.width});
}

Geometry Convolution::geometry(const ImageShape& input, const std::optional<Locality>& band) const {
  const Dims& sizes = input.sizes;
  require(sizes[1] == groups * group_channels, "input has ", sizes[1], " channels; with groups=", groups,
          " and this weight it must have ", groups * group_channels);
  require(sizes[0] == 0 || band || element_count(sizes) > 0, "input has shape ", Integers(sizes),
          "; only its batch may be empty");
  const auto axis = [&](const char* name, Index from_width, const Sweep& sweep) {
    const bool is_banded = band && band->dim == sizes.size() - 1 - from_width;
    return is_banded ? band->rows : checked_axis(name, input.extent(from_width), sweep, *this);
  };
  const Axis depth = axis("depth", 2, z), height = axis("height", 1, y), width = axis("width", 0, x);
  checked_product("the output", rank == 3 ? Dims{sizes[0], out_channels, depth.output, height.output, width.output}
                                          : Dims{sizes[0], out_channels, height.output, width.output});
  return {sizes[0] * depth.output, groups, z.kernel * group_channels, out_channels / groups, height, width, depth};
}

}  // namespace armops
