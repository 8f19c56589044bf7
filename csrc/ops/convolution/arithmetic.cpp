#include "kernels/simd/target.h"
#include "ops/convolution/kernels.h"

namespace armops {
namespace {

using T = Scalar<Real>;
constexpr int kWidth = kLanesOf<Real>;

void scale_columns(const void* source, Index stride, const void* gate, Index rows, Index channels, void* target) {
  const T *from = static_cast<const T*>(source), *factors = static_cast<const T*>(gate);
  T* to = static_cast<T*>(target);
  const auto scale_strip = [&]<int Vectors>(Index first, Index lanes) ARMOPS_LAMBDA {
    Real own[Vectors], values[Vectors];
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) own[v] = load_first<Real>(factors + first + v * kWidth, lanes);
    const T* pixel = from + first;
    T* place = to + first;
    for (Index left = rows; left > 0; --left, advance(pixel, stride), advance(place, channels)) {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) values[v] = load_first<Real>(pixel + v * kWidth, lanes) * own[v];
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) store_first(place + v * kWidth, values[v], lanes);
    }
  };
  Index i = 0;
  for (; i + 8 * kWidth <= channels; i += 8 * kWidth) scale_strip.template operator()<8>(i, kWidth);
  for (; i + kWidth <= channels; i += kWidth) scale_strip.template operator()<1>(i, kWidth);
  if (i < channels) scale_strip.template operator()<1>(i, channels - i);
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
