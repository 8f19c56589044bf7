#include "ops/copy/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/simd/runs.h"
#include "kernels/simd/transpose.h"

namespace armops {
namespace {

using Shorts = uint16_t __attribute__((vector_size(16)));

// Zips cannot make threes. Lane i of the result is lane source(i) of the three vectors, laid end to end.
template <class V, class Source>
ARMOPS_INLINE V pick_from_three(const V (&vectors)[3], Source) {
  constexpr int kWidth = kLanesOf<V>;
  return [&]<int... I>(std::integer_sequence<int, I...>) ARMOPS_LAMBDA {
    const V first_two = pick_lanes<(Source{}(I) % (2 * kWidth))...>(vectors[0], vectors[1]);
    return pick_lanes<(Source{}(I) < 2 * kWidth ? I : Source{}(I)-kWidth)...>(first_two, vectors[2]);
  }(std::make_integer_sequence<int, kWidth>{});
}

template <int Vector, int Width>
struct Interleaved {
  constexpr int operator()(int lane) const { return (Vector * Width + lane) % 3 * Width + (Vector * Width + lane) / 3; }
};

template <int Stream, int>
struct Deinterleaved {
  constexpr int operator()(int lane) const { return 3 * lane + Stream; }
};

template <template <int, int> class Source, int Span, class V, int Count>
ARMOPS_INLINE void rearrange(V (&vectors)[Count]) {
  if constexpr (Count == 3) {
    const V before[] = {vectors[0], vectors[1], vectors[2]};
    unroll<3>([&](auto j)
                  ARMOPS_LAMBDA { vectors[j] = pick_from_three(before, Source<decltype(j)::value, kLanesOf<V>>{}); });
  } else {
    ARMOPS_UNROLL for (int round = 1; round < Span; round *= 2) zip_round(vectors);
  }
}

template <class V, int Streams>
ARMOPS_INLINE void store_interleaved(Scalar<V>* to, V (&vectors)[Streams]) {
#ifdef ARMOPS_NEON  // It has instructions for threes, where table lookups would need copies.
  if constexpr (Streams == 3) {
    const std::conditional_t<sizeof(*to) == 4, uint32x4x3_t, uint16x8x3_t> three{{vectors[0], vectors[1], vectors[2]}};
    if constexpr (sizeof(*to) == 4) {
      vst3q_u32(to, three);
    } else {
      vst3q_u16(to, three);
    }
    return;
  }
#endif
  rearrange<Interleaved, Streams>(vectors);
  ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) store(to + j * kLanesOf<V>, vectors[j]);
}

// Covers [0, count) with vectors, of which the last may overlap the one before, or else with single values.
template <int Streams, int Width, class Vector, class Single>
ARMOPS_INLINE void cover(Index count, Vector vector, Single single) {
  if (count >= Width) {
    _Pragma("GCC unroll 2") for (Index i = 0; i + Width < count; i += Width) vector(i);
    return vector(count - Width);
  }
  for (Index i = 0; i < count; ++i) unroll<Streams>([&](auto j) ARMOPS_LAMBDA { single(i, j); });
}

template <class Word, int Streams, class Body>
ARMOPS_INLINE void for_each_layer(const StreamArgs& a, Body body) {
  const Word* from[Streams];
  ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) from[j] = reinterpret_cast<const Word*>(a.from[j]);
  Word* to = reinterpret_cast<Word*>(a.to);
  for (Index layer = 0; layer < a.layers; ++layer, to += a.to_layer_stride) {
    body(from, to);
    ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) from[j] += a.from_layer_strides[j];
  }
}

template <class V, int Streams, class Word = Scalar<V>, int Width = kLanesOf<V>>
void interleave_of(const StreamArgs a) {
  for_each_layer<Word, Streams>(a, [&](const Word* const* from, Word* to) ARMOPS_LAMBDA {
    const auto vector = [&](auto i) ARMOPS_LAMBDA {
      V vectors[Streams];
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) vectors[j] = load<V>(from[j] + i);
      store_interleaved(to + i * Streams, vectors);
    };
    cover<Streams, Width>(a.count, vector, [&](Index i, int j) ARMOPS_LAMBDA { to[i * Streams + j] = from[j][i]; });
  });
}

template <class V, int Streams, class Word = Scalar<V>, int Width = kLanesOf<V>>
void deinterleave_of(const StreamArgs a) {
  const auto start_of = [&](int j) ARMOPS_LAMBDA { return j / 2 * a.pair_stride + j % 2 * a.stride; };
  for_each_layer<Word, 1>(a, [&](const Word* const* from, Word* to) ARMOPS_LAMBDA {
    const auto vector = [&](auto i) ARMOPS_LAMBDA {
      V vectors[Streams];
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) vectors[j] = load<V>(*from + i * Streams + j * Width);
      rearrange<Deinterleaved, Width>(vectors);
      ARMOPS_UNROLL for (int j = 0; j < Streams; ++j) store(to + start_of(j) + i, vectors[j]);
    };
    cover<Streams, Width>(a.count, vector,
                          [&](Index i, int j) ARMOPS_LAMBDA { to[start_of(j) + i] = (*from)[i * Streams + j]; });
  });
}

template <class Word, int Streams>
void gather_of(const StreamArgs a) {
  for_each_layer<Word, 1>(a, [&](const Word* const* from, Word* to) ARMOPS_LAMBDA {
    _Pragma("GCC unroll 4") for (Index i = 0; i < a.count; ++i)
        __builtin_memcpy(to + i * Streams, *from + i * a.stride, Streams * sizeof(Word));
  });
}

// Calls body(a vector of the elements, the streams as a constant).
template <class Body>
ARMOPS_INLINE void with_streams(const StreamArgs& args, Body body) {
  with_constant<kMaxStreams - 1>(args.streams - 1, [&](auto more) {
    constexpr std::integral_constant<int, 1 + decltype(more)::value> kStreams;
    args.element_size == 4 ? body(U32{}, kStreams) : body(Shorts{}, kStreams);
  });
}

void interleave(const StreamArgs& args) {
  with_streams(args, [&]<class V>(V, auto streams) { interleave_of<V, streams>(args); });
}

void deinterleave(const StreamArgs& args) {
  with_streams(args, [&]<class V>(V, auto streams) { deinterleave_of<V, streams>(args); });
}

void gather(const StreamArgs& args) {
  with_streams(args, [&]<class V>(V, auto streams) { gather_of<Scalar<V>, streams>(args); });
}

// Covers each row with the widest pieces that fit, of which the last overlaps the one before. With `Fills`, all of a
// row is its first value.
template <class Word, bool Fills, int Width = sizeof(U32) / sizeof(Word)>
void rows_in_pieces(const RowsArgs& shared) {
  if constexpr (Width > 2) {
    if (shared.columns < Width) return rows_in_pieces<Word, Fills, Width / 2>(shared);
  }
  typedef Word Piece __attribute__((vector_size(Width * sizeof(Word))));
  const RowsArgs a = shared;
  const Word* from = reinterpret_cast<const Word*>(a.from);
  Word* to = reinterpret_cast<Word*>(a.to);
  for (Index left = a.rows, last = a.columns - Width; left > 0; --left, from += a.row_stride, to += a.to_stride) {
    const Piece end = Fills ? splat<Piece>(*from) : load<Piece>(from + last);
    const auto piece = [&](Index i, Index) ARMOPS_LAMBDA { return Fills ? end : load<Piece>(from + i); };
    if constexpr (sizeof(Piece) == sizeof(U32)) {
      if (last < 0) __builtin_unreachable();
      fill_run<Piece>(to, a.columns, piece);
    } else {
      store(to, piece(0, Width));
      store(to + last, end);
    }
  }
}

template <class Word>
void rows_of(const RowsArgs& shared) {
  const RowsArgs a = shared;
  if (a.columns > 1 && a.column_stride == 1) return rows_in_pieces<Word, false>(a);
  if (a.columns > 1 && a.column_stride == 0) return rows_in_pieces<Word, true>(a);
  const auto move = [&](Index row, Index column) ARMOPS_LAMBDA {
    const Word* from = reinterpret_cast<const Word*>(a.from) + row * a.row_stride + column * a.column_stride;
    store(reinterpret_cast<Word*>(a.to) + row * a.to_stride + column, load<Word>(from));
  };
  constexpr Index kShortRow = 8;
  if (a.columns < lesser(a.rows, kShortRow)) {
    for (Index column = 0; column < a.columns; ++column) {
      _Pragma("GCC unroll 4") for (Index row = 0; row < a.rows; ++row) move(row, column);
    }
    return;
  }
  for (Index row = 0; row < a.rows; ++row) {
    _Pragma("GCC unroll 4") for (Index column = 0; column < a.columns; ++column) move(row, column);
  }
}

void rows(const RowsArgs& args) {
  if (args.element_size <= 2) return args.element_size == 1 ? rows_of<uint8_t>(args) : rows_of<uint16_t>(args);
  args.element_size == 4 ? rows_of<uint32_t>(args) : rows_of<uint64_t>(args);
}

}  // namespace

ARMOPS_EXPORT(StreamKernels, (StreamKernels{interleave, deinterleave, gather, rows}))

}  // namespace armops
