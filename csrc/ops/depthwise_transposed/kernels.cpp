#include "ops/depthwise_transposed/kernels.h"

#include "kernels/simd/target.h"

namespace armops {
namespace {

template <int Pixels>
ARMOPS_INLINE void tile(const PhaseArgs& a, Index pixel, Index channel, Index lanes) {
  F32 sums[Pixels];
  ARMOPS_UNROLL for (F32& sum : sums) sum = a.bias ? load_first<F32>(a.bias + channel, lanes) : F32{};
  for (const PhaseTap* tap = a.taps; tap < a.taps + a.tap_count; ++tap) {
    const F32 weights = load_first<F32>(tap->weights + channel, lanes);
    const float* from = tap->input + pixel * a.input_stride + channel;
    ARMOPS_UNROLL for (F32& sum : sums) sum =
        multiply_add(load_and_advance<F32>(from, a.input_stride, lanes), weights, sum);
  }
  float* to = a.to + pixel * a.to_stride + channel;
  ARMOPS_UNROLL for (const F32 sum : sums) store_and_advance(to, a.to_stride, sum, lanes);
}

// The last vector overlaps the one before, which costs less than a partial one.
template <int Pixels>
ARMOPS_INLINE void all_channels(const PhaseArgs& a, Index pixel) {
  if (a.channels < kLanes) return tile<Pixels>(a, pixel, 0, a.channels);
  for (Index channel = 0; channel < a.channels; channel += kLanes)
    tile<Pixels>(a, pixel, lesser(channel, a.channels - kLanes), kLanes);
}

void convolve(const PhaseArgs& shared) {
  const PhaseArgs a = shared;
  constexpr int kPixels = 6;
  Index pixel = 0;
  for (; pixel + kPixels <= a.pixels; pixel += kPixels) all_channels<kPixels>(a, pixel);
  for (; pixel < a.pixels; ++pixel) all_channels<1>(a, pixel);
}

}  // namespace

ARMOPS_EXPORT(PhaseKernel, (PhaseKernel{convolve}))

}  // namespace armops
