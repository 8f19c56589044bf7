// Settles how a convolution will run and what memory it needs, without touching data, and then runs it.
#pragma once

#include <optional>
#include <string>

#include "ops/convolution/choose.h"
#include "ops/convolution/patches.h"

namespace armops {

// The addresses of one run.
struct ConvAddresses {
  std::byte *input, *output, *residual;
  const std::byte* panels;
  const float* slopes;
  const std::byte* tables;
};

class ConvPlan {
 public:
  // Takes the geometry, use, images and epilogue of `conv`, whose output is not empty. Unless the weights are
  // fixed, a run may be given other panels than the tables were filled from.
  ConvPlan(const Context& context, const Convolution& conv, const Filter& filter, bool has_fixed_weights);

  const Needs& needs() const { return needs_; }
  double cycles() const { return cycles_; }
  // How the threads divide the layer, or its first patch.
  const Split& split() const { return split_; }

  // `quantization` is for 8-bit inputs.
  void fill_tables(const Operands& operands, const std::byte* panels, const Channels& bias,
                   const Quantization& quantization, std::byte* tables) const;
  void run(const ConvAddresses& addresses, const Team& team) const;

 private:
  // The start of an 8-bit layer's tables.
  struct Int8Tables {
    Int8Sums sums;
    Requantization requantization;
    uint8_t padding;
  };

  Staging staging() const;
  bool needs_patches(const Staging& staging) const;
  bool run_patches(const Convolution& whole, const Team& team) const;

  const Kernels& kernels_;
  const ConvAlgorithm& algorithm_;
  Convolution conv_;
  Filter filter_;
  bool is_narrow_;
  DType bias_type_;
  std::optional<Patches> patches_;
  std::unique_ptr<ConvPlan> in_float32_;  // For half-precision Winograd, if it overflows or meets NaN.
  Needs needs_;
  Split split_;
  double cycles_;
  Index bias_, scales_, packed_, packed_bytes_, float32_tables_;  // In the tables.
};

std::string algorithm_name(const Kernels& kernels, const Filter& filter, Form use);

}  // namespace armops
