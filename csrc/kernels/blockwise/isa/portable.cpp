#include "kernels/simd/narrow/portable.h"
// The kernels are written over that header.
#include "kernels/blockwise/isa/exports.h"
#include "kernels/blockwise/tile.h"

namespace armops {
namespace {

// Each lane's two halves sum the two halves of a block.
struct PortableDot : SignedDot {
  using Sum = uint16_t __attribute__((vector_size(sizeof(I32))));
  static constexpr int kRows = 4, kVectors = 2;
  static constexpr bool kSumsIn16Bits = true;

  ARMOPS_INLINE static Sum start(int32_t) { return Sum{}; }
  template <int Word>
  ARMOPS_INLINE static Sum add(Sum sum, I8 weights, const int8_t* levels) {
    const auto even = [](Sum pairs) ARMOPS_LAMBDA { return Sum(I16(pairs << 8) >> 8); };
    const auto odd = [](Sum pairs) ARMOPS_LAMBDA { return Sum(I16(pairs) >> 8); };
    const Sum inputs = Sum(repeated<Word>(levels));
    return sum + even(Sum(weights)) * even(inputs) + odd(Sum(weights)) * odd(inputs);
  }
  ARMOPS_INLINE static F32 scaled(Sum sum, F32 scale) {
    return to_float((I32(U32(sum) << 16) >> 16) + (I32(sum) >> 16)) * scale;
  }
  [[gnu::noinline]] static I8 look_up(Bytes table, I8 places) {
    int8_t entries[16], levels[16];
    store(entries, table);
    store(levels, places);
    for (int8_t& each : levels) each = entries[each];
    return load<I8>(levels);
  }
};

}  // namespace

constinit const BlockwiseKernels kPortableBlockwise = blockwise_kernels<PortableDot>("portable", 6);

}  // namespace armops
