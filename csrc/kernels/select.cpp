#include "kernels/select.h"

#include <atomic>
#include <string>

#include "core/error.h"
#include "cpu/features.h"
#include "kernels/isa/exports.h"

namespace armops {
namespace {

template <Vectors Kind>
const Arithmetic* arithmetic() {
  static const Arithmetic arithmetic{exported_kernels<GemmKernel, Kind>(), exported_kernels<DepthwiseKernels, Kind>(),
                                     exported_kernels<WinogradKernels, Kind>()};
  return &arithmetic;
}

// Nothing of a candidate's may be called until its features are known to be present.
struct Candidate {
  const char* name;
  uint32_t features;
  Vectors vectors;
  const Arithmetic* (*single)();
  const Arithmetic* (*half)();
  const Int8Kernels* int8;
  const BFloat16Kernels* bfloat16;  // For a CPU that also has kBf16.
};

template <Vectors Kind>
constexpr Candidate candidate(const char* name, uint32_t features, const Int8Kernels* int8,
                              const Arithmetic* (*half)() = nullptr, const BFloat16Kernels* bfloat16 = nullptr) {
  return {name, features, Kind, arithmetic<Kind>, half, int8, bfloat16};
}

constexpr Candidate kPortableSet = candidate<Vectors::kPortable>("portable", 0, &kPortableInt8);

#if defined(__x86_64__)

constexpr uint32_t kAvx2Features = kAvx2 | kFma | kF16c;
constexpr uint32_t kAvx512Features = kAvx2Features | kAvx512f | kAvx512bw | kAvx512vl | kAvx512dq;
constexpr Candidate kCandidates[] = {
    candidate<Vectors::kAvx512>("avx512_vnni", kAvx512Features | kAvx512vnni, &kVnniInt8),
    candidate<Vectors::kAvx512>("avx512", kAvx512Features, &kAvx512Int8),
    candidate<Vectors::kAvx2>("avx2", kAvx2Features, &kAvx2Int8),
    kPortableSet,
};

#elif defined(__aarch64__)

// Cores have dot products and half-precision arithmetic together.
constexpr uint32_t kDotprodFeatures = kNeon | kFp16 | kDotprod;
constexpr Candidate kNeonSet = candidate<Vectors::kNeon>("neon", kNeon, &kNeonInt8);
constexpr Candidate kDotprodSet =
    candidate<Vectors::kNeon>("neon_dotprod", kDotprodFeatures, &kDotprodInt8, arithmetic<Vectors::kNeonHalf>);
constexpr Candidate kI8mmSet = candidate<Vectors::kNeon>("neon_i8mm", kDotprodFeatures | kI8mm, &kI8mmInt8,
                                                         arithmetic<Vectors::kNeonHalf>, &kNeonBFloat16);

#ifdef __APPLE__
// On Apple's cores SMMLA is reported to be slower than SDOT, and BFMMLA than float32.
constexpr Candidate kCandidates[] = {kDotprodSet, kI8mmSet, kNeonSet, kPortableSet};
#else
constexpr Candidate kCandidates[] = {kI8mmSet, kDotprodSet, kNeonSet, kPortableSet};
#endif

#else

constexpr Candidate kCandidates[] = {kPortableSet};

#endif

std::atomic<size_t> selected{0};

}  // namespace

const std::vector<Kernels>& available_kernels() {
  static const std::vector<Kernels> available = [] {
    const uint32_t present = cpu_features();
    const Caches caches = detect_caches();
    std::vector<Kernels> usable;
    for (const Candidate& each : kCandidates) {
      if (each.features & ~present) continue;
      usable.push_back({each.name, each.vectors, each.single(), each.half ? each.half() : nullptr,
                        present & kBf16 ? each.bfloat16 : nullptr, &kernels_for<Movement>(each.vectors), each.int8,
                        caches});
    }
    return usable;
  }();
  return available;
}

const Kernels& current_kernels() { return available_kernels()[selected.load(std::memory_order_relaxed)]; }

void select_kernels(std::string_view name) {
  std::string names;
  for (size_t i = 0; i < available_kernels().size(); ++i) {
    if (name == available_kernels()[i].name) return selected.store(i);
    names.append(i ? ", " : "").append(available_kernels()[i].name);
  }
  fail("TORCH_ARMOPS_ISA is '", name, "'; on this CPU it must be one of ", names);
}

}  // namespace armops
