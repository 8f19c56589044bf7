#include "core/fingerprint.h"

#include <bit>
#include <cstring>

namespace armops {
namespace {

constexpr Index kSamples = 64;
constexpr Index kSampleWords = 4;
constexpr Index kSampleBytes = kSampleWords * 8;

uint64_t mix(uint64_t hash, uint64_t word) { return std::rotl((hash ^ word) * 0x9E3779B97F4A7C15, 29); }

// The start of sample i among `places`. The first and last are always taken, and jitter keeps the others from all
// falling in one column.
Index sample_place(Index i, Index samples, Index places) {
  const Index gap = places / samples;
  return i == samples - 1 ? places - 1 : i * gap + ((i * 40503 & 0xffff) * gap >> 16);
}

uint64_t hash_dense(const std::byte* data, Index bytes) {
  const Index places = bytes / kSampleBytes, samples = lesser(places, kSamples);
  uint64_t lanes[kSampleWords] = {};
  const auto absorb = [&](Index start) {
    uint64_t words[kSampleWords];
    std::memcpy(words, data + start, kSampleBytes);
#pragma GCC unroll 4
    for (Index i = 0; i < kSampleWords; ++i) lanes[i] = mix(lanes[i], words[i]);
  };
  for (Index i = 0; i < samples; ++i) absorb(sample_place(i, samples, places) * kSampleBytes);
  absorb(bytes - kSampleBytes);
  return mix(mix(mix(mix(1, lanes[0]), lanes[1]), lanes[2]), lanes[3]);
}

}  // namespace

uint64_t fingerprint(const std::byte* data, Index element_size, Integers sizes, Integers strides) {
  Index count = 1, span = 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    count *= sizes[i];
    span += (sizes[i] - 1) * strides[i];
  }
  if (count == 0 || !data) return 0;
  if (count == span && count * element_size >= kSampleBytes) return hash_dense(data, count * element_size);
  Walk walk;
  for (size_t i = 0; i < sizes.size(); ++i) walk.add(sizes[i], strides[i]);
  const Index samples = lesser(count, kSamples * kSampleWords);
  uint64_t hash = 1;
  for (Index i = 0; i < samples; ++i) {
    uint64_t word = 0;
    std::memcpy(&word, data + walk.offset(sample_place(i, samples, count)) * element_size, lesser(element_size, 8));
    hash = mix(hash, word);
  }
  return hash;
}

}  // namespace armops
