// What every algorithm does with its sums, once they have their bias.
#pragma once

#include <optional>

#include "kernels/kernels.h"

namespace armops {

// Some pixels or rows of an output, by some channels, while they are in cache.
struct OutputBlock {
  std::byte* data;
  DType type;
  Index stride, rows, columns, first_channel;
  const std::byte* residual = nullptr;
  Index residual_stride = 0;
  std::optional<DType> residual_type = {};  // If it may differ.
};

// output = activation(alpha * sums + beta * residual), or with `residual_last`, activation(alpha * sums) + residual.
struct Epilogue {
  Activation activation = {};
  bool residual_last = false;
  const float* slopes = nullptr;  // A leaky ReLU's, for each channel.
  float alpha = 1, beta = 1;

  // Kernels can add a residual and then clamp, in registers. Taking the rest in a pass keeps them few.
  bool kernel_adds_residual() const { return !residual_last; }
  Clamp kernel_clamp() const { return clamp_of(activation); }
  bool needs_finish() const { return residual_last || !is_clamp(activation); }

  // What remains after such a kernel. There is no alpha or beta.
  void finish(const Kernels& kernels, const OutputBlock& block) const;
  // All of it, on bare sums.
  void apply(const Kernels& kernels, const OutputBlock& block) const;
};

}  // namespace armops
