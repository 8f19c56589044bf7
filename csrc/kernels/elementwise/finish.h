// The pass that applies scales, addends and any activation to a block of sums.
#pragma once

#include "kernels/elementwise/activations.h"
#include "kernels/elementwise/contract.h"

namespace armops {
namespace {

// Replaces each vector by function(it, its row, its column, its lanes).
template <class Function>
ARMOPS_INLINE void update_block(float* data, Index stride, Index rows, Index columns, Function function) {
  for (Index row = 0; row < rows; ++row) {
    float* values = data + row * stride;
    Index i = 0;
    _Pragma("GCC unroll 2") for (; i + kLanes <= columns; i += kLanes) {
      store(values + i, function(load<F32>(values + i), row, i, kLanes));
    }
    if (i < columns)
      store_first(values + i, function(load_first<F32>(values + i, columns - i), row, i, columns - i), columns - i);
  }
}

template <class Function>
ARMOPS_INLINE void map_values(const FinishArgs& args, Function function) {
  float* data = static_cast<float*>(args.data);
  map_rows(data, args.stride, data, args.stride, args.rows, args.columns, function);
}

inline void scale_and_add(const FinishArgs& args, float alpha) {
  const float* addend = static_cast<const float*>(args.addend);
  update_block(
      static_cast<float*>(args.data), args.stride, args.rows, args.columns,
      [=, stride = args.addend_stride, beta = args.beta](F32 x, Index row, Index i, Index lanes) ARMOPS_LAMBDA {
        return multiply_add(x, splat<F32>(alpha), beta * load_first<F32>(addend + row * stride + i, lanes));
      });
}

inline void apply_slopes(const FinishArgs& args) {
  update_block(static_cast<float*>(args.data), args.stride, args.rows, args.columns,
               [slopes = args.slopes](F32 x, Index, Index i, Index lanes)
                   ARMOPS_LAMBDA { return x > 0 ? x : load_first<F32>(slopes + i, lanes) * x; });
}

inline void finish(const FinishArgs& args) {
  if (args.addend && !args.adds_last) {
    scale_and_add(args, args.alpha);
  } else if (args.alpha != 1) {
    map_values(args, [alpha = args.alpha](auto x) ARMOPS_LAMBDA { return alpha * x; });
  }
  if (args.slopes) {
    apply_slopes(args);
  } else if (args.activation.kind != ActivationKind::kIdentity) {
    with_activation(args.activation, [&](auto function) { map_values(args, function); });
  }
  if (args.addend && args.adds_last) scale_and_add(args, 1);
}

}  // namespace
}  // namespace armops
