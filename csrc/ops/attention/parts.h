// Keys that are divided among tasks. Each task attends to its part as if there were no other, and their outputs are
// then averaged, each by its share of the whole softmax.
#pragma once

#include <cmath>

#include "core/scratch.h"
#include "ops/attention/in_place/kernels.h"
#include "ops/attention/kernels.h"
#include "ops/attention/tuning.h"
#include "ops/op.h"

namespace armops {

class KeyParts {
 public:
  KeyParts() = default;
  // For that many rows in all, with outputs of that depth. It takes its room from `needs`.
  KeyParts(Index count, Index rows, Index depth, Needs& needs) : count_(count), depth_(depth) {
    if (count == 1) return;
    Offsets shared;
    shared.take(needs.shared_bytes);
    outputs_ = shared.take(rows * count * depth * sizeof(float));
    softmaxes_ = shared.take(rows * count * sizeof(RunningSoftmax));
    needs.shared_bytes = shared.total();
  }

  Index count() const { return count_; }
  // Whole panels, but for the last.
  Range keys_of(Index part, Index keys) const {
    const Range panels = share(ceil_div(keys, kPanel), count_, part);
    return {panels.begin * kPanel, lesser(keys, panels.end * kPanel)};
  }
  float* output(std::byte* shared, Index row, Index part) const {
    return buffer_at<float>(shared, outputs_) + (row * count_ + part) * depth_;
  }
  RunningSoftmax* softmaxes(std::byte* shared, Index row) const {
    return buffer_at<RunningSoftmax>(shared, softmaxes_) + row * count_;
  }

  // With `zeroes`, a row that saw no key gives zeros and not NaN.
  void merge(const InPlaceKernels& kernels, std::byte* shared, Index row, bool zeroes, float* merged) const {
    const RunningSoftmax* parts = softmaxes(shared, row);
    float peak = -kInfinity, total = 0, shares[tuning::kInPlaceTasks];
    for (Index i = 0; i < count_; ++i) peak = std::fmax(peak, parts[i].peak);
    for (Index i = 0; i < count_; ++i)
      total += shares[i] = parts[i].total == 0 ? 0 : parts[i].total * std::exp(parts[i].peak - peak);
    for (Index i = 0; i < count_; ++i) shares[i] = total == 0 && zeroes ? 0 : shares[i] / total;
    const std::byte* outputs = reinterpret_cast<std::byte*>(output(shared, row, 0));
    kernels.mix(shares, 0, 1, {outputs, DType::kFloat32, depth_, count_, depth_}, merged, false);
  }

 private:
  Index count_ = 1, depth_ = 0;
  Index outputs_ = 0, softmaxes_ = 0;  // In the shared scratch.
};

}  // namespace armops
