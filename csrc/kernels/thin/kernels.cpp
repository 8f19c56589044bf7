#include "kernels/simd/target.h"
#include "kernels/thin/contract.h"

namespace armops {
namespace {

template <int Outputs, int Vectors>
ARMOPS_INLINE void add_steps(const ThinArgs& a, Range steps, Index pixel, Index lanes) {
  F32 sums[Outputs][Vectors] = {};
  for (Index k = steps.begin; k < steps.end; ++k) {
    const float* from = a.input + a.offsets[k] + pixel;
    F32 values[Vectors];
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      values[v] = load_first<F32>(from + v * kLanes, lanes);
      if constexpr (Outputs > 1) settle(values[v]);  // Or each multiply would load it again.
    }
    ARMOPS_UNROLL for (int o = 0; o < Outputs; ++o) {
      const F32 weight = splat<F32>(a.panel[k * kPanel + o]);
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) sums[o][v] = multiply_add(values[v], weight, sums[o][v]);
    }
  }
  ARMOPS_UNROLL for (int o = 0; o < Outputs; ++o) ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
    float* place = a.sums + o * a.sums_stride + pixel + v * kLanes;
    store_first(place, sums[o][v] + (steps.begin ? load_first<F32>(place, lanes) : splat<F32>(a.bias[o])), lanes);
  }
}

template <int Outputs>
void multiply_for(const ThinArgs a) {
  // The sums, one step's values and a weight all have registers.
  constexpr int kVectors = Outputs == 1 ? 8 : lesser(4, (kRegisters - 1) / (Outputs + 1));
  for (Index first = 0; first < a.depth; first += a.pass_depth) {
    const Range steps{first, lesser(a.depth, first + a.pass_depth)};
    Index pixel = 0;
    for (; pixel + kVectors * kLanes <= a.pixels; pixel += kVectors * kLanes)
      add_steps<Outputs, kVectors>(a, steps, pixel, kLanes);
    for (; pixel < a.pixels; pixel += kLanes) add_steps<Outputs, 1>(a, steps, pixel, a.pixels - pixel);
  }
}

void multiply(const ThinArgs& args) {
  with_constant<kMaxThinOutputs>(args.outputs, [&](auto outputs) { multiply_for<outputs>(args); });
}

}  // namespace

ARMOPS_EXPORT(ThinKernel, (ThinKernel{multiply}))

}  // namespace armops
