// Attention's two products for a few queries, on keys and values that are read where they lie.
#pragma once

#include "kernels/contract.h"

namespace armops {

// A query is padded with zeros to a multiple of this depth.
constexpr Index kQueryPadding = 2 * kPanel;

// Keys or values of any float type, each of `depth` adjacent elements. Nothing between or after them is read.
struct CachedRows {
  const std::byte* data;
  DType type;
  Index stride, count, depth;
  Index ahead = 0;  // What lies this many bytes after each part that is read is prefetched. It need not exist.
};

struct InPlaceKernels {
  // Puts that many values of padded queries into the order in which keys of that type are read.
  void (*arrange)(float* queries, Index count, DType keys);
  // scores[i][j] = queries[i] . keys[j]. A row of scores is overwritten up to a multiple of four keys.
  void (*score)(const float* queries, Index rows, const CachedRows& keys, float* scores, Index scores_stride);
  // sums[i] = the sum over j of weights[i][j] * values[j], and with `adds` what it held. Its rows are dense.
  void (*mix)(const float* weights, Index weights_stride, Index rows, const CachedRows& values, float* sums, bool adds);
};

}  // namespace armops
