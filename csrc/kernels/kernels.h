// All that one instruction set gives the operators, and the caches that they size their blocks by.
#pragma once

#include "cpu/caches.h"
#include "kernels/depthwise/contract.h"
#include "kernels/int8/contract.h"
#include "kernels/precision/contract.h"
#include "kernels/winograd/contract.h"

namespace armops {

// Kernels whose operands and sums are all of one floating-point type.
struct Arithmetic {
  const GemmKernel& gemm;
  const DepthwiseKernels& depthwise;
  const WinogradKernels& winograd;

  DType type() const { return gemm.sums; }
};

struct Kernels {
  const char* name;
  Vectors vectors;  // Of float32.
  const Arithmetic* single;
  const Arithmetic* half;           // Null without half-precision arithmetic.
  const BFloat16Kernels* bfloat16;  // Null without BFMMLA.
  const Movement* movement;
  const Int8Kernels* int8;
  Caches caches;
};

// The family that a `kernels.cpp` exports, such as the one in an operator's own folder.
template <class Family>
const Family& kernels_for([[maybe_unused]] Vectors vectors) {
#if defined(__x86_64__)
  if (vectors == Vectors::kAvx512) return exported_kernels<Family, Vectors::kAvx512>();
  if (vectors == Vectors::kAvx2) return exported_kernels<Family, Vectors::kAvx2>();
#elif defined(__aarch64__)
  if (vectors == Vectors::kNeon) return exported_kernels<Family, Vectors::kNeon>();
#endif
  return exported_kernels<Family, Vectors::kPortable>();
}

// The half-precision family of an `arithmetic.cpp` or a `half.cpp`, or null on a CPU that cannot run it.
template <class Family>
const Family* half_kernels_for([[maybe_unused]] const Kernels& kernels) {
#if defined(__aarch64__)
  if (kernels.half) return &exported_kernels<Family, Vectors::kNeonHalf>();
#endif
  return nullptr;
}

}  // namespace armops
