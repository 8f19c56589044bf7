// How the tiled depthwise kernels move a vector of channels.
#pragma once

#include "kernels/simd/vector.h"

namespace armops {
namespace {

// With masks, a partial vector costs no more than a whole one. Without them, these take only whole vectors.
template <class V>
constexpr bool kMasksChannels = kLanesOf<V> == 16;

template <class V>
struct ChannelVector {
  using T = Scalar<V>;
  Index lanes;

  ARMOPS_INLINE explicit ChannelVector(Index channels_left) : lanes(lesser(channels_left, kLanesOf<V>)) {}

  ARMOPS_INLINE V read(const T*& pixel, Index to_next) const {
    if constexpr (!kMasksChannels<V>) return load_and_advance<V>(pixel, to_next);
    const V value = Partial<V>::load(pixel, lanes);
    advance(pixel, to_next);
    return value;
  }
  ARMOPS_INLINE void write(T*& pixel, Index to_next, V value) const {
    if constexpr (!kMasksChannels<V>) return store_and_advance(pixel, to_next, value);
    Partial<V>::store(pixel, value, lanes);
    advance(pixel, to_next);
  }
};

}  // namespace
}  // namespace armops
