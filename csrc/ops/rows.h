// Walks the rows of several tensors at once, whatever their strides.
#pragma once

#include "ops/op.h"

namespace armops {

template <size_t Count>
class RowWalk {
 public:
  using Steps = std::array<Index, Count>;  // In elements, one for each tensor.

  // Dimensions are added from the outermost.
  void add(Index size, const Steps& strides) {
    if (size <= 1) return;
    bool continues = true;
    for (size_t i = 0; i < Count; ++i) {
      continues &= strides_[i] == size * strides[i];
      walks_[i].add(size, strides[i]);
    }
    run_ = continues ? run_ * size : size;
    rows_ *= size;
    strides_ = strides;
  }

  Index rows() const { return rows_; }
  // How many rows at a time are evenly spaced.
  Index run() const { return run_; }
  // From one row of a run to the next.
  Index stride(size_t tensor) const { return strides_[tensor]; }

  // Calls visit(rows, the offsets of the first) for each run of at most `limit` rows that are evenly spaced.
  template <class Visit>
  void for_each_run(Range rows, Index limit, Visit visit) const {
    for (Index begin = rows.begin, end; begin < rows.end; begin = end) {
      end = lesser(lesser(rows.end, begin + limit), round_down(begin, run_) + run_);
      Steps offsets;
      for (size_t i = 0; i < Count; ++i) offsets[i] = walks_[i].offset(begin);
      visit(Range{begin, end}, offsets);
    }
  }

 private:
  std::array<Walk, Count> walks_;
  Steps strides_ = {};
  Index rows_ = 1, run_ = 1;
};

// Whether the dimensions from `first` on lie as those of a contiguous tensor do.
inline bool is_dense_from(Index first, Integers sizes, Integers strides) {
  return has_strides(sizes.subspan(first), strides.subspan(first), contiguous_strides(sizes.subspan(first)));
}

// Rows shared among a few tasks for each thread, so that a slow core can be helped.
inline Split split_rows(Index rows, Index threads) {
  return {rows, 1, threads == 1 ? 1 : lesser(rows, threads * tuning::kTasksPerThread), 1};
}

inline float* floats_at(std::byte* data, Index offset) {
  return data ? reinterpret_cast<float*>(data) + offset : nullptr;
}

}  // namespace armops
