#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/depthwise/3x3.h"
#include "kernels/depthwise/any_size.h"

namespace armops {

ARMOPS_EXPORT(DepthwiseKernels,
              (DepthwiseKernels{Depthwise<Real>::run, depthwise_3x3<Real>, kMasksChannels<Real> ? 1 : kLanesOf<Real>,
                                kDepthwise3x3Rows, kDepthwise3x3Columns}))

}  // namespace armops
