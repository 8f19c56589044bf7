// A convolution's settings, and their checks against its tensors.
#pragma once

#include "ops/checks.h"
#include "ops/convolution/choose.h"

namespace armops {

// The output's memory format. The numbers are in saved programs.
enum class Layout { kLikeInput, kChannelsLast, kContiguous, kCount };

// A tensor of one, two or three spatial dimensions, with or without a batch.
struct ImageShape {
  Dims sizes, strides;  // With a batch.
  DType type;

  ImageShape(const char* name, const Tensor& tensor, Index rank);
  // Counted from the width, which is 0. A dimension that is missing has the size 1.
  Index extent(Index axis) const { return axis < sizes.size() - 2 ? sizes[sizes.size() - 1 - axis] : 1; }
  Image image() const;
};

// How the kernel moves along one dimension. A transposed layer's padding is cut from its output, and may be negative.
struct Sweep {
  Index kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;
};

// A convolution of any rank. torch_armops/_ops/convolution.py has the same description.
struct Convolution {
  Index out_channels = 0, group_channels = 0, groups = 1, rank = 2;
  Sweep z, y, x;
  bool transposed = false, ceil_mode = false, fast_math = false;
  Index algorithm = 0, layout = 0;

  // From arm::_convolution's arguments. `padding` is before and after each dimension.
  static Convolution from_lists(Integers weight_shape, Integers stride, Integers padding, Integers dilation,
                                Integers output_padding, bool transposed);
  // From a public operator's. Lists have one value, one for each axis, or for padding one for each side.
  static Convolution from_weight(const Tensor& weight, Integers stride, Integers padding, Integers dilation);

  void check() const;
  // Weights of any rank are prepared as those of an ordinary 2-D layer. torch_armops/_ops/convolution.py arranges them.
  Filter filter(DType type) const;
  void check_weight(const Tensor& weight) const;

  // Of a transposed layer, only the sizes mean anything.
  Geometry geometry(const ImageShape& input, const std::optional<Locality>& band) const;
};

}  // namespace armops
