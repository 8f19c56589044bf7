// Settles how a convolution will run and what memory it needs, without touching data, and then runs it.
#pragma once

#include <optional>
#include <string>

#include "ops/convolution/choose.h"
#include "ops/convolution/narrow.h"
#include "ops/convolution/patches.h"
#include "ops/convolution/winograd_int8.h"
#include "ops/product/quantization.h"

namespace armops {

// The addresses of one run.
struct ConvAddresses {
  std::byte *input, *output, *residual;
  const std::byte* panels;
  const float* slopes;
  const std::byte* precomputed;
  std::byte* shared;  // The scratch for the whole team.
};

class ConvPlan {
 public:
  // Takes the geometry, use, images and epilogue of `conv`, whose output is not empty. Unless the weights are
  // fixed, a run may be given other panels than the precomputed data came from. `quantization` is for 8-bit inputs.
  ConvPlan(const Context& context, const ConvArgs& conv, const Filter& filter, bool has_fixed_weights,
           const Channels& bias, const Quantization& quantization, Algorithm wanted);

  const Needs& needs() const { return needs_; }
  double cycles() const { return cycles_; }
  // The outputs along each axis of an 8-bit layer's Winograd tile, or zero.
  Index integer_tile() const { return integer_winograd_ ? integer_winograd_->tile : 0; }
  // How the threads divide the layer, or its first patch.
  const Split& split() const { return split_; }

  void precompute(const Operands& operands, const std::byte* panels, std::byte* precomputed) const;
  void run(const ConvAddresses& addresses, const Team& team) const;

 private:
  std::unique_ptr<Product> make_product(const ConvArgs& staged, const Quantization& quantization) const;
  bool has_borders() const;
  Staging staging() const;
  bool needs_patches(const Staging& staging) const;
  bool run_patches(const ConvArgs& whole, const Team& team) const;

  const Kernels& kernels_;
  const IntegerWinograd* integer_winograd_;  // Takes the place of an 8-bit direct convolution, unless it is null.
  const ConvAlgorithm& algorithm_;
  ConvArgs conv_;
  Filter filter_;
  std::optional<Narrow> narrow_;
  Channels bias_;
  DType bias_type_;
  std::unique_ptr<Product> product_;
  std::optional<Patches> patches_;
  std::unique_ptr<ConvPlan> in_float32_;  // For half-precision Winograd, if it overflows or meets NaN.
  Needs needs_;
  Split split_;
  double cycles_;
  // The precomputed data is the product's, and then the others.
  Index product_bytes_, padded_bias_, float32_precomputed_;
  Index own_data_;  // Of an 8-bit algorithm that is not the direct one.
};

std::string algorithm_name(const Kernels& kernels, const Filter& filter, Form use);

}  // namespace armops
