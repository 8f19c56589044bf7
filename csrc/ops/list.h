// Every operator. Saved programs hold calls to them, the private ones too, so a schema may only gain trailing
// arguments with defaults. No int[] is ever empty, since AOTInductor would pass None in its place.
#pragma once

#include <string_view>

#include "ops/op.h"

// torch_armops/_ops/activations.py has the codes.
#define ARMOPS_ACTIVATION "int activation=0, float activation_a=0., float activation_b=0."

namespace armops {

struct Operator {
  const char* schema;
  MakeOp* make;

  std::string_view name() const { return {schema, std::string_view(schema).find('(')}; }
};

// clang-format off
#define ARMOPS_OPERATORS(X) \
  X(arg_reduce)             \
  X(attention)              \
  X(concatenate)            \
  X(conv2d)                 \
  X(convolution)            \
  X(depthwise_native)       \
  X(depthwise_transposed)   \
  X(elementwise)            \
  X(embedding)              \
  X(embedding_prepared)     \
  X(experts)                \
  X(gate)                   \
  X(gemm)                   \
  X(gemm_joined)            \
  X(gemm_prepared)          \
  X(grid_sample)            \
  X(group_norm)             \
  X(histogram)              \
  X(index)                  \
  X(interleave)             \
  X(layer_norm)             \
  X(linear_dynamic)         \
  X(logic)                  \
  X(matmul)                 \
  X(pad)                    \
  X(place)                  \
  X(pool)                   \
  X(prepare_convolution)    \
  X(prepare_gemm)           \
  X(recurrence)             \
  X(reduce)                 \
  X(rescale)                \
  X(resize)                 \
  X(roll)                   \
  X(rotate)                 \
  X(running_sum)            \
  X(softmax)                \
  X(sort)                   \
  X(suppress)               \
  X(winograd_conv2d)

// Only stored programs name these. compat/ turns each call into one of today's.
#define ARMOPS_OLD_OPERATORS(X) X(adaptive_pool) X(conv2d_int8) X(conv2d_prepared) X(pool2d)
// clang-format on

namespace operators {

#define ARMOPS_DECLARE(name) extern const Operator name;
ARMOPS_OPERATORS(ARMOPS_DECLARE)
ARMOPS_OLD_OPERATORS(ARMOPS_DECLARE)
#undef ARMOPS_DECLARE

// Python plans this to find the form in which to prepare a convolution's weights. torch does not know it.
extern const Operator best_form;

}  // namespace operators

#define ARMOPS_ADDRESS(name) &operators::name,
inline constexpr const Operator* kOperators[] = {ARMOPS_OPERATORS(ARMOPS_ADDRESS) ARMOPS_OLD_OPERATORS(ARMOPS_ADDRESS)};
#undef ARMOPS_ADDRESS

inline const Operator& find_operator(std::string_view name) {
  for (const Operator* op : kOperators) {
    if (op->name() == name) return *op;
  }
  require(name == operators::best_form.name(), "name is '", name, "'; it must be one of our operators");
  return operators::best_form;
}

}  // namespace armops
