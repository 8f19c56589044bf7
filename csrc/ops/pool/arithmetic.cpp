#include "kernels/simd/target.h"
#include "ops/pool/kernels.h"

namespace armops {
namespace {

struct LargestFloat {
  using V = Real;
  static constexpr float kStart = -kInfinity;
  ARMOPS_INLINE static V join(V a, V b) { return maximum(a, b); }
  ARMOPS_INLINE static V finish(V total, float) { return total; }
};

// Some channels of some outputs. Rows is the number of rows, or 0 for any. A column that ends one window and starts
// the next, as with a width of 3 and a stride of 2, is read once.
template <class Kind, int Rows, int Vectors>
ARMOPS_INLINE void pool_strip(const PoolRowArgs& a, Range outputs, Index channel, Index lanes) {
  using V = typename Kind::V;
  using T = Scalar<V>;
  constexpr int kWidth = kLanesOf<V>;
  const T* rows[Rows ? Rows : 1];
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = reinterpret_cast<const T*>(a.rows[r]) + channel;
  V column[Vectors] = {}, totals[Vectors];
  const auto read_column = [&](Index i) ARMOPS_LAMBDA {
    const auto take = [&](const T* row, bool is_first) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        const V values = load_first<V>(row + i * a.stride + v * kWidth, lanes);
        column[v] = is_first ? values : Kind::join(column[v], values);
      }
    };
    if constexpr (Rows > 0) {
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) take(rows[r], r == 0);
    } else {
      ARMOPS_UNROLL for (V& each : column) each = splat<V>(Kind::kStart);
      for (Index r = 0; r < a.row_count; ++r) take(reinterpret_cast<const T*>(a.rows[r]) + channel, false);
    }
  };
  Index held = -1;
  for (Index x = outputs.begin; x < outputs.end; ++x) {
    const Span span = a.spans[x];
    if (span.count == 0) {
      ARMOPS_UNROLL for (V& total : totals) total = splat<V>(Kind::kStart);
    } else {
      if (held != span.first) read_column(held = span.first);
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) totals[v] = column[v];
      for (Index left = span.count - 1; left > 0; --left) {
        read_column(held += a.dilation);
        ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) totals[v] = Kind::join(totals[v], column[v]);
      }
    }
    T* to = reinterpret_cast<T*>(a.to) + x * a.to_stride + channel;
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v)
        store_first(to + v * kWidth, Kind::finish(totals[v], span.divisor * a.divisor), lanes);
  }
}

template <class Kind, int Rows>
[[gnu::noinline]] void pool_rows(const PoolRowArgs& shared) {
  const PoolRowArgs a = shared;
  constexpr Index kWidth = kLanesOf<typename Kind::V>;
  // Few enough pixels that their other channels are still in L1.
  constexpr Index kOutputs = 8;
  for (Index x = 0; x < a.outputs; x += kOutputs) {
    const Range outputs{x, lesser(a.outputs, x + kOutputs)};
    Index i = 0;
    for (; i + 4 * kWidth <= a.channels; i += 4 * kWidth) pool_strip<Kind, Rows, 4>(a, outputs, i, kWidth);
    for (; i + kWidth <= a.channels; i += kWidth) pool_strip<Kind, Rows, 1>(a, outputs, i, kWidth);
    if (i == a.channels) continue;
    // The last vector overlaps the one before, which costs less than a partial one.
    i > 0 ? pool_strip<Kind, Rows, 1>(a, outputs, a.channels - kWidth, kWidth)
          : pool_strip<Kind, 0, 1>(a, outputs, 0, a.channels);
  }
}

template <class Kind>
void pool(const PoolRowArgs& args) {
  if (args.row_count < 1 || args.row_count > 3) return pool_rows<Kind, 0>(args);
  with_constant<3>(args.row_count, [&](auto rows) { pool_rows<Kind, rows>(args); });
}

#ifndef ARMOPS_NEON_HALF
struct Mean {
  using V = F32;
  static constexpr float kStart = 0;
  ARMOPS_INLINE static V join(V a, V b) { return a + b; }
  // Only a power of two has an exact reciprocal. With any other, the mean of ones might not be one.
  ARMOPS_INLINE static V finish(V total, float divisor) {
    const bool is_power_of_two = (__builtin_bit_cast(uint32_t, divisor) & 0x7fffff) == 0;
    return is_power_of_two ? total * (1 / divisor) : total / divisor;
  }
};

template <class T>
struct LargestByte {
  typedef T V __attribute__((vector_size(sizeof(Bytes))));
  static constexpr T kStart = std::is_signed_v<T> ? -128 : 0;
  ARMOPS_INLINE static V join(V a, V b) { return a > b ? a : b; }
  ARMOPS_INLINE static V finish(V total, float) { return total; }
};

void largest(const PoolRowArgs& args) {
  if (args.type == kRealType) return pool<LargestFloat>(args);
  args.type == DType::kInt8 ? pool<LargestByte<int8_t>>(args) : pool<LargestByte<uint8_t>>(args);
}
#endif

}  // namespace

#ifdef ARMOPS_NEON_HALF
ARMOPS_EXPORT(PoolKernels, (PoolKernels{pool<LargestFloat>, nullptr}))
#else
ARMOPS_EXPORT(PoolKernels, (PoolKernels{largest, pool<Mean>}))
#endif

}  // namespace armops
