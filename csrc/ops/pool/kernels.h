#pragma once

#include "kernels/contract.h"

namespace armops {

// The places of a window along one axis that are inside the image, and its factor of a mean's divisor.
struct Span {
  Index first, count;
  float divisor;
};

// to[x * to_stride + channel] = the maximum, or the sum over both divisors, of rows[r][i * stride + channel], over
// every row and over i = first, first + dilation, ... in spans[x].
struct PoolRowArgs {
  DType type;
  const std::byte* const* rows;
  Index row_count, stride, dilation;
  const Span* spans;
  Index outputs, channels;
  std::byte* to;
  Index to_stride;
  float divisor;
};

struct PoolKernels {
  void (*largest)(const PoolRowArgs&);  // Float32 or 8 bits, or in the half-precision family, float16.
  void (*mean)(const PoolRowArgs&);     // Float32.
};

}  // namespace armops
