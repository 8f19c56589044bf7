// The vectors that this file is being compiled for, which the build names in ARMOPS_VECTORS.
#pragma once

#if defined(ARMOPS_AVX512)
#include "kernels/simd/avx512.h"
#elif defined(ARMOPS_AVX2)
#include "kernels/simd/avx2.h"
#elif defined(ARMOPS_NEON) || defined(ARMOPS_NEON_HALF)
#include "kernels/simd/neon.h"
#else
#include "kernels/simd/portable.h"
#endif

namespace armops {
namespace {

// What an `arithmetic.cpp` computes in. A `kernels.cpp` is compiled for float32 alone.
#ifdef ARMOPS_NEON_HALF
using Real = F16;
constexpr DType kRealType = DType::kFloat16;
#else
using Real = F32;
constexpr DType kRealType = DType::kFloat32;
#endif

}  // namespace
}  // namespace armops

// Hands a constant family of kernels to kernels_for. Use it in namespace armops.
#define ARMOPS_EXPORT(Family, family)                                 \
  template <>                                                         \
  const Family& exported_kernels<Family, Vectors::ARMOPS_VECTORS>() { \
    static constexpr Family kExported = family;                       \
    return kExported;                                                 \
  }
