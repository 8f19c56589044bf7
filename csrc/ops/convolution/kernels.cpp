#include "ops/convolution/kernels.h"

#include "kernels/simd/target.h"

namespace armops {
namespace {

void scale_columns(const float* from, Index stride, const float* factors, Index rows, Index channels, float* to) {
  for (; rows > 0; --rows, from += stride, to += channels) {
    Index i = 0;
    _Pragma("GCC unroll 4") for (; i + kLanes <= channels; i += kLanes)
        store(to + i, load<F32>(from + i) * load<F32>(factors + i));
    if (const Index rest = channels - i)
      store_first(to + i, load_first<F32>(from + i, rest) * load_first<F32>(factors + i, rest), rest);
  }
}

void scale_panel(const float* from, const float* factors, Index rows, float* to) {
  for (Index row = 0; row < rows; ++row, from += kPanel, to += kPanel) {
    const float factor = factors[row];
    ARMOPS_UNROLL for (int i = 0; i < kPanel; i += kLanes) store(to + i, load<F32>(from + i) * factor);
  }
}

}  // namespace

ARMOPS_EXPORT(GateKernels, (GateKernels{scale_columns, scale_panel}))

}  // namespace armops
