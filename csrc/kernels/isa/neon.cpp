#include "kernels/simd/neon.h"
// The kernels are written over that header.
#include "kernels/int8/products.h"
#include "kernels/isa/exports.h"

namespace armops {
namespace {

struct WideningProduct : SignedProduct {
  template <int Lane>
  ARMOPS_INLINE static I32 add_lane_product(I32 a, I32 b, I32 sum) {
    const int16x8_t values = int16x8_t(a), weights = int16x8_t(b);
    sum = vmlal_laneq_s16(sum, vget_low_s16(weights), values, 2 * Lane);
    return vmlal_high_laneq_s16(sum, weights, values, 2 * Lane + 1);
  }
  ARMOPS_INLINE static I32 add_product(I32 a, I32 b, I32 sum) { return add_lane_product<0>(a, b, sum); }
};

}  // namespace

constinit const Int8Kernels kNeonInt8 = widening_int8_table<WideningProduct>("neon", 4);

}  // namespace armops
