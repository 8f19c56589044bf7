#include "ops/rotate/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/rows.h"

namespace armops {
namespace {

struct Pairs {
  F32 x, y;
};

// These two move `lanes` pairs, from pair i of a row that has `pairs`.
template <bool Interleaved>
ARMOPS_INLINE Pairs read_pairs(const float* row, Index pairs, Index i, Index lanes) {
  if (!Interleaved) return {load_first<F32>(row + i, lanes), load_first<F32>(row + pairs + i, lanes)};
  const F32 low = load_first<F32>(row + 2 * i, 2 * lanes),
            high = 2 * lanes > kLanes ? load_first<F32>(row + 2 * i + kLanes, 2 * lanes - kLanes) : F32{};
  return {unzip<0>(low, high), unzip<1>(low, high)};
}

template <bool Interleaved>
ARMOPS_INLINE void write_pairs(float* row, Index pairs, Index i, Index lanes, Pairs values) {
  if (Interleaved) {
    store_first(row + 2 * i, zip<0>(values.x, values.y), 2 * lanes);
    if (2 * lanes > kLanes) store_first(row + 2 * i + kLanes, zip<1>(values.x, values.y), 2 * lanes - kLanes);
  } else {
    store_first(row + i, values.x, lanes);
    store_first(row + pairs + i, values.y, lanes);
  }
}

// No multiply is fused, so that float32 rounds as the model's own arithmetic does.
template <bool Interleaved>
void rotate_rows(RotateArgs a) {
  for (Index row = 0; row < a.rows; ++row) {
    for_each_vector({0, a.pairs}, [&](Index i, Index lanes) ARMOPS_LAMBDA {
      const auto angles = [&](const float* table) ARMOPS_LAMBDA {
        if (a.angles_are_twice) return read_pairs<Interleaved>(table, a.pairs, i, lanes);
        const F32 both = load_first<F32>(table + i, lanes);
        return Pairs{both, both};
      };
      const Pairs given = read_pairs<Interleaved>(a.input + row * a.input_stride, a.pairs, i, lanes);
      const Pairs cos = angles(a.cos + row * a.cos_stride), sin = angles(a.sin + row * a.sin_stride);
      write_pairs<Interleaved>(a.output + row * a.output_stride, a.pairs, i, lanes,
                               {given.x * cos.x - given.y * sin.x, given.y * cos.y + given.x * sin.y});
    });
  }
}

void rotate(const RotateArgs& args) { args.interleaved ? rotate_rows<true>(args) : rotate_rows<false>(args); }

}  // namespace

ARMOPS_EXPORT(RotateKernels, (RotateKernels{rotate}))

}  // namespace armops
