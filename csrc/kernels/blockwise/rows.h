// Quantises a row of inputs, block by block.
#pragma once

#include "kernels/blockwise/contract.h"
#include "kernels/simd/narrow/vector.h"

namespace armops {
namespace {

// Each lane's neighbour at that distance, which is a power of two.
template <int Distance, class V>
ARMOPS_INLINE V swapped(V x) {
  return [=]<int... I>(std::integer_sequence<int, I...>)
             ARMOPS_LAMBDA { return pick_lanes<(I ^ Distance)...>(x, x); }(std::make_integer_sequence<int, kLanes>{});
}

// Joins the lanes that are a multiple of that distance apart, and leaves the result in each of them.
template <int Distance, class V, class Join>
ARMOPS_INLINE V joined(V x, Join join) {
  if constexpr (Distance < kLanes) x = joined<2 * Distance>(join(x, swapped<Distance>(x)), join);
  return x;
}

// `Dot` is as in tile.h.
template <class Dot>
class RowQuantizer {
 public:
  static void run(const float* values, Index row, const QuantizedRows& rows, float* measures) {
    const Index blocks = rows.blocks, first = round_down(row, Dot::kRows),
                height = lesser(Dot::kRows, rows.rows - first);
    float *const peaks = measures, *const factors = peaks + measures_for(blocks) / 3,
                 *const scales = factors + (factors - peaks);
    // Each pass is short enough for the CPU to work on several blocks at once.
    const int32_t ordinary = find_peaks(values, blocks, peaks);
    for (Index i = 0; Dot::kSumsIn16Bits && i < blocks; ++i)
      factors[i] = squared_reach(read(values + i * kBlockDepth), peaks[i]);
    for (Index i = 0; i < blocks; i += kLanes) {
      const Steps steps(load_first<F32>(peaks + i, blocks - i), load_first<F32>(factors + i, blocks - i));
      store(factors + i, steps.factors);
      store(scales + i, steps.scales);
    }
    std::byte* tile = rows.tiles + first * blocks * sizeof(RowsBlock<1>);
    Remainder* const remainders = rows.remainders + row * blocks;
    Index count = 0;
    for (Index i = 0; i < blocks; ++i, tile += height * sizeof(RowsBlock<1>)) {
      const Place place{tile, row - first, height};
      if (__builtin_expect(load<int32_t>(peaks + i) <= ordinary, 1)) {
        write(read(values + i * kBlockDepth), factors[i], scales[i], place);
      } else if (split(values + i * kBlockDepth, peaks[i], place, remainders[count].values)) {
        remainders[count++].block = i;
      }
    }
    rows.remainder_counts[row] = count;
  }

 private:
  static constexpr int kVectors = kBlockDepth / kLanes;
  static constexpr float kSmallestPeak = 0x1p-118f;
  // A block is split if its peak is over 6 times the geometric mean of the others'. A float's bits are nearly its
  // logarithm.
  static constexpr Index kDoubleBits = 1 << 23, kOutlierBits = 2.585 * kDoubleBits;
  static constexpr int kMaxDoublings = 3;
  static constexpr float kLargeShare = 1.f / 16;  // Of that peak.

  struct Block {
    F32 vectors[kVectors];
  };

  // A row of a RowsBlock of that height.
  struct Place {
    std::byte* block;
    Index row, height;

    int8_t* levels() const { return reinterpret_cast<int8_t*>(block + row * kBlockDepth); }
    std::byte* scale() const { return block + height * kBlockDepth + row * sizeof(float); }
    std::byte* start() const { return scale() + height * sizeof(float); }
  };

  ARMOPS_INLINE static Block read(const float* values) {
    Block block;
    ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) block.vectors[v] = load<F32>(values + v * kLanes);
    return block;
  }

  // As integers, magnitudes keep their order, and NaN is above them all.
  ARMOPS_INLINE static float peak_of(const Block& block) {
    const auto larger = [](I32 a, I32 b) ARMOPS_LAMBDA { return a > b ? a : b; };
    I32 peak = I32(magnitude(block.vectors[0]));
    ARMOPS_UNROLL for (int v = 1; v < kVectors; ++v) peak = larger(peak, I32(magnitude(block.vectors[v])));
    return F32(joined<1>(peak, larger))[0];
  }

  // Returns the bits of the largest peak that needs no splitting.
  ARMOPS_INLINE static int32_t find_peaks(const float* values, Index blocks, float* peaks) {
    Index total = 0, count = 0;
    for (Index i = 0; i < blocks; ++i) {
      peaks[i] = peak_of(read(values + i * kBlockDepth));
      const int32_t bits = load<int32_t>(peaks + i);
      total += bits;
      count += bits != 0;
    }
    if (count <= 1) return 0;  // A lone block has nothing to be compared with.
    Index limit = (total + (count - 1) * kOutlierBits) / count;
    // Where many blocks stand out, as after a GELU, they carry the row, and splitting them all would gain little.
    for (int i = 0; i < kMaxDoublings && count_above(peaks, blocks, limit) > 2 + blocks / 32; ++i) limit += kDoubleBits;
    return int32_t(lesser(limit, INT32_MAX));
  }

  ARMOPS_INLINE static Index count_above(const float* peaks, Index blocks, Index bits) {
    Index count = 0;
    for (Index i = 0; i < blocks; ++i) count += load<int32_t>(peaks + i) > bits;
    return count;
  }

  // A power of two that brings a peak near 1, so that no square overflows or vanishes.
  ARMOPS_INLINE static F32 normalizer(F32 peaks) {
    return F32(0x7f800000 - (I32(at_least(peaks, splat<F32>(kSmallestPeak))) & 0x7f800000));
  }

  // The square of the normalized value that may become the level 127, so that sums of products stay in 16 bits.
  ARMOPS_INLINE static float squared_reach(const Block& block, float peak) {
    constexpr float kShare = 127 / (kLongestHalf - kRoundingLength);
    const auto plus = [](F32 a, F32 b) ARMOPS_LAMBDA { return a + b; };
    const auto larger = [](F32 a, F32 b) ARMOPS_LAMBDA { return at_least(a, b); };
    const F32 factor = normalizer(splat<F32>(peak));
    F32 squares{}, widest{};
    ARMOPS_UNROLL for (const F32 given : block.vectors) {
      const F32 values = given * factor;
      squares = multiply_add(values, values, squares);
      // Two levels times unsigned weights must not saturate, so they add up to at most 128 once they are rounded.
      if (Dot::kUnsignedWeights) widest = larger(widest, magnitude(values + swapped<1>(values)));
    }
    const F32 halves = joined<4>(squares + swapped<1>(squares), plus);
    return joined<2>(larger(widest * widest, halves * (kShare * kShare)), larger)[0];
  }

  // For a block in each lane, what its values are multiplied by, and the inverse. That is NaN unless they are finite.
  struct Steps {
    F32 factors, scales;

    ARMOPS_INLINE Steps(F32 peaks, F32 squared_reaches) {
      scales = at_least(peaks, splat<F32>(kSmallestPeak)) / 127;
      if (Dot::kSumsIn16Bits) scales = at_least(scales, square_root(squared_reaches) / (127 * normalizer(peaks)));
      scales += peaks - peaks;
      factors = 1 / scales;
    }
  };

  // Returns the scale.
  static float write_alone(const Block& block, float peak, const Place& place) {
    const Steps steps(splat<F32>(peak), splat<F32>(squared_reach(block, peak)));
    write(block, steps.factors[0], steps.scales[0], place);
    return steps.scales[0];
  }

  ARMOPS_INLINE static void write(const Block& block, float factor, float scale, const Place& place) {
    I32 total{};
    ARMOPS_UNROLL for (int half = 0; half < 2; ++half) {
      I32 levels[kPanelVectors];
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        // The sum's low bits are the nearest integer.
        levels[v] =
            I32(multiply_add(block.vectors[half * kPanelVectors + v], splat<F32>(factor), splat<F32>(0x1.8p23f)));
        total = add(total, levels[v]);
      }
      store(place.levels() + half * kPanel, low_bytes(levels));
    }
    store(place.scale(), scale);
    if constexpr (Dot::kUnsignedWeights) store(place.start(), start_for(total));
  }

  template <int Count>
  ARMOPS_INLINE static Bytes low_bytes(I32 (&words)[Count]) {
    if constexpr (kMultipliesByLane) {  // NEON unzips faster than it narrows.
      return Bytes(unzip<0>(I8(unzip<0>(I16(words[0]), I16(words[1]))), I8(unzip<0>(I16(words[2]), I16(words[3])))));
    } else {
      ARMOPS_UNROLL for (I32& each : words) each = subtract(each, I32(splat<F32>(0x1.8p23f)));
      return saturate(words, 0);
    }
  }

  // Takes away what adding 128 to each weight adds. The low 16 bits of the total's lanes are sums of levels.
  ARMOPS_INLINE static uint32_t start_for(I32 total) {
    const I32 halves = joined<4>(add(total, swapped<1>(total)), [](I32 a, I32 b) ARMOPS_LAMBDA { return add(a, b); });
    const uint32_t first = -128 * int16_t(halves[0]), second = -128 * int16_t(halves[2]);
    return Dot::kSumsIn16Bits ? (first & 0xffff) | second << 16 : first + second;
  }

  // Returns whether anything remains.
  [[gnu::noinline]] static bool split(const float* values, float peak, const Place& place, RowsBlock<1>& remainder) {
    Block large = read(values);
    for (F32& each : large.vectors) each = magnitude(each) < peak * kLargeShare ? F32{} : each;
    const float scale = write_alone(large, peak, place);
    Block rest = read(values);
    for (int half = 0; half < 2; ++half) {
      I32 levels[kPanelVectors];
      widen(load<Bytes>(place.levels() + half * kPanel), levels);
      for (int v = 0; v < kPanelVectors; ++v) {
        const F32 taken = to_float(levels[v]) * scale, left = rest.vectors[half * kPanelVectors + v] - taken;
        // What is only float32's rounding of a large value would drown the small ones.
        rest.vectors[half * kPanelVectors + v] = magnitude(left) < magnitude(taken) * 0x1p-21f ? F32{} : left;
      }
    }
    const float rest_peak = peak_of(rest);
    write_alone(rest, rest_peak, {reinterpret_cast<std::byte*>(&remainder), 0, 1});
    return rest_peak != 0;
  }
};

}  // namespace
}  // namespace armops
