// Writing a run of values that may be made more than once, and in any order.
#pragma once

namespace armops {
namespace {

// to[i] = value(i, lanes). Vectors overlap at the ends, which costs less than partial ones.
template <class V, class Value>
ARMOPS_INLINE void fill_run(Scalar<V>* to, Index count, Value value) {
  constexpr Index kWidth = kLanesOf<V>;
  if (count < kWidth) return store_first(to, value(0, count), count);
  Index i = 0;
  // A long run's stores are aligned, since one that spans two cache lines costs as much as two.
  if (sizeof(V) > 16 && count >= 6 * kWidth) {
    store(to, value(0, kWidth));
    i = kWidth - Index(uintptr_t(to) / sizeof(*to) % kWidth);
  }
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    V values[4];
    ARMOPS_UNROLL for (int v = 0; v < 4; ++v) values[v] = value(i + v * kWidth, kWidth);
    ARMOPS_UNROLL for (int v = 0; v < 4; ++v) store(to + i + v * kWidth, values[v]);
  }
  for (; i + kWidth < count; i += kWidth) store(to + i, value(i, kWidth));
  if (i < count) store(to + count - kWidth, value(count - kWidth, kWidth));
}

}  // namespace
}  // namespace armops
