#include "kernels/heads/contract.h"
#include "kernels/simd/target.h"

namespace armops {
namespace {

// A pass reads this many planes, which are few enough streams for the CPU to prefetch.
constexpr Index kPlanes = 8;

template <int Outputs, int Vectors>
ARMOPS_INLINE void add_planes(const HeadArgs& a, Range planes, Index pixel, Index lanes) {
  F32 sums[Outputs][Vectors] = {};
  const float* from = a.input + planes.begin * a.input_stride + pixel;
  for (Index i = planes.begin; i < planes.end; ++i, from += a.input_stride) {
    F32 values[Vectors];
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) values[v] = load_first<F32>(from + v * kLanes, lanes);
    ARMOPS_UNROLL for (int o = 0; o < Outputs; ++o) {
      const F32 weight = splat<F32>(a.panel[i * kPanel + o]);
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) sums[o][v] = multiply_add(values[v], weight, sums[o][v]);
    }
  }
  ARMOPS_UNROLL for (int o = 0; o < Outputs; ++o) ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
    float* place = a.sums + o * a.sums_stride + pixel + v * kLanes;
    store(place, sums[o][v] + (planes.begin ? load<F32>(place) : splat<F32>(a.bias[o])));
  }
}

template <int Outputs>
void multiply_for(const HeadArgs a) {
  constexpr int kVectors = Outputs * 4 <= kRegisters / 2 ? 4 : 2;
  for (Index first = 0; first < a.inputs; first += kPlanes) {
    const Range planes{first, lesser(a.inputs, first + kPlanes)};
    Index pixel = 0;
    for (; pixel + kVectors * kLanes <= a.pixels; pixel += kVectors * kLanes)
      add_planes<Outputs, kVectors>(a, planes, pixel, kLanes);
    for (; pixel < a.pixels; pixel += kLanes) add_planes<Outputs, 1>(a, planes, pixel, a.pixels - pixel);
  }
}

void multiply(const HeadArgs& args) {
  with_constant<kMaxHeadOutputs>(args.outputs, [&](auto outputs) { multiply_for<outputs>(args); });
}

}  // namespace

ARMOPS_EXPORT(HeadKernel, (HeadKernel{multiply}))

}  // namespace armops
