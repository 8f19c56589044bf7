#include "ops/joined/kernels.h"

#include "kernels/simd/target.h"

namespace armops {
namespace {

void multiply(const float* first, const float* second, Index stride, const Matrix& output, Index rows, Index columns) {
  for (Index row = 0; row < rows; ++row, first += stride, second += stride) {
    float* const products = reinterpret_cast<float*>(offset(output, row, 0).data);
    for (Index i = 0; i < columns; i += kLanes)
      store_first(products + i, load<F32>(first + i) * load<F32>(second + i), columns - i);
  }
}

}  // namespace

ARMOPS_EXPORT(JoinedKernels, JoinedKernels{multiply})

}  // namespace armops
