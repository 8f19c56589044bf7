#include "core/team.h"

namespace armops {

Split split_work(Index rows, Index units, Index max_rows, Index threads, Overheads overheads) {
  const Index fewest_row_parts = ceil_div(rows, max_rows);
  Split best{rows, units, fewest_row_parts, 1};
  if (threads == 1) return best;
  double least_time = 0;
  for (Index unit_parts = 1; unit_parts <= lesser(units, threads); ++unit_parts) {
    const Index waves = ceil_div(fewest_row_parts * unit_parts, threads);
    const Index row_parts = lesser(rows, waves * threads / unit_parts);
    const double time = double(waves) * (double(ceil_div(rows, row_parts)) + overheads.rows) *
                        (double(ceil_div(units, unit_parts)) + overheads.units);
    if (unit_parts == 1 || time < least_time) {
      least_time = time;
      best = {rows, units, row_parts, unit_parts};
    }
  }
  return best;
}

}  // namespace armops
