#include "core/float_flags.h"

namespace armops {

constexpr int kWatched = FE_OVERFLOW | FE_UNDERFLOW;

void FloatFlags::Watch::start() {
  std::fegetexceptflag(&earlier_, kWatched);
  std::feclearexcept(kWatched);
}

void FloatFlags::Watch::stop() {
  if (const int raised = std::fetestexcept(kWatched)) flags_->raised_.fetch_or(raised, std::memory_order_relaxed);
  std::fesetexceptflag(&earlier_, kWatched);
}

}  // namespace armops
