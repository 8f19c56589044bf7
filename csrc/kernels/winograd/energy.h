// How large a tile's inputs are, by which its rounding errors are judged.
#pragma once

#include "kernels/simd/vector.h"
#include "kernels/winograd/contract.h"

namespace armops {
namespace {

// The sum of the squares of some values. Those would overflow in half precision, which takes the largest square.
template <class V>
class Energy {
 public:
  ARMOPS_INLINE void add(V x) {
    if constexpr (kIsHalf) {
      lanes_ = maximum(lanes_, V(vabsq_f16(x)));  // Only NEON has half-precision vectors.
    } else {
      lanes_ = multiply_add(x, x, lanes_);
    }
  }
  ARMOPS_INLINE void add(const Energy& other) {
    lanes_ = kIsHalf ? maximum(lanes_, other.lanes_) : lanes_ + other.lanes_;
  }

  ARMOPS_INLINE float total() const {
    if constexpr (kIsHalf) {
      const float peak = vmaxvq_f16(lanes_);
      return peak * peak;
    } else {
      return sum_lanes(lanes_);
    }
  }

  // The same for values that are first scaled. It is zero only if they all are.
  ARMOPS_INLINE static float of_pixel(const Scalar<V>* values, Index count, [[maybe_unused]] float scale) {
    Energy energy;
    Bits seen{};
    const auto take = [&](V x) ARMOPS_LAMBDA {
      seen |= Bits(x);
      if constexpr (!kIsHalf) x *= scale;
      energy.add(x);
    };
    Index i = 0;
    for (; i + kLanesOf<V> <= count; i += kLanesOf<V>) take(load<V>(values + i));
    if (i < count) take(load_first<V>(values + i, count - i));
    if constexpr (!kIsHalf) energy.lanes_ += V(seen) != 0 ? splat<V>(__FLT_MIN__) : V{};
    return energy.total();
  }

 private:
  static constexpr bool kIsHalf = sizeof(Scalar<V>) == 2;
  using Bits = decltype(V{} == V{});

  V lanes_{};
};

template <class V>
void add_pixel_energies(const WinogradInputArgs& args, float scale, PixelEnergies& energies) {
  const Scalar<V>* row = static_cast<const Scalar<V>*>(args.image);
  for (Index y = args.rows.begin; y < args.rows.end; ++y, row += args.row_stride) {
    const Scalar<V>* pixel = row;
    for (Index x = args.columns.begin; x < args.columns.end; ++x, pixel += args.column_stride)
      energies[y][x] += Energy<V>::of_pixel(pixel, args.channels, scale);
  }
}

}  // namespace
}  // namespace armops
