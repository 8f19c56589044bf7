#include "kernels/simd/target.h"
#include "ops/convolution/kernels.h"

namespace armops {
namespace {

using T = Scalar<Real>;
constexpr int kWidth = kLanesOf<Real>;

void scale_columns(const void* source, Index stride, const void* gate, Index rows, Index channels, void* target) {
  const T *from = static_cast<const T*>(source), *factors = static_cast<const T*>(gate);
  for (T* to = static_cast<T*>(target); rows > 0; --rows, from += stride, to += channels) {
    Index i = 0;
    _Pragma("GCC unroll 4") for (; i + kWidth <= channels; i += kWidth)
        store(to + i, load<Real>(from + i) * load<Real>(factors + i));
    if (const Index rest = channels - i)
      store_first(to + i, load_first<Real>(from + i, rest) * load_first<Real>(factors + i, rest), rest);
  }
}

void scale_panel(const void* source, const void* gate, Index rows, void* target) {
  const T *from = static_cast<const T*>(source), *factors = static_cast<const T*>(gate);
  T* to = static_cast<T*>(target);
  _Pragma("GCC unroll 2") for (Index row = 0; row < rows; ++row, from += kPanel, to += kPanel) {
    const Real factor = splat<Real>(factors[row]);
    ARMOPS_UNROLL for (int i = 0; i < kPanel; i += kWidth) store(to + i, load<Real>(from + i) * factor);
  }
}

}  // namespace

ARMOPS_EXPORT(GateKernels, (GateKernels{scale_columns, scale_panel}))

}  // namespace armops
