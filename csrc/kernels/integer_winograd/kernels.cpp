#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/integer_winograd/contract.h"

namespace armops {
namespace {

constexpr int kShortLanes = lesser(2 * kLanes, kPanel);
using Shorts = int16_t __attribute__((vector_size(2 * kShortLanes)));
using SignedBytes = int8_t __attribute__((vector_size(kShortLanes)));

// Each tile has its transforms along one axis. The weights' is scaled to whole numbers, so the sums along both come out
// 2^kShift * kOddFactor times too large.
struct TwoOutputs {
  static constexpr int kOutputs = 2, kSide = 4, kShift = 2;
  static constexpr uint32_t kOddFactor = 1, kInverse = 1;

  ARMOPS_INLINE static void weights(const Shorts (&g)[3], Shorts (&points)[kSide]) {
    points[0] = g[0] + g[0];
    points[1] = g[0] + g[2] + g[1];
    points[2] = g[0] + g[2] - g[1];
    points[3] = g[2] + g[2];
  }
  ARMOPS_INLINE static void inputs(const Shorts (&x)[kSide], Shorts (&points)[kSide]) {
    points[0] = x[0] - x[2];
    points[1] = x[2] + x[1];
    points[2] = x[2] - x[1];
    points[3] = x[3] - x[1];
  }
  ARMOPS_INLINE static void outputs(const U32 (&m)[kSide], U32 (&y)[kOutputs]) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

// Inputs grow up to 100 times and weights 144 times, which both fit 16 bits. For that, the last point's weights lack a
// factor of 4, which its products get instead.
struct FourOutputs {
  static constexpr int kOutputs = 4, kSide = 6, kShift = 6;
  static constexpr uint32_t kOddFactor = 9, kInverse = 0x38e38e39;

  ARMOPS_INLINE static void weights(const Shorts (&g)[3], Shorts (&points)[kSide]) {
    points[0] = 6 * g[0];
    points[1] = -4 * (g[0] + g[2] + g[1]);
    points[2] = -4 * (g[0] + g[2] - g[1]);
    points[3] = g[0] + 4 * g[2] + 2 * g[1];
    points[4] = g[0] + 4 * g[2] - 2 * g[1];
    points[5] = 6 * g[2];
  }
  ARMOPS_INLINE static void inputs(const Shorts (&x)[kSide], Shorts (&points)[kSide]) {
    const Shorts even_step = x[4] - x[2], odd_step = x[3] - x[1];
    const Shorts even = x[4] - 4 * x[2], odd = x[3] - 4 * x[1];
    points[0] = even_step + 4 * (x[0] - x[2]);
    points[1] = even + odd;
    points[2] = even - odd;
    points[3] = even_step + 2 * odd_step;
    points[4] = even_step - 2 * odd_step;
    points[5] = x[5] - x[3] - 4 * odd_step;
  }
  ARMOPS_INLINE static void outputs(const U32 (&m)[kSide], U32 (&y)[kOutputs]) {
    const U32 near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    const U32 far_sum = m[3] + m[4], far_difference = 2 * (m[3] - m[4]);
    y[0] = m[0] + near_sum + far_sum;
    y[1] = near_difference + far_difference;
    y[2] = near_sum + 4 * far_sum;
    y[3] = near_difference + 4 * (far_difference + m[5]);
  }
};

// Transforms a square of get(row, column) along both axes, and calls put(row, column, value) for each result.
template <class V, int From, int To, void Along(const V (&)[From], V (&)[To]), class Get, class Put>
ARMOPS_INLINE void along_both_axes(Get get, Put put) {
  V across[From][To];
  ARMOPS_UNROLL for (int y = 0; y < From; ++y) {
    V row[From];
    ARMOPS_UNROLL for (int x = 0; x < From; ++x) row[x] = get(y, x);
    Along(row, across[y]);
  }
  ARMOPS_UNROLL for (int x = 0; x < To; ++x) {
    V column[From], results[To];
    ARMOPS_UNROLL for (int y = 0; y < From; ++y) column[y] = across[y][x];
    Along(column, results);
    ARMOPS_UNROLL for (int y = 0; y < To; ++y) put(y, x, results[y]);
  }
}

// Points are numbered down the columns, in the order that they are made. That transposes the tile, as `output` does
// again.
template <class Tile>
void weights(const int16_t* taps, Index count, int16_t* points, Index point_stride) {
  for (Index i = 0; i < count; i += kShortLanes) {
    int16_t* point = points + i;
    along_both_axes<Shorts, 3, Tile::kSide, Tile::weights>(
        [&](int y, int x) ARMOPS_LAMBDA { return load<Shorts>(taps + (3 * y + x) * count + i); },
        [&](int, int, Shorts value) ARMOPS_LAMBDA { store_and_advance(point, point_stride, value); });
  }
}

ARMOPS_INLINE Shorts widened(SignedBytes bytes) {
#ifdef __AVX2__  // GCC would convert each half by itself.
  return Shorts(_mm256_cvtepi8_epi16(__m128i(bytes)));
#else
  return __builtin_convertvector(bytes, Shorts);
#endif
}

template <class Tile>
void input(const std::byte* const* pixels, Index channels, uint8_t flip, int16_t* points, Index point_stride) {
  const SignedBytes mask = splat<SignedBytes>(int8_t(flip));
  for (Index i = 0; i < channels; i += kShortLanes) {
    int16_t* point = points + i;
    along_both_axes<Shorts, Tile::kSide, Tile::kSide, Tile::inputs>(
        [&](int y, int x) ARMOPS_LAMBDA { return widened(load<SignedBytes>(pixels[y * Tile::kSide + x] + i) ^ mask); },
        [&](int, int, Shorts value) ARMOPS_LAMBDA { store_and_advance(point, point_stride, value); });
  }
}

template <class Tile>
void output(const int32_t* products, Index point_stride, Index channels, const int32_t* offsets, int32_t* sums,
            Index row_stride) {
  static_assert(Tile::kOddFactor * Tile::kInverse == 1);
  for (Index i = 0; i < channels; i += kLanes) {
    const int32_t* point = products + i;
    const I32 offset = load<I32>(offsets + i);
    along_both_axes<U32, Tile::kSide, Tile::kOutputs, Tile::outputs>(
        [&](int, int) ARMOPS_LAMBDA { return load_and_advance<U32>(point, point_stride); },
        [&](int x, int y, U32 value) ARMOPS_LAMBDA {
          store(sums + y * row_stride + x * channels + i, add(I32(value * Tile::kInverse) >> Tile::kShift, offset));
        });
  }
}

template <class Tile>
constexpr IntegerTransforms transforms() {
  constexpr Index kLargestOfOneInput = 9 * 128 * 128;
  return {(INT32_MAX >> Tile::kShift) / kLargestOfOneInput, weights<Tile>, input<Tile>, output<Tile>};
}

constexpr IntegerWinogradKernels kKernels{transforms<TwoOutputs>(), transforms<FourOutputs>()};

}  // namespace

ARMOPS_EXPORT(IntegerWinogradKernels, kKernels)

}  // namespace armops
