// Settles how a convolution will run and what memory it needs, without touching data, and then runs it.
#pragma once

#include <optional>
#include <string>

#include "conv/choose.h"
#include "conv/patches.h"

namespace armops {

class ConvPlan {
 public:
  // Takes the geometry, images and activation of `conv`, whose output is not empty. `use` is from choose_use.
  ConvPlan(const Kernels& kernels, const Convolution& conv, const Filter& filter, Form use, Index threads);

  Index scratch_bytes() const { return channel_bytes_ + threads_ * thread_bytes_; }
  // How the threads divide the layer, or its first patch.
  Split split() const;

  // `quantization` is for 8-bit inputs.
  void run(std::byte* output, const std::byte* prepared, const Tensor& bias, const Quantization& quantization,
           Launch launch) const;

 private:
  const Arithmetic& arithmetic() const { return use_.half ? *kernels_.half : *kernels_.single; }
  Staging staging() const;
  bool needs_patches(const Staging& staging) const;
  Index algorithm_scratch_bytes(const Convolution& conv) const;
  bool run_algorithm(const Convolution& conv, const Team& team) const;
  bool run_patches(const Convolution& whole, const Team& team) const;

  const Kernels& kernels_;
  Convolution conv_;
  Filter filter_;
  Form use_;
  std::optional<Patches> patches_;
  Index threads_, channel_bytes_, thread_bytes_;
};

std::string algorithm_name(const Filter& filter, Form use);
const char* isa_name(const Kernels& kernels, const Filter& filter, Form use);

}  // namespace armops
