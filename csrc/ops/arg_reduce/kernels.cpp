#include "ops/arg_reduce/kernels.h"

#include "kernels/simd/target.h"

namespace armops {
namespace {

// The smallest value is the largest of the negated ones.
template <bool Negates>
ARMOPS_INLINE F32 read(const float* from, Index lanes = kLanes) {
  return Negates ? -load_first<F32>(from, lanes) : load_first<F32>(from, lanes);
}

template <bool Negates, int Vectors>
ARMOPS_INLINE void strip_down(const ArgReduceArgs& a, Index line, Index lanes) {
  F32 best[Vectors];
  I32 places[Vectors] = {}, place = {};
  const float* from = a.from + line;
  ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) best[v] = read<Negates>(from + v * kLanes, lanes);
  for (Index left = a.length - 1; left > 0; --left) {
    from += a.stride;
    place += 1;
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      const F32 values = read<Negates>(from + v * kLanes, lanes);
      const I32 wins = ~(values <= best[v]) & (best[v] == best[v]);
      best[v] = wins ? values : best[v];
      places[v] = wins ? place : places[v];
    }
  }
  ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
    // Each place and a zero make one little-endian int64.
    int64_t* to = a.to + line + v * kLanes;
    store_first(to, zip<0>(places[v], I32{}), 2 * lanes);
    if (2 * lanes > kLanes) store_first(to + kLanes / 2, zip<1>(places[v], I32{}), 2 * lanes - kLanes);
  }
}

template <bool Negates>
void down_by(const ArgReduceArgs a) {
  Index line = 0;
  for (; line + 4 * kLanes <= a.lines; line += 4 * kLanes) strip_down<Negates, 4>(a, line, kLanes);
  for (; line < a.lines; line += kLanes) strip_down<Negates, 1>(a, line, lesser(kLanes, a.lines - line));
}

template <class V, class Join>
ARMOPS_INLINE Scalar<V> join_lanes(V x, Join join) {
  ARMOPS_UNROLL for (int lanes = kLanes; lanes > 1; lanes /= 2) x = join(zip<0>(x, x), zip<1>(x, x));
  return x[0];
}

// These two take at least a vector of values. Their last vector may overlap the one before.
template <bool Negates>
ARMOPS_INLINE float peak_of(const float* from, Index count) {
  F32 peaks[] = {read<Negates>(from), read<Negates>(from + count - kLanes)};
  Index i = kLanes;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    ARMOPS_UNROLL for (int v = 0; v < 2; ++v) peaks[v] = maximum(peaks[v], read<Negates>(from + i + v * kLanes));
  }
  if (i + kLanes < count) peaks[0] = maximum(peaks[0], read<Negates>(from + i));
  return join_lanes(maximum(peaks[0], peaks[1]), [](F32 a, F32 b) ARMOPS_LAMBDA { return maximum(a, b); });
}

// If there is a NaN among the values, that is their peak.
template <bool Negates>
ARMOPS_INLINE Index first_place_of(float peak, const float* from, Index count) {
  I32 numbers, first = splat<I32>(INT32_MAX);
  ARMOPS_UNROLL for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  const auto look_at = [&](Index i) ARMOPS_LAMBDA {
    const F32 values = read<Negates>(from + i);
    first = ((values == peak) | (values != values)) ? numbers + int32_t(i) : first;
  };
  for (Index i = count - kLanes; i > 0; i -= kLanes) look_at(i);
  look_at(0);
  return join_lanes(first, [](I32 a, I32 b) ARMOPS_LAMBDA { return a < b ? a : b; });
}

// Only the part of a line that holds its peak is read twice.
template <bool Negates>
void across_by(const ArgReduceArgs a) {
  constexpr Index kPart = 32 * kLanes;
  const Index part = lesser(kPart, a.length);
  for (Index line = 0; line < a.lines; ++line) {
    const float* from = a.from + line * a.stride;
    float best = peak_of<Negates>(from, part);
    Index best_start = 0;
    for (Index next = part; next < a.length && best == best; next += part) {
      const Index start = lesser(next, a.length - part);
      const float peak = peak_of<Negates>(from + start, part);
      if (!(peak <= best)) best = peak, best_start = start;
    }
    a.to[line] = best_start + first_place_of<Negates>(best, from + best_start, part);
  }
}

void down(const ArgReduceArgs& args) { args.finds_smallest ? down_by<true>(args) : down_by<false>(args); }
void across(const ArgReduceArgs& args) { args.finds_smallest ? across_by<true>(args) : across_by<false>(args); }

}  // namespace

ARMOPS_EXPORT(ArgReduceKernels, (ArgReduceKernels{down, across}))

}  // namespace armops
