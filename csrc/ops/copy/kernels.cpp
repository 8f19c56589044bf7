#include "ops/copy/kernels.h"

#include "kernels/simd/target.h"

namespace armops {
namespace {

using Word = uint32_t;

// One round of zips. On N vectors, log2(N) rounds interleave them, and log2(kLanes) rounds undo that.
template <int Count>
ARMOPS_INLINE void zip_round(U32 (&vectors)[Count]) {
  U32 zipped[Count];
  ARMOPS_UNROLL for (int i = 0; i < Count / 2; ++i) {
    zipped[2 * i] = zip<0>(vectors[i], vectors[i + Count / 2]);
    zipped[2 * i + 1] = zip<1>(vectors[i], vectors[i + Count / 2]);
  }
  ARMOPS_UNROLL for (int i = 0; i < Count; ++i) vectors[i] = zipped[i];
}

// Zips cannot make threes. Lane i of the result is lane source(i) of the three vectors, laid end to end.
template <class Source>
ARMOPS_INLINE U32 pick_from_three(const U32 (&vectors)[3], Source) {
  return [&]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    const U32 first_two = pick_lanes<(Source{}(I) % (2 * kLanes))...>(vectors[0], vectors[1]);
    return pick_lanes<(Source{}(I) < 2 * kLanes ? I : Source{}(I)-kLanes)...>(first_two, vectors[2]);
  }(std::make_integer_sequence<int, kLanes>{});
}

template <int Vector>
struct Interleaved {
  constexpr int operator()(int lane) const {
    return (Vector * kLanes + lane) % 3 * kLanes + (Vector * kLanes + lane) / 3;
  }
};

template <int Stream>
struct Deinterleaved {
  constexpr int operator()(int lane) const { return 3 * lane + Stream; }
};

template <template <int> class Source, int Span, int Count>
ARMOPS_INLINE void rearrange(U32 (&vectors)[Count]) {
  if constexpr (Count == 3) {
    const U32 before[] = {vectors[0], vectors[1], vectors[2]};
    unroll<3>([&](auto j) ARMOPS_LAMBDA { vectors[j] = pick_from_three(before, Source<decltype(j)::value>{}); });
  } else {
    ARMOPS_UNROLL for (int round = 1; round < Span; round *= 2) zip_round(vectors);
  }
}

// Covers [0, count) with vectors, of which the last may overlap the one before, or else with single values.
template <int Streams, class Vector, class Single>
ARMOPS_INLINE void cover(Index count, Vector vector, Single single) {
  if (count >= kLanes) {
    _Pragma("GCC unroll 2") for (Index i = 0; i + kLanes < count; i += kLanes) vector(i);
    return vector(count - kLanes);
  }
  for (Index i = 0; i < count; ++i) unroll<Streams>([&](auto j) ARMOPS_LAMBDA { single(i, j); });
}

template <int Streams, class Body>
ARMOPS_INLINE void for_each_layer(const StreamArgs& a, Body body) {
  const Word* from[Streams];
  ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) from[j] = reinterpret_cast<const Word*>(a.from[j]);
  Word* to = reinterpret_cast<Word*>(a.to);
  for (Index layer = 0; layer < a.layers; ++layer, to += a.to_layer_stride) {
    body(from, to);
    ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) from[j] += a.from_layer_strides[j];
  }
}

template <int Streams>
void interleave_of(const StreamArgs a) {
  for_each_layer<Streams>(a, [&](const Word* const* from, Word* to) ARMOPS_LAMBDA {
    const auto vector = [&](auto i) ARMOPS_LAMBDA {
      U32 vectors[Streams];
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) vectors[j] = load<U32>(from[j] + i);
      rearrange<Interleaved, Streams>(vectors);
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) store(to + i * Streams + j * kLanes, vectors[j]);
    };
    cover<Streams>(a.count, vector, [&](Index i, int j) ARMOPS_LAMBDA { to[i * Streams + j] = from[j][i]; });
  });
}

template <int Streams>
void deinterleave_of(const StreamArgs a) {
  for_each_layer<1>(a, [&](const Word* const* from, Word* to) ARMOPS_LAMBDA {
    const auto vector = [&](auto i) ARMOPS_LAMBDA {
      U32 vectors[Streams];
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) vectors[j] = load<U32>(*from + i * Streams + j * kLanes);
      rearrange<Deinterleaved, kLanes>(vectors);
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) store(to + j * a.stride + i, vectors[j]);
    };
    cover<Streams>(a.count, vector,
                   [&](Index i, int j) ARMOPS_LAMBDA { to[j * a.stride + i] = (*from)[i * Streams + j]; });
  });
}

template <int Streams>
void gather_of(const StreamArgs a) {
  for_each_layer<1>(a, [&](const Word* const* from, Word* to) ARMOPS_LAMBDA {
    _Pragma("GCC unroll 4") for (Index i = 0; i < a.count; ++i)
        __builtin_memcpy(to + i * Streams, *from + i * a.stride, Streams * sizeof(Word));
  });
}

void interleave(const StreamArgs& args) {
  with_constant<kMaxStreams - 1>(args.streams - 1, [&](auto more) { interleave_of<1 + more>(args); });
}

void deinterleave(const StreamArgs& args) {
  with_constant<kMaxStreams - 1>(args.streams - 1, [&](auto more) { deinterleave_of<1 + more>(args); });
}

void gather(const StreamArgs& args) {
  with_constant<kMaxStreams - 1>(args.streams - 1, [&](auto more) { gather_of<1 + more>(args); });
}

}  // namespace

ARMOPS_EXPORT(StreamKernels, (StreamKernels{interleave, deinterleave, gather}))

}  // namespace armops
