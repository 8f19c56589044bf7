// Conversion between real values and their 8-bit encodings. Nothing here fuses a multiply with an add, so that every
// instruction set gives the same bits.
#pragma once

#include "kernels/elementwise/contract.h"
#include "kernels/simd/vector.h"

namespace armops {
namespace {

using FloatPanel = F32[kPanelVectors];
using IntPanel = I32[kPanelVectors];

// Kernels work on signed bytes. Flipping the top bit subtracts 128 from an unsigned one.
ARMOPS_INLINE int8_t flip_of(DType type) { return type == DType::kUInt8 ? -128 : 0; }

template <class V>
ARMOPS_INLINE void store_panel(void* address, const V (&values)[kPanelVectors], Index count) {
  ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    if (count > v * kLanes) store_first(static_cast<V*>(address) + v, values[v], count - v * kLanes);
  }
}

ARMOPS_INLINE void decode_bytes(const void* address, Index count, const Encoding& encoding, FloatPanel& values) {
  const int8_t flip = flip_of(encoding.type);
  IntPanel wide;
  widen(load_first<Bytes>(address, count) ^ flip, wide);
  ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    values[v] = to_float(wide[v] - (encoding.zero_point + flip)) * encoding.scale;
  }
}

ARMOPS_INLINE void decode(const void* data, Index first, Index count, const Encoding& encoding, FloatPanel& values) {
  if (encoding.type != DType::kFloat32)
    return decode_bytes(static_cast<const int8_t*>(data) + first, count, encoding, values);
  ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
    const float* place = static_cast<const float*>(data) + first + v * kLanes;
    values[v] = count > v * kLanes ? load_first<F32>(place, count - v * kLanes) : F32{};
  }
}

// Rounds any value to one that saturates as it should. NaN has no encoding, and becomes the zero point.
ARMOPS_INLINE I32 whole_steps(F32 steps) {
#ifndef ARMOPS_NEON  // Its conversion does both.
  steps = at_most(at_least(steps, splat<F32>(-512)), splat<F32>(512));
  steps = F32(I32(steps) & (steps == steps));
#endif
  return round_to_int(steps);
}

ARMOPS_INLINE void encode(void* data, Index first, Index count, const Encoding& encoding, const FloatPanel& values) {
  if (encoding.type == DType::kFloat32) return store_panel(static_cast<float*>(data) + first, values, count);
  const int8_t flip = flip_of(encoding.type);
  const float inverse = 1 / encoding.scale;
  IntPanel wide;
  ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) wide[v] = whole_steps(values[v] * inverse);
  store_first(static_cast<int8_t*>(data) + first, saturate(wide, encoding.zero_point + flip) ^ flip, count);
}

inline void rescale(const RescaleArgs& shared) {
  const RescaleArgs args = shared;
  const F32 low = splat<F32>(args.clamp.low), high = splat<F32>(args.clamp.high);
  const bool clamps = args.clamp.low > -kInfinity || args.clamp.high < kInfinity;
  const auto convert = [&](Index first, Index count) ARMOPS_LAMBDA {
    FloatPanel values, others;
    decode(args.input, first, count, args.input_encoding, values);
    if (args.other) {
      decode(args.other, first, count, args.other_encoding, others);
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) values[v] += others[v];
    }
    if (clamps) {
      ARMOPS_UNROLL for (F32& value : values) value = at_most(at_least(value, low), high);
    }
    encode(args.output, first, count, args.output_encoding, values);
  };
  Index first = 0;
  for (; first + kPanel <= args.count; first += kPanel) convert(first, kPanel);
  if (first < args.count) convert(first, args.count - first);
}

inline float largest_magnitude(const float* values, Index count) {
  F32 largest{};
  for (Index i = 0; i < count; i += kLanes)
    largest = maximum(largest, magnitude(load_first<F32>(values + i, count - i)));
  float result = 0;
  for (int i = 0; i < kLanes; ++i) result = largest[i] > result ? largest[i] : result;
  return result + sum_lanes(largest * 0);
}

}  // namespace
}  // namespace armops
