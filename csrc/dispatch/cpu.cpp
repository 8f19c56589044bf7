#include "dispatch/cpu.h"

#include <algorithm>
#include <atomic>
#include <string>

#include "core/error.h"
#include "isa/exports.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace armops {
namespace {

struct Feature {
  const char* name;
  bool present;
};

struct Candidate {
  Kernels kernels;
  size_t features;  // It needs this many from the front of detect_features().
};

constexpr Candidate kPortable{{"portable", &kPortableSingle, nullptr, &kPortableMovement, &kPortableInt8}, 0};

#if defined(__x86_64__)

std::vector<Feature> detect_features() {
  __builtin_cpu_init();
  unsigned eax, ebx, ecx = 0, edx;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  // The builtin also checks that the system saves the wide registers.
#define FEATURE(name)                        \
  {                                          \
    name, bool(__builtin_cpu_supports(name)) \
  }
  return {FEATURE("avx2"),     FEATURE("fma"),       {"f16c", bool(ecx & bit_F16C)},
          FEATURE("avx512f"),  FEATURE("avx512bw"),  FEATURE("avx512vl"),
          FEATURE("avx512dq"), FEATURE("avx512vnni")};
#undef FEATURE
}

constexpr Candidate kCandidates[] = {
    {{"avx512_vnni", &kAvx512Single, nullptr, &kAvx512Movement, &kVnniInt8}, 8},
    {{"avx512", &kAvx512Single, nullptr, &kAvx512Movement, &kAvx512Int8}, 7},
    {{"avx2", &kAvx2Single, nullptr, &kAvx2Movement, &kAvx2Int8}, 3},
    kPortable,
};

#elif defined(__aarch64__)

constexpr Candidate kNeon{{"neon", &kNeonSingle, nullptr, &kNeonMovement, &kNeonInt8}, 1};
constexpr Candidate kDotprod{{"neon_dotprod", &kNeonSingle, &kNeonHalf, &kNeonMovement, &kDotprodInt8}, 3};
constexpr Candidate kI8mm{{"neon_i8mm", &kNeonSingle, &kNeonHalf, &kNeonMovement, &kI8mmInt8}, 4};

#ifdef __APPLE__

std::vector<Feature> detect_features() {
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof(value);
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value;
  };
  return {{"neon", true},
          {"fp16", has("hw.optional.arm.FEAT_FP16")},
          {"dotprod", has("hw.optional.arm.FEAT_DotProd")},
          {"i8mm", has("hw.optional.arm.FEAT_I8MM")}};
}

// SMMLA is reported to be slower than SDOT on Apple's cores.
constexpr Candidate kCandidates[] = {kDotprod, kI8mm, kNeon, kPortable};

#else

std::vector<Feature> detect_features() {
  // Linux's HWCAP_ASIMDHP, HWCAP_ASIMDDP and HWCAP2_I8MM, which older C libraries do not name.
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return {{"neon", true},
          {"fp16", bool(first >> 10 & 1)},
          {"dotprod", bool(first >> 20 & 1)},
          {"i8mm", bool(second >> 13 & 1)}};
}

constexpr Candidate kCandidates[] = {kI8mm, kDotprod, kNeon, kPortable};

#endif
#else

std::vector<Feature> detect_features() { return {}; }
constexpr Candidate kCandidates[] = {kPortable};

#endif

std::atomic<size_t> selected{0};

}  // namespace

std::vector<const char*> cpu_features() {
  std::vector<const char*> names;
  for (const Feature& feature : detect_features()) {
    if (feature.present) names.push_back(feature.name);
  }
  return names;
}

const std::vector<Kernels>& available_kernels() {
  static const std::vector<Kernels> available = [] {
    const std::vector<Feature> features = detect_features();
    const size_t present = std::ranges::find(features, false, &Feature::present) - features.begin();
    std::vector<Kernels> usable;
    for (const Candidate& candidate : kCandidates) {
      if (candidate.features <= present) usable.push_back(candidate.kernels);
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
