#include "cpu/features.h"

#include <iterator>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace armops {
namespace {

[[maybe_unused]] constexpr uint32_t when(bool present, Feature feature) { return present ? uint32_t(feature) : 0; }

}  // namespace

#if defined(__x86_64__)

uint32_t cpu_features() {
  __builtin_cpu_init();
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  // The builtin also checks that the system saves the wide registers.
  return when(__builtin_cpu_supports("avx2"), kAvx2) | when(__builtin_cpu_supports("fma"), kFma) |
         when(ecx & bit_F16C, kF16c) | when(__builtin_cpu_supports("avx512f"), kAvx512f) |
         when(__builtin_cpu_supports("avx512bw"), kAvx512bw) | when(__builtin_cpu_supports("avx512vl"), kAvx512vl) |
         when(__builtin_cpu_supports("avx512dq"), kAvx512dq) | when(__builtin_cpu_supports("avx512vnni"), kAvx512vnni);
}

#elif defined(__aarch64__) && defined(__APPLE__)

uint32_t cpu_features() {
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof(value);
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value;
  };
  return kNeon | when(has("hw.optional.arm.FEAT_FP16"), kFp16) | when(has("hw.optional.arm.FEAT_DotProd"), kDotprod) |
         when(has("hw.optional.arm.FEAT_I8MM"), kI8mm) | when(has("hw.optional.arm.FEAT_BF16"), kBf16);
}

#elif defined(__aarch64__)

uint32_t cpu_features() {
  // Linux's HWCAP_ASIMDHP, HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older C libraries do not name.
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return kNeon | when(first >> 10 & 1, kFp16) | when(first >> 20 & 1, kDotprod) | when(second >> 13 & 1, kI8mm) |
         when(second >> 14 & 1, kBf16);
}

#else

uint32_t cpu_features() { return 0; }

#endif

std::vector<const char*> feature_names(uint32_t features) {
  constexpr const char* kNamesByBit[] = {"avx2",       "fma",  "f16c", "avx512f", "avx512bw", "avx512vl", "avx512dq",
                                         "avx512vnni", "neon", "fp16", "dotprod", "i8mm",     "bf16"};
  std::vector<const char*> names;
  for (size_t bit = 0; bit < std::size(kNamesByBit); ++bit) {
    if (features >> bit & 1) names.push_back(kNamesByBit[bit]);
  }
  return names;
}

}  // namespace armops
