// A factor for each image and channel of a pointwise layer's input, as a squeeze-excite block gives. It goes into
// whichever is smaller, the weights or the input, so the gated image is never written out when it is large.
#pragma once

#include "ops/convolution/plan.h"

namespace armops {

class Gate {
 public:
  Gate(const Context& context, const Tensor& gate, const ConvArgs& conv, const Filter& filter);

  Slot slot() const { return slot_; }

  // What to plan. It runs once for each pass.
  const ConvArgs& layer() const { return layer_; }
  Index passes() const { return scales_weights_ ? images_ : 1; }
  Index shared_bytes() const;

  void run(const ConvPlan& plan, const ConvAddresses& addresses, const Operands& operands, const Team& team) const;

 private:
  // Copies them to the start of the shared scratch, as dense rows.
  Matrix factors(const Operands& operands) const;

  const Kernels& kernels_;
  DType type_;  // Of the factors, and of what they scale.
  Slot slot_;
  Matrix gate_;
  Image input_;
  ConvArgs layer_;
  Index images_, channels_, factor_bytes_;
  bool scales_weights_;
};

}  // namespace armops
