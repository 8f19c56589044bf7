#include "ops/op.h"

#include "core/scratch.h"

namespace armops {

Index Context::useful_threads(double cycles) const {
  if (cycles < thread_costs.team) return 1;
  const double worthwhile = cycles / thread_costs.member;
  return worthwhile >= double(threads) ? threads : greater(1, Index(worthwhile));
}

Dims Context::output_strides(Integers sizes, Index adjacent_dim, const Dims& own) const {
  if (wanted_strides.empty() || (wanted_strides[adjacent_dim] != 1 && sizes[adjacent_dim] > 1)) return own;
  Dims strides(wanted_strides);
  strides[adjacent_dim] = 1;
  return strides;
}

void run_once(const Op& op, std::byte* const* slots, std::byte* output, const Context& context, Launch launch,
              FloatFlags* flags) {
  const FloatFlags::Watch watch(flags);
  const Needs& needs = op.needs;
  Refusal refusal;
  const Operands operands{slots, output, reserve_outer_scratch(needs.precomputed_bytes),
                          reserve_scratch(needs.scratch_bytes()), &refusal};
  const double cycles = tuning::kPrepareCycles * double(needs.precomputed_bytes) / 4;
  op.precompute(operands, {context.useful_threads(cycles), launch, nullptr, 0});
  op.run(operands, needs.team(operands.shared, launch, nullptr, flags));
  refusal.raise_if_reported();
}

}  // namespace armops
