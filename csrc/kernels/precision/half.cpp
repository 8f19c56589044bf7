// The epilogue's second pass, in half precision.
#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/precision/contract.h"
#include "kernels/precision/tails.h"

namespace armops {
namespace {

constexpr Index kWidth = kLanesOf<F16>;

struct Block {
  float16_t* data;
  Index stride, rows, columns;
};

// Calls function(vectors, first row, column, lanes) on the same columns of four rows at a time, and then of each other.
template <class Function>
[[gnu::noinline]] void update_rows(const Block block, const Function function) {
  const auto take = [&](Index row, auto count) ARMOPS_LAMBDA {
    float16_t* first = block.data + row * block.stride;
    const auto update = [&](Index i, Index lanes) ARMOPS_LAMBDA {
      F16 x[count];
      unroll<count>([&](auto r) ARMOPS_LAMBDA { x[r] = load_first<F16>(first + r * block.stride + i, lanes); });
      function(x, row, i, lanes);
      unroll<count>([&](auto r) ARMOPS_LAMBDA { store_first(first + r * block.stride + i, x[r], lanes); });
    };
    Index i = 0;
    for (; i + kWidth <= block.columns; i += kWidth) update(i, kWidth);
    if (i < block.columns) update(i, (block.columns - i) & (kWidth - 1));
  };
  Index row = 0;
  for (; row + 4 <= block.rows; row += 4) take(row, std::integral_constant<int, 4>{});
  for (; row < block.rows; ++row) take(row, std::integral_constant<int, 1>{});
}

// For a function that does not depend on a value's place. A dense block becomes four long rows of whole vectors.
template <class Function>
void update_values(const Block& block, const Function& function) {
  const auto anywhere = [=](auto& x, Index, Index, Index) ARMOPS_LAMBDA { function(x); };
  if (block.rows > 1 && block.stride != block.columns) return update_rows(block, anywhere);
  const Index count = block.rows * block.columns, quarter = round_down(count / 4, kWidth);
  update_rows({block.data, quarter, 4, quarter}, anywhere);
  if (count > 4 * quarter) update_rows({block.data + 4 * quarter, 0, 1, count - 4 * quarter}, anywhere);
}

template <class Function>
void map_values(const Block& block, Function function) {
  update_values(block, [=](auto& x) ARMOPS_LAMBDA { ARMOPS_UNROLL for (F16& each : x) each = function(each); });
}

void add_rows(const Block& block, const FinishArgs& args) {
  update_rows(block, [addend = static_cast<const float16_t*>(args.addend), stride = args.addend_stride](
                         auto& x, Index row, Index i, Index lanes) ARMOPS_LAMBDA {
    ARMOPS_UNROLL for (F16& each : x) each += load_first<F16>(addend + row++ * stride + i, lanes);
  });
}

ARMOPS_INLINE F16 leak(F16 x, F16 slopes) { return vbslq_f16(vcgtzq_f16(x), x, x * slopes); }

void apply_slopes(const Block& block, const float* all_slopes) {
  constexpr Index kColumns = 256;
  for (Index first = 0; first < block.columns; first += kColumns) {
    const Index columns = lesser(kColumns, block.columns - first);
    float16_t slopes[kColumns];
    for (Index i = 0; i < round_up(columns, kWidth); i += kLanes)
      store(slopes + i, to_half(load_first<F32>(all_slopes + first + i, greater(columns - i, 0))));
    update_rows({block.data + first, block.stride, block.rows, columns},
                [&slopes](auto& x, Index, Index i, Index) ARMOPS_LAMBDA {
                  const F16 own = load<F16>(slopes + i);
                  ARMOPS_UNROLL for (F16& each : x) each = leak(each, own);
                });
  }
}

// Adding first keeps the values just above -3 exact.
ARMOPS_INLINE F16 hardsigmoid(F16 x) {
  return at_most(at_least(x + splat<F16>(3), F16{}) * splat<F16>(float16_t(1 / 6.f)), splat<F16>(1));
}

void activate(const Block& block, const Activation& activation) {
  switch (activation.kind) {
    using enum ActivationKind;
    case kRelu:
    case kHardtanh:
      return map_values(block, [low = splat<F16>(float16_t(clamp_of(activation).low)),
                                high = splat<F16>(float16_t(clamp_of(activation).high))](F16 x)
                                   ARMOPS_LAMBDA { return at_most(at_least(x, low), high); });
    case kLeakyRelu:
      return map_values(block,
                        [slope = splat<F16>(float16_t(activation.a))](F16 x) ARMOPS_LAMBDA { return leak(x, slope); });
    case kHardsigmoid:
      return map_values(block, [](F16 x) ARMOPS_LAMBDA { return hardsigmoid(x); });
    case kHardswish:
      return map_values(block, [](F16 x) ARMOPS_LAMBDA { return x * hardsigmoid(x); });
    case kSilu:
      return update_values(block, TailFunction(kSiluTail));
    case kGelu:
      return update_values(block, TailFunction(kGeluTail));
    case kGeluTanh:
      return update_values(block, TailFunction(kGeluTanhTail));
    default:
      return;
  }
}

bool finish(const FinishArgs& args) {
  using enum ActivationKind;
  const ActivationKind kind = args.activation.kind;
  const bool is_known = kind <= kLeakyRelu || (kind >= kHardsigmoid && kind <= kGeluTanh);
  if (!is_known || args.alpha != 1 || args.beta != 1) return false;
  const Block block{static_cast<float16_t*>(args.data), args.stride, args.rows, args.columns};
  if (args.addend && !args.adds_last) add_rows(block, args);
  args.slopes ? apply_slopes(block, args.slopes) : activate(block, args.activation);
  if (args.addend && args.adds_last) add_rows(block, args);
  return true;
}

}  // namespace

ARMOPS_EXPORT(HalfFinish, HalfFinish{finish})

}  // namespace armops
