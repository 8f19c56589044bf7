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

// The table that a `kernels.cpp` exports, such as the one in an operator's own folder.
template <class Table>
const Table& table_for([[maybe_unused]] Vectors vectors) {
#if defined(__x86_64__)
  if (vectors == Vectors::kAvx512) return exported_table<Table, Vectors::kAvx512>();
  if (vectors == Vectors::kAvx2) return exported_table<Table, Vectors::kAvx2>();
#elif defined(__aarch64__)
  if (vectors == Vectors::kNeon) return exported_table<Table, Vectors::kNeon>();
#endif
  return exported_table<Table, Vectors::kPortable>();
}

// The half-precision table of an `arithmetic.cpp` or a `half.cpp`, or null on a CPU that cannot run it.
template <class Table>
const Table* half_table_for([[maybe_unused]] const Kernels& kernels) {
#if defined(__aarch64__)
  if (kernels.half) return &exported_table<Table, Vectors::kNeonHalf>();
#endif
  return nullptr;
}

}  // namespace armops
