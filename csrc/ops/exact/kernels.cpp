#include "ops/exact/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "ops/exact/map.h"

namespace armops {
namespace {

// The value if its magnitude is below `limit`, and else `other`. Comparing floats would keep GCC from making vectors.
ARMOPS_INLINE float if_below(float value, float limit, float other) {
  const auto bits_of = [](float x) ARMOPS_LAMBDA { return __builtin_bit_cast(int32_t, x); };
  const int32_t fits = ((bits_of(value) & INT32_MAX) - bits_of(limit)) >> 31;
  return __builtin_bit_cast(float, (bits_of(value) & fits) | (bits_of(other) & ~fits));
}

template <class To, class From>
struct Conversion {
  ARMOPS_INLINE To operator()(From value) const {
    if constexpr (!std::is_same_v<From, float> || std::is_same_v<To, float>) {
      return To(value);
    } else if constexpr (sizeof(To) == 1) {
      return To(int32_t(if_below(value, 0x1p31f, 0)));  // Any larger float is a multiple of 256.
    } else {
      return To(int64_t(if_below(value, 0x1p63f, -0x1p63f)));
    }
  }
};

void cast(const void* from, DType from_type, void* to, DType to_type, Index count) {
  with_stored_type(from_type, [&]<class From>(From) ARMOPS_LAMBDA {
    const Rows<From> values{static_cast<const From*>(from), 0};
    if (to_type == DType::kBool)
      return map_values(static_cast<uint8_t*>(to), 1, count, [](From value) { return value != 0; }, values);
    // Narrowing gives either type of byte the same bits.
    with_stored_type(to_type, [&]<class Stored>(Stored) ARMOPS_LAMBDA {
      using To = std::conditional_t<sizeof(Stored) == 1, uint8_t, Stored>;
      map_values(static_cast<To*>(to), 1, count, Conversion<To, From>{}, values);
    });
  });
}

}  // namespace

ARMOPS_EXPORT(CastKernels, CastKernels{cast})

}  // namespace armops
