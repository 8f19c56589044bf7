// Turns scales and zero points into the per-channel numbers that the 8-bit kernels take.
#pragma once

#include "ops/op.h"
#include "ops/product/panels.h"

namespace armops {

struct Quantization {
  Encoding input, weight, output, residual;
  Channels channel_scales;  // Replaces the weight's scale.
  bool rounds_once;
  std::optional<ActivationTable> table;
  float table_step;  // The width of its segments, in real values.

  // Takes a table as an operator's arguments have it: the first segment's number, the middles, and then the rises.
  void set_table(Integers values, double step);
};

// Kernels multiply inputs of one 8-bit type by signed weights, and these numbers make up the difference:
// sum((x - x0) * (w - w0)) = sum(x * w) - w0 * sum(x) + offset.
struct Int8Sums {
  uint8_t input_flip;
  int32_t weight_zero_point;
  const int32_t* offsets;                    // For each padded output. They include the bias.
  const std::byte* packed_panels = nullptr;  // If the kernel packs its panels, and they are packed already.
};

// `offsets` needs an int32 for each padded output. `depth` counts real taps, and the int32 bias, one row, may have no
// data.
Int8Sums prepare_sums(const Kernels& kernels, const Encoding& input, const Encoding& weight, const PanelLayout& layout,
                      Index depth, const std::byte* prepared, const Matrix& bias, int32_t* offsets);

constexpr Index kRequantizationBytesPerOutput = 16;

// Refuses a channel scale that is not positive and finite.
Requantization prepare_requantization(const Kernels& kernels, const Quantization& quantization,
                                      const Operands& operands, bool has_residual, Clamp clamp,
                                      const PanelLayout& layout, std::byte* storage);

}  // namespace armops
