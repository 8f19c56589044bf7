#pragma once

#include "kernels/contract.h"

namespace armops {

// The weight of a query's highest score is 2 to this power, unless the weights are float16.
constexpr int kWeightBits = 20;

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
  uint16_t* halves;  // Null, or where the weights go instead, as float16 with the same stride. None is over 1/16.
};

struct AttentionKernels {
  // Copies rows of adjacent values into panels, as [panel][rows][kPanel], and pads the last with zeros.
  void (*pack_values)(const float* values, Index stride, Index rows, Index columns, float* panels);
  void (*weigh)(const WeighArgs&);
  // Divides each dense row of sums by its softmax's total. With `zeroes`, a total of zero gives zeros and not NaN.
  // Returns whether all the sums were finite.
  bool (*write_rows)(const float* sums, const RunningSoftmax*, Index rows, Index columns, bool zeroes,
                     float* const* outputs);
};

}  // namespace armops
