#pragma once

#include "kernels/contract.h"

namespace armops {

// An output lies `weight` of the way from the first input to the second. A nearest one has only the first.
struct Tap {
  int32_t first, second;
  float weight;
};

// to[x * to_stride + channel] = from[i * from_stride + channel], at i = taps[x].
struct ResizeRowArgs {
  const std::byte* from;
  Index from_stride;
  const Tap* taps;
  Index outputs, channels;
  std::byte* to;
  Index to_stride;
  // For `bilinear`, which also reads this row, and lies `weight` of the way to it.
  const std::byte* below = nullptr;
  float weight = 0;
};

struct ResizeKernels {
  void (*nearest)(const ResizeRowArgs&, Index element_size);
  void (*linear)(const ResizeRowArgs&);  // Float32.
  void (*bilinear)(const ResizeRowArgs&);
  // to[row * to_stride + i] = a blend of 2 or 4 lines at [row * columns + i]. The first two weights blend each pair of
  // lines, and the others blend the pairs. Their products would not add up to exactly 1.
  void (*blend)(const float* const* lines, const float* weights, Index count, Index rows, Index columns, float* to,
                Index to_stride);
};

}  // namespace armops
