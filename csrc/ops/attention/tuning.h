// The numbers that decide how a few queries attend to a long cache.
#pragma once

#include "cpu/tuning.h"

namespace armops::tuning {

// Up to this many rows read a long cache where it lies. Each score then costs a sum across lanes, so with few keys the
// limit is kUnpackedAttentionRows, unless the rows are the heads of one query.
constexpr Index kInPlaceRows = 16, kInPlaceKeys = 32;
// A block of keys, or of values, stays in L1 for all of the rows.
inline Index in_place_block_bytes(const Caches& caches) { return caches.l1 / 2; }
// Keys are cut into parts until there are this many tasks, whatever the threads, so that their number changes no bit.
constexpr Index kInPlaceTasks = 32;
// Starting and merging a part costs as much as about ten keys.
constexpr Index kMinPartKeys = 128;

}  // namespace armops::tuning
