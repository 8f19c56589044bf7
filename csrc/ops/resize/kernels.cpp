#include "ops/resize/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/simd/runs.h"

namespace armops {
namespace {

// How many of a row's first pixels may be stored as one whole vector. It only runs into those that are written later.
template <class V>
ARMOPS_INLINE Index pixels_with_room(const ResizeRowArgs& a) {
  return a.channels < kLanesOf<V> && a.to_stride == a.channels ? a.outputs - kLanesOf<V> / a.channels : 0;
}

template <class V>
void nearest_of(const ResizeRowArgs& shared) {
  const ResizeRowArgs a = shared;  // Passing it by value would wait for all of the last row's stores.
  using T = Scalar<V>;
  const T* from = reinterpret_cast<const T*>(a.from);
  T* to = reinterpret_cast<T*>(a.to);
  if (a.channels == 1) {
    const auto with_strides = [&](Index from_stride, Index to_stride) ARMOPS_LAMBDA {
      _Pragma("GCC unroll 4") for (Index x = 0; x < a.outputs; ++x) to[x * to_stride] =
          from[a.taps[x].first * from_stride];
    };
    return a.from_stride == 1 && a.to_stride == 1 ? with_strides(1, 1) : with_strides(a.from_stride, a.to_stride);
  }
  Index x = 0;
  for (const Index end = pixels_with_room<V>(a); x < end; ++x, to += a.to_stride)
    store(to, load_first<V>(from + a.taps[x].first * a.from_stride, a.channels));
  for (; x < a.outputs; ++x, to += a.to_stride) {
    const T* pixel = from + a.taps[x].first * a.from_stride;
    fill_run<V>(to, a.channels, [=](Index i, Index lanes) ARMOPS_LAMBDA { return load_first<V>(pixel + i, lanes); });
  }
}

void nearest(const ResizeRowArgs& args, Index element_size) {
  element_size == 4 ? nearest_of<U32>(args) : element_size == 2 ? nearest_of<U16>(args) : nearest_of<Bytes>(args);
}

// Both inputs are weighted, as in torch, so that an infinity spreads just as it does there.
template <bool HasTwoRows>
void linear(const ResizeRowArgs& shared) {
  const ResizeRowArgs a = shared;
  const float* from = reinterpret_cast<const float*>(a.from);
  const float* below = reinterpret_cast<const float*>(a.below);
  float* to = reinterpret_cast<float*>(a.to);
  if (a.channels == 1) {
    const auto with_strides = [&](Index from_stride, Index to_stride) ARMOPS_LAMBDA {
      _Pragma("GCC unroll 4") for (Index x = 0; x < a.outputs; ++x) {
        const Tap tap = a.taps[x];
        const auto along = [&](const float* row) ARMOPS_LAMBDA {
          return row[tap.first * from_stride] * (1 - tap.weight) + row[tap.second * from_stride] * tap.weight;
        };
        to[x * to_stride] = HasTwoRows ? along(from) * (1 - a.weight) + along(below) * a.weight : along(from);
      }
    };
    return a.from_stride == 1 && a.to_stride == 1 ? with_strides(1, 1) : with_strides(a.from_stride, a.to_stride);
  }
  const Index roomy = pixels_with_room<F32>(a);
  for (const Tap* tap = a.taps; tap < a.taps + a.outputs; ++tap, to += a.to_stride) {
    const Index left = tap->first * a.from_stride, right = tap->second * a.from_stride;
    const F32 weight = splat<F32>(tap->weight), rest = 1 - weight;
    const auto value = [=](Index i, Index lanes) ARMOPS_LAMBDA {
      const auto along = [&](const float* row) ARMOPS_LAMBDA {
        return multiply_add(load_first<F32>(row + right + i, lanes), weight,
                            load_first<F32>(row + left + i, lanes) * rest);
      };
      return HasTwoRows ? multiply_add(along(below), splat<F32>(a.weight), along(from) * (1 - a.weight)) : along(from);
    };
    tap - a.taps < roomy ? store(to, value(0, a.channels)) : fill_run<F32>(to, a.channels, value);
  }
}

template <int Count>
void blend_of(const float* const* lines, const float* weights, Index rows, Index columns, float* to, Index to_stride) {
  const float* from[Count];
  F32 factors[Count];
  ARMOPS_UNROLL for (int k = 0; k < Count; ++k) from[k] = lines[k], factors[k] = splat<F32>(weights[k]);
  for (; rows > 0; --rows, to += to_stride) {
    fill_run<F32>(to, columns, [&](Index i, Index lanes) ARMOPS_LAMBDA {
      const auto pair = [&](int k) ARMOPS_LAMBDA {
        return multiply_add(load_first<F32>(from[k + 1] + i, lanes), factors[1],
                            load_first<F32>(from[k] + i, lanes) * factors[0]);
      };
      if constexpr (Count == 2) {
        return pair(0);
      } else {
        return multiply_add(pair(2), factors[3], pair(0) * factors[2]);
      }
    });
    ARMOPS_UNROLL for (const float*& line : from) line += columns;
  }
}

void blend(const float* const* lines, const float* weights, Index count, Index rows, Index columns, float* to,
           Index to_stride) {
  if (to_stride == columns) columns *= std::exchange(rows, 1);
  (count == 2 ? blend_of<2> : blend_of<4>)(lines, weights, rows, columns, to, to_stride);
}

}  // namespace

ARMOPS_EXPORT(ResizeKernels, (ResizeKernels{nearest, linear<false>, linear<true>, blend}))

}  // namespace armops
