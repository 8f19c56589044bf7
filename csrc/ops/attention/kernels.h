#pragma once

#include "kernels/contract.h"

namespace armops {

// One query's softmax so far, over the blocks of keys that it has met.
struct RunningSoftmax {
  float peak = -kInfinity, total = 0;
};

// One query and one block of keys.
struct ScoreRow {
  const void* mask;  // Null, or a float or a bool for each key.
  Index visible;     // The keys from this one on have no weight, and their part of the mask is not read.
};

// Turns a block of products into weights, in place. A score is scale * product + mask, or where a bool mask hides the
// key, `fill`. The weights are relative to each row's new peak, and the sums of earlier blocks are rescaled to it.
struct WeighArgs {
  float* products;
  Index stride, rows, keys;  // The stride is whole panels, and the padding is overwritten.
  const ScoreRow* score_rows;
  float scale, fill;
  bool mask_is_bool, true_hides;
  RunningSoftmax* softmaxes;
  float* sums;  // Null for the first block.
  Index sums_stride, sums_columns;
};

struct AttentionKernels {
  void (*weigh)(const WeighArgs&);
  // to[i] = sums[i] * factor.
  void (*write_row)(const float* sums, float factor, Index count, float* to);
};

}  // namespace armops
