// The kernels that only 16-bit products need.
#pragma once

#include "kernels/elementwise/contract.h"
#include "kernels/gemm/contract.h"

namespace armops {

// BFMMLA takes this many steps of the depth at once. Its panels lie in fours, as [depth / 4][kPanel][4].
constexpr Index kFour = 4;

// Every CPU has these, so weights that were prepared on one serve any other. Depths are whole fours.
struct FoursKernels {
  // From a plain bfloat16 panel, in place.
  void (*group)(void* panel, Index depth);
  // To a plain float32 panel.
  void (*widen)(const void* panel, Index depth, float* plain);
};

// The float32 kernel on plain 16-bit panels, whose strides count 16-bit elements.
struct WideningKernels {
  void (*from_float16)(const GemmArgs&);
  void (*from_bfloat16)(const GemmArgs&);
};

struct HalfFinish {
  // On float16 values. Returns false, with nothing done, for what needs float32's range or accuracy.
  bool (*finish)(const FinishArgs&);
};

struct BFloat16Kernels {
  // It counts in words of two values, and has one segment. Each even row's pointer is to the pair that it starts.
  GemmKernel gemm;
  // From float32 or bfloat16 rows to [pair][four][2][4], with their segments joined and padded to whole fours. An odd
  // last row pairs with itself. `pairs` has room for one more.
  void (*pair_rows)(const GemmArgs& rows, DType type, void* pairs);
  // From float32, with adjacent columns.
  void (*round)(const Matrix& from, const Matrix& to, Index rows, Index columns);
};

}  // namespace armops
