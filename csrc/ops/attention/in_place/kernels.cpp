#include "ops/attention/in_place/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/copy.h"

namespace armops {
namespace {

// Rows are read two vectors at a time.
constexpr Index kStep = 2 * kLanes;
constexpr int kKeys = 4, kMaxRows = kRegisters >= 32 ? 4 : 3;

struct Pair {
  F32 first, second;
};

template <class Format>
struct Halves {
  using Element = typename Format::Element;
  ARMOPS_INLINE static Pair read(const Element* address, Index count) {
    return {Format::read(address, count), count > kLanes ? Format::read(address + kLanes, count - kLanes) : F32{}};
  }
  ARMOPS_INLINE static Pair in_order(Pair pair) { return pair; }
};

// bfloat16 widens in one instruction a vector, if the even elements go to one and the odd ones to the other.
struct EvensAndOdds {
  using Element = uint16_t;
  ARMOPS_INLINE static Pair read(const Element* address, Index count) {
    using Shorts = uint16_t __attribute__((vector_size(sizeof(U32))));
    const U32 words = U32(load_first<Shorts>(address, count));
    return {F32(words << 16), F32(words & 0xffff0000)};
  }
  ARMOPS_INLINE static Pair in_order(Pair pair) {
    return {zip<0>(pair.first, pair.second), zip<1>(pair.first, pair.second)};
  }
};

// Calls body(the reader of that type, first row, the count of rows as a constant) for even groups of the rows.
template <class Body>
ARMOPS_INLINE void for_each_group(DType type, Index rows, Body body) {
  const auto with = [&](auto reader) ARMOPS_LAMBDA {
    const Index group = even_block(rows, kMaxRows);
    for (Index row = 0; row < rows; row += group)
      with_constant<kMaxRows>(lesser(group, rows - row), [&](auto count) ARMOPS_LAMBDA { body(reader, row, count); });
  };
  if (type == DType::kBFloat16) return with(EvensAndOdds{});
  type == DType::kFloat16 ? with(Halves<Float16>{}) : with(Halves<Unconverted<F32>>{});
}

// Into L2, since L1 holds the block that is being read.
ARMOPS_INLINE void prefetch(const void* address, Index bytes_ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes_ahead), 0, 2);
}

// In each four lanes: the sums of a's two pairs, and then of b's. No lane leaves its 128 bits, which x86 is slow at.
ARMOPS_INLINE F32 add_pairs(F32 a, F32 b) {
  return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    return pick_lanes<(I / 4 * 4 + I % 2 * 2 + I % 4 / 2 * kLanes)...>(a, b) +
           pick_lanes<(I / 4 * 4 + I % 2 * 2 + I % 4 / 2 * kLanes + 1)...>(a, b);
  }(std::make_integer_sequence<int, kLanes>{});
}

template <class V>
ARMOPS_INLINE auto fold_to_four(V value) {
  if constexpr (kLanesOf<V> == 4) {
    return value;
  } else {
    constexpr int kHalf = kLanesOf<V> / 2;
    return [=]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
      return fold_to_four(pick_lanes<I...>(value, value) + pick_lanes<(I + kHalf)...>(value, value));
    }(std::make_integer_sequence<int, kHalf>{});
  }
}

void arrange(float* queries, Index count, DType keys) {
  for (Index i = 0; keys == DType::kBFloat16 && i < count; i += kStep) {
    const F32 a = load<F32>(queries + i), b = load<F32>(queries + i + kLanes);
    store(queries + i, unzip<0>(a, b));
    store(queries + i + kLanes, unzip<1>(a, b));
  }
}

template <class Reader, int Rows>
[[gnu::noinline]] void score_rows(const float* queries, const CachedRows keys, float* scores, Index scores_stride) {
  using Element = typename Reader::Element;
  const Index query_stride = round_up(keys.depth, kQueryPadding);
  for (Index first = 0; first < keys.count; first += kKeys) {
    const Element* rows[kKeys];
    ARMOPS_UNROLL for (int k = 0; k < kKeys; ++k) rows[k] =
        reinterpret_cast<const Element*>(keys.data) + lesser(first + k, keys.count - 1) * keys.stride;
    F32 sums[Rows][kKeys] = {};
    const auto step = [&](Index i, Index count) ARMOPS_LAMBDA {
      const float* query = queries + i;
      ARMOPS_UNROLL for (int k = 0; k < kKeys; ++k) {
        prefetch(rows[k] + i, keys.ahead);
        const Pair key = Reader::read(rows[k] + i, count);
        if (kRegisters < 32) advance(query, 0);  // There is no room to keep the queries from one key to the next.
        ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
          sums[r][k] = multiply_add(load<F32>(query + r * query_stride), key.first, sums[r][k]);
          sums[r][k] = multiply_add(load<F32>(query + r * query_stride + kLanes), key.second, sums[r][k]);
          settle(sums[r][k]);
        }
      }
    };
    Index i = 0;
    for (; i + kStep <= keys.depth; i += kStep) step(i, kStep);
    if (i < keys.depth) step(i, (keys.depth - i) & (kStep - 1));
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      const F32 totals = add_pairs(add_pairs(sums[r][0], sums[r][1]), add_pairs(sums[r][2], sums[r][3]));
      store(scores + r * scores_stride + first, fold_to_four(totals));
    }
  }
}

void score(const float* queries, Index rows, const CachedRows& keys, float* scores, Index scores_stride) {
  for_each_group(keys.type, rows, [&]<class Reader>(Reader, Index row, auto count) ARMOPS_LAMBDA {
    score_rows<Reader, count>(queries + row * round_up(keys.depth, kQueryPadding), keys, scores + row * scores_stride,
                              scores_stride);
  });
}

// For `Pairs` steps from that column, each of `count` columns.
template <class Reader, int Rows, int Pairs>
ARMOPS_INLINE void mix_strip(const float* weights, Index weights_stride, const CachedRows& values, Index column,
                             Index count, float* sums, bool adds) {
  using Element = typename Reader::Element;
  constexpr int kPairsInLine = greater(1, kCacheLine / (kStep * sizeof(Element)));
  const Element* row = reinterpret_cast<const Element*>(values.data) + column;
  Pair totals[Rows][Pairs] = {};
  for (Index j = 0; j < values.count; ++j, row += values.stride) {
    F32 factors[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) factors[r] = splat<F32>(weights[r * weights_stride + j]);
    ARMOPS_UNROLL for (int p = 0; p < Pairs; ++p) {
      if (p % kPairsInLine == 0) prefetch(row + p * kStep, values.ahead);
      const Pair value = Reader::read(row + p * kStep, count);
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        totals[r][p].first = multiply_add(factors[r], value.first, totals[r][p].first);
        totals[r][p].second = multiply_add(factors[r], value.second, totals[r][p].second);
      }
    }
  }
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
    ARMOPS_UNROLL for (int p = 0; p < Pairs; ++p) {
      const Pair total = Reader::in_order(totals[r][p]);
      const auto write = [&](Index lane, F32 vector) ARMOPS_LAMBDA {
        float* to = sums + r * values.depth + column + p * kStep + lane;
        store_first(to, adds ? vector + load_first<F32>(to, count - lane) : vector, count - lane);
      };
      write(0, total.first);
      if (count > kLanes) write(kLanes, total.second);
    }
  }
}

template <class Reader, int Rows>
[[gnu::noinline]] void mix_rows(const float* weights, Index stride, const CachedRows values, float* sums, bool adds) {
  // The sums take up to half of the registers.
  constexpr int kPairs = lesser(4, kRegisters / 4 / (Rows == 3 ? 4 : Rows));
  Index i = 0;
  for (; i + kPairs * kStep <= values.depth; i += kPairs * kStep)
    mix_strip<Reader, Rows, kPairs>(weights, stride, values, i, kStep, sums, adds);
  for (; kPairs > 1 && i + kStep <= values.depth; i += kStep)
    mix_strip<Reader, Rows, 1>(weights, stride, values, i, kStep, sums, adds);
  if (i < values.depth)
    mix_strip<Reader, Rows, 1>(weights, stride, values, i, (values.depth - i) & (kStep - 1), sums, adds);
}

void mix(const float* weights, Index weights_stride, Index rows, const CachedRows& values, float* sums, bool adds) {
  for_each_group(values.type, rows, [&]<class Reader>(Reader, Index row, auto count) ARMOPS_LAMBDA {
    mix_rows<Reader, count>(weights + row * weights_stride, weights_stride, values, sums + row * values.depth, adds);
  });
}

}  // namespace

ARMOPS_EXPORT(InPlaceKernels, (InPlaceKernels{arrange, score, mix}))

}  // namespace armops
