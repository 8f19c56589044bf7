// The numbers that decide a recurrence's speed.
#pragma once

#include "core/arithmetic.h"

namespace armops::tuning {

// Fetching a step's weights costs as much as multiplying this many more rows by them.
constexpr double kStepWeightRows = 2;
// For one vector of one gate.
constexpr double kGateCycles = 12;
// Sequences that step together. More would gain nothing from sharing the weights, and push them out of L2.
constexpr Index kMaxStepRows = 48;
// A step with more rows hides its own misses.
constexpr Index kMaxPrefetchedRows = 3;
// A block of float32 weights is one tile for a single row. The smaller it is, the more of it the next step finds in L1.
inline Index step_columns(Index lanes) { return greater(64, 8 * lanes); }
// Products of 8 or 16 bits take longer to start.
constexpr Index kNarrowStepColumns = 256;
// Sharing each step among threads costs this part of what a team needs to repay it.
constexpr double kStepSharingCost = 0.25;

}  // namespace armops::tuning
