// Brings 8-bit operands into the layouts that the products read.
#pragma once

#include "kernels/int8/requantize.h"

namespace armops {
namespace {

constexpr int32_t kFourOnes = 0x01010101;

// Adds to each lane the four products of its bytes.
template <class Product>
ARMOPS_INLINE I32 add_quads(I32 sum, I32 inputs, I32 weights) {
  return Product::add(sum, Product::operand(inputs), Product::operand(weights));
}

// Puts byte i of each of the four rows side by side in lane i.
template <class V>
ARMOPS_INLINE void to_quads(Bytes a, Bytes b, Bytes c, Bytes d, V (&quads)[kPanelVectors]) {
  if constexpr (sizeof(V) == sizeof(Bytes)) {
    const Bytes low_ac = zip<0>(a, c), high_ac = zip<1>(a, c), low_bd = zip<0>(b, d), high_bd = zip<1>(b, d);
    quads[0] = V(zip<0>(low_ac, low_bd));
    quads[1] = V(zip<1>(low_ac, low_bd));
    quads[2] = V(zip<0>(high_ac, high_bd));
    quads[3] = V(zip<1>(high_ac, high_bd));
  } else {
    const Bytes rows[] = {a, b, c, d};
    ARMOPS_UNROLL for (int y = 0; y < 4; ++y) {
      V wide[kPanelVectors];
      widen(rows[y], wide);
      ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) quads[v] = (y ? quads[v] : V{}) | (wide[v] & 0xff) << 8 * y;
    }
  }
}

ARMOPS_INLINE void store_quads(void* address, Bytes a, Bytes b, Bytes c, Bytes d) {
  IntPanel quads = {};
  to_quads(a, b, c, d, quads);
  store_panel(address, quads, kPanel);
}

inline void pack_int8(void* panel, Index depth, uint8_t flip, int32_t* column_sums) {
  IntPanel sums = {}, quads;
  const int8_t mask = int8_t(flip);
  for (Bytes* rows = static_cast<Bytes*>(panel); depth > 0; depth -= 4, rows += 4) {
    const auto row = [&](int i) { return load<Bytes>(rows + i) ^ mask; };
    store_quads(rows, row(0), row(1), row(2), row(3));
    load_panel(rows, quads);
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) sums[v] = dot_quads(sums[v], quads[v], splat<I32>(kFourOnes));
  }
  store_panel(column_sums, sums, kPanel);
}

// Pieces of the widest Word that fits cover each segment, the last overlapping the one before.
template <bool Flips, class Word>
void gather_words(const Int8Product& shared, Word mask, uint8_t* rows) {
  const Word flip = Flips ? mask : Word{};
  const Int8Product source = shared;
  const Index stride = round_up(source.segments * source.depth, 8), last = source.depth - sizeof(Word);
  for (Index row = 0; row < source.rows; ++row) store(rows + (row + 1) * stride - 8, uint64_t{});
  for (Index segment = 0; segment < source.segments; ++segment) {
    const void* const* pointers = source.a + segment * source.pointer_stride;
    uint8_t* to = rows + segment * source.depth;
    const auto copy_rows = [&](Index pieces_end) ARMOPS_LAMBDA {
      _Pragma("GCC unroll 2") for (Index row = 0; row < source.rows; ++row, to += stride) {
        const uint8_t* from = static_cast<const uint8_t*>(pointers[row]) + source.a_offset;
        for (Index i = 0; i < pieces_end; i += sizeof(Word)) store(to + i, Word(load<Word>(from + i) ^ flip));
        store(to + last, Word(load<Word>(from + last) ^ flip));
      }
    };
    last <= Index{sizeof(Word)} ? copy_rows(1) : copy_rows(last);  // A first layer's segments need no loop.
  }
}

inline void gather(const Int8Product& source, uint8_t flip, uint8_t* rows) {
  typedef uint8_t Widest __attribute__((vector_size(4 * kLanes)));
  if (source.depth >= Index{sizeof(Widest)})
    return (flip ? gather_words<true, Widest> : gather_words<false, Widest>)(source, splat<Widest>(flip), rows);
  if (source.depth >= 16) return gather_words<true>(source, splat<Bytes>(int8_t(flip)), rows);
  if (source.depth >= 8) return gather_words<true>(source, flip * uint64_t{0x0101010101010101}, rows);
  if (source.depth >= 4) return gather_words<true>(source, flip * uint32_t{kFourOnes}, rows);
  gather_words<true>(source, flip, rows);
}

template <class Product>
void subtract_row_sums(const void* const* rows, Index count, Index depth, int32_t factor, int32_t* sums, Index stride,
                       Index columns) {
  for (Index row = 0; row < count; ++row, sums += stride) {
    const int32_t* quads = static_cast<const int32_t*>(rows[row]);
    I32 total{};
    for (Index i = 0; i < depth / 4; i += kLanes) {
      total = add_quads<Product>(total, load_first<I32>(quads + i, depth / 4 - i), splat<I32>(kFourOnes));
    }
    const I32 excess = I32(splat<U32>(sum_lanes(U32(total)) * uint32_t(factor)));
    for (Index i = 0; i < columns; i += kLanes) {
      store_first(sums + i, subtract(load_first<I32>(sums + i, columns - i), excess), columns - i);
    }
  }
}

}  // namespace
}  // namespace armops
