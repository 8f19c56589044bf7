// Quantises weights, with a column in each lane. Nothing here fuses a multiply, so all instruction sets agree.
#include "kernels/blockwise/contract.h"
#include "kernels/simd/target.h"

namespace armops {
namespace {

constexpr float kLargestScale = 127, kSmallestUnit = 0x1p-120f;

F32 rounded(F32 x) { return (x + 0x1.8p23f) - 0x1.8p23f; }
// NaN becomes `low`.
F32 between(F32 x, float low, float high) { return x > low ? at_most(x, splat<F32>(high)) : splat<F32>(low); }
U32 low_byte(F32 whole) { return U32(whole + 0x1.8p23f) & 0xff; }

// One block of some columns.
struct Block {
  F32 values[kBlockDepth];

  Block(const float* weights, F32 factor) {
    for (Index k = 0; k < kBlockDepth; ++k) values[k] = load<F32>(weights + k * kPanel) * factor;
  }

  F32 peak() const {
    F32 peak{};
    for (const F32 value : values) peak = maximum(peak, magnitude(value));
    return peak;
  }

  // code(value) gives a byte.
  template <class Code>
  U32 word(Index number, Code code) const {
    U32 word{};
    ARMOPS_UNROLL for (int i = 0; i < 4; ++i) word |= code(values[4 * number + i]) << 8 * i;
    return word;
  }
};

struct EightBits {
  static constexpr int kBits = 8;

  static F32 least_step(const Block& block) {
    const F32 peak = at_least(block.peak(), splat<F32>(kSmallestUnit)), inverse = 4 / peak;  // No square overflows.
    F32 squares[2] = {};
    ARMOPS_UNROLL for (Index k = 0; k < kBlockDepth; ++k) {
      const F32 value = block.values[k] * inverse;
      squares[k / 2 % 2] += value * value;
    }
    const F32 length = square_root(maximum(squares[0], squares[1])) / 4;
    return peak * at_least(length / (kLongestHalf - kRoundingLength), splat<F32>(1.f / 127));
  }

  static F32 scale(const Block& block) { return between(rounded(least_step(block) + .5f), 1, kLargestScale); }

  static void write(const Block& block, F32 inverse, std::byte* levels) {
    const auto code = [&](F32 value) { return low_byte(between(value * inverse, -127, 127)); };
    for (Index word = 0; word < kBlockWords; ++word) store(levels + word * kPanel * 4, block.word(word, code));
  }
};

struct FourBits {
  static constexpr int kBits = 4;
  // The levels that a block's peak is tried at. Those beyond the ends clip it, for the sake of the other weights.
  static constexpr float kPeakLevels[] = {-51, -48, -45, -42, -39, 37, 40};

  // A curve through kLevels and its inverse, so that no lane needs a table. Places count from the level 0.
  static F32 level_at(F32 place) { return rounded(place * (3.9f + .027f * place * place)); }
  static F32 place_of(F32 level) {
    level = between(level, kLevels[0], kLevels[15]);
    return rounded(level * (.2645f - .00197f * magnitude(level)));
  }

  static F32 least_step(const Block& block) {
    const F32 peak = block.peak();
    return peak / float(kLevels[15]) + (peak - peak);
  }

  // With the least squared error among those that are tried.
  static F32 scale(const Block& block) {
    F32 low{}, high{};
    for (const F32 value : block.values) low = at_most(low, value), high = at_least(high, value);
    const F32 peak = -low > high ? low : high;
    F32 best = splat<F32>(1), best_gain{};
    for (const float peak_level : kPeakLevels) {
      const F32 inverse = peak_level / peak;
      F32 products{}, squares{};
      for (const F32 value : block.values) {
        const F32 level = level_at(place_of(value * inverse));
        products += level * value;
        squares += level * level;
      }
      const F32 fitted = rounded(between(products / squares, -kLargestScale, kLargestScale));
      const F32 gain = fitted * (2 * products - fitted * squares);
      best = gain > best_gain ? fitted : best;
      best_gain = gain > best_gain ? gain : best_gain;
    }
    return best;
  }

  static void write(const Block& block, F32 inverse, std::byte* levels) {
    const auto code = [&](F32 value) { return low_byte(place_of(value * inverse) + 8); };
    for (Index pair = 0; pair < kBlockWords / 2; ++pair)
      store(levels + pair * kPanel * 4, block.word(2 * pair, code) | block.word(2 * pair + 1, code) << 4);
  }
};

template <class Format>
void measure(const float* weights, Index blocks, float* units) {
  for (; blocks > 0; --blocks, weights += kBlockDepth * kPanel) {
    for (Index column = 0; column < kPanel; column += kLanes) {
      const F32 unit = Format::least_step(Block(weights + column, splat<F32>(1))) / kLargestScale;
      store(units + column, maximum(load<F32>(units + column), at_least(unit, splat<F32>(kSmallestUnit))));
    }
  }
}

template <class Format>
void pack(const float* weights, Index blocks, const float* units, std::byte* packed) {
  for (; blocks > 0; --blocks, weights += kBlockDepth * kPanel, packed += block_bytes(Format::kBits)) {
    I32 scales[kPanelVectors];
    for (Index column = 0; column < kPanel; column += kLanes) {
      const Block block(weights + column, 1 / load<F32>(units + column));
      const F32 scale = Format::scale(block);
      scales[column / kLanes] = round_to_int(scale);
      Format::write(block, 1 / scale, packed + kPanel + column * 4);
    }
    store(packed, saturate(scales, 0));
  }
}

}  // namespace

ARMOPS_EXPORT(BlockPackings,
              (BlockPackings{{measure<EightBits>, pack<EightBits>}, {measure<FourBits>, pack<FourBits>}}))

}  // namespace armops
