// Picks a convolution's algorithm by its estimated cost.
#pragma once

#include "ops/convolution/algorithms.h"

namespace armops {

// The numbers are in saved programs.
enum class Algorithm { kAutomatic, kDirect, kWinograd, kDepthwise, kCount };

struct Preferences {
  Algorithm algorithm = Algorithm::kAutomatic;
  bool fast_math = false;
  Index tile = 0;  // The outputs of the Winograd tile to use, or zero for any.
  // For tuning: this many places down the forms that are worth timing, cheapest first, or the last of them.
  Index runner_up = 0;
  // For a model that must save memory: the cycles of each call that one byte of prepared weights is worth.
  double byte_price = 0;
  // Threads divide the arithmetic among them, but share the memory that the weights come from.
  Index threads = 1;
};

// Refuses an algorithm or a tile that the layer cannot have. With `single_use`, preparing counts towards the cost.
Form choose_form(const Kernels& kernels, const Geometry& geometry, const Filter& filter, const Preferences& preferences,
                 bool single_use);

// A direct convolution on taps that are packed so.
Form direct_form(const Kernels& kernels, DType weights, Packing packing, bool fast_math);

// The best way to use weights that were prepared for another size, or on another CPU.
Form choose_use(const Kernels& kernels, const Geometry& geometry, DType weights, Form prepared,
                const Preferences& preferences);

}  // namespace armops
