// What the kernels that move or map values are given.
#pragma once

#include "kernels/contract.h"

namespace armops {

// data = activation(alpha * data + beta * addend), or with `adds_last`, activation(alpha * data) + addend.
struct FinishArgs {
  void* data;
  Index stride, rows, columns;
  Activation activation;
  const void* addend = nullptr;
  Index addend_stride = 0;
  float alpha = 1, beta = 1;
  bool adds_last = false;
  const float* slopes = nullptr;  // For each column. They replace a leaky ReLU's one slope.
};

// The pixels under one position of a pooling window. Channels are adjacent.
struct Window {
  const void* input;
  DType type;
  Index rows, columns, row_stride, column_stride, channels;
};

// real = scale * (value - zero_point). Float32 values stand for themselves.
struct Encoding {
  DType type;
  float scale;
  int32_t zero_point;
};

struct RescaleArgs {
  const void* input;
  const void* other;  // May be null.
  void* output;
  Encoding input_encoding, other_encoding, output_encoding;
  Clamp clamp;
  Index count;
};

// Kernels that move or map values.
struct Movement {
  // Between float32 and any float type, or within one type.
  void (*copy)(const Matrix& from, const Matrix& to, Index rows, Index columns);
  void (*repeat)(const void* from, void* to, Index element_size, Index count, Index times);
  void (*finish)(const FinishArgs&);
  // out[i * out_stride] = vector . matrix[i * stride ...], for each i below count.
  void (*dots)(const float* vector, const float* matrix, Index stride, Index count, Index depth, float* out,
               Index out_stride);
  // output = encode(scale * (sum - offset)), from 8-bit values.
  void (*sum_pool)(const Window&, int32_t offset, float scale, void* output, const Encoding&);
  void (*rescale)(const RescaleArgs&);
  // NaN if any value is not finite.
  float (*largest_magnitude)(const float* values, Index count);
};

}  // namespace armops
