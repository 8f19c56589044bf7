// Attention's arguments, and their checks.
#pragma once

#include "ops/op.h"

namespace armops {

struct AttentionRequest {
  Tensor query, key, value, mask;
  double scale, fill;
  bool causal, true_hides, zeroes_masked_rows, scales_by_depth;
  Index precision;

  static AttentionRequest read(Arguments& a) {
    return {a.tensor(), a.tensor(), a.tensor(), a.optional_tensor(), a.real(), a.real(), a.flag(),
            a.flag(),   a.flag(),   a.flag(),   a.integer()};
  }
  // [..., heads, queries, the depth of the values].
  Dims checked_output_sizes(const Context& context) const;
};

}  // namespace armops
