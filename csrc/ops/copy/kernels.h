// The copies in which one side of each matrix is too short for a vector.
#pragma once

#include "kernels/contract.h"

namespace armops {

constexpr Index kMaxStreams = 4;

// Elements have 2 or 4 bytes. Each kernel repeats for `layers`, which lie the layer strides apart.
struct StreamArgs {
  const std::byte* from[kMaxStreams];
  Index from_layer_strides[kMaxStreams];
  std::byte* to;
  Index to_layer_stride;
  Index layers, streams, count;  // There are from 2 to kMaxStreams streams.
  Index stride;
  Index element_size;
  Index pair_stride = 2 * stride;
};

// to[row * to_stride + column] = from[row * row_stride + column * column_stride], for elements of 1 to 8 bytes.
struct RowsArgs {
  const std::byte* from;
  Index row_stride, column_stride;
  std::byte* to;
  Index to_stride, rows, columns, element_size;
};

struct StreamKernels {
  // to[i * streams + j] = from[j][i], for i below count.
  void (*interleave)(const StreamArgs&);
  // to[j / 2 * pair_stride + j % 2 * stride + i] = from[0][i * streams + j].
  void (*deinterleave)(const StreamArgs&);
  // to[i * streams + j] = from[0][i * stride + j].
  void (*gather)(const StreamArgs&);
  void (*rows)(const RowsArgs&);  // They may have any length.
};

}  // namespace armops
