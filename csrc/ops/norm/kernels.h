#pragma once

#include "kernels/contract.h"

namespace armops {

// With x = input + addend, each row of the output is (x - mean) / sqrt(variance + eps) * weight + bias.
struct LayerNormArgs {
  const float *input, *addend;  // The addend may be null, and so may the weight and the bias.
  float* output;
  Index input_stride, addend_stride, output_stride;
  Index rows, columns;
  const float *weight, *bias;
  float eps;
  bool centres;  // Otherwise the mean is taken to be zero.
};

// For each channel: a centre near its mean, the sum of (x - centre), and the sum of their squares. Sums about zero
// would lose all of the variance of an image whose mean is large.
struct Moments {
  float *centres, *sums, *squares;
};

// output = clamp((input - centre) * scale + shift + residual), with a centre, a scale and a shift for each channel.
struct ScaleArgs {
  const float *input, *residual;  // The residual may be null.
  float* output;
  Index input_stride, residual_stride, output_stride;
  Index rows, columns;
  const float *centres, *scales, *shifts;
  Clamp clamp;
};

struct NormKernels {
  void (*layer_norm)(const LayerNormArgs&);
  // A channel is a column here, and the arrays of channels are padded to whole panels. The moments already hold
  // `earlier` rows.
  void (*add_column_moments)(const float* input, Index stride, Index rows, Index columns, Index earlier,
                             const Moments&);
  void (*scale_columns)(const ScaleArgs&);
  // A channel is a row here.
  void (*row_moments)(const float* input, Index stride, Index rows, Index columns, const Moments&);
  void (*scale_rows)(const ScaleArgs&);
};

}  // namespace armops
