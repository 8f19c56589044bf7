// The 8-bit GEMM, over any kind of tile. A tile has kRows and kVectors, and these:
//   start(offsets)                  sets each row's sums;
//   add<Depth>(a, k, b, panel_bytes)  adds the products of that many bytes of each row from k on, and advances b;
//   sum(row, vector).
#pragma once

#include "kernels/int8/writers.h"

namespace armops {
namespace {

constexpr int kWordBytes = 4 * kPanel;  // Of one panel, for four of the depth.

// Multiplies each word of a, in every lane, by vectors of b.
template <class Product, int Rows, int Vectors>
struct BroadcastTile {
  static constexpr int kRows = Rows, kVectors = Vectors;
  typename Product::Sum sums[Rows][Vectors];

  ARMOPS_INLINE void start(const int32_t* offsets) {
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = Product::start(load<I32>(offsets + v * kLanes));
    }
  }

  template <int Depth>
  ARMOPS_INLINE void add(const std::byte* const (&a)[Rows], Index k, const std::byte*& b, Index panel_bytes) {
    ARMOPS_UNROLL for (int word = 0; word < Depth / 4; ++word) {
      typename Product::Operand weights[Vectors];
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        weights[v] = Product::operand(
            load<I32>(b + word * kWordBytes + v / kPanelVectors * panel_bytes + v % kPanelVectors * sizeof(I32)));
      }
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto values = Product::operand(splat<I32>(load<int32_t>(a[r] + k + 4 * word)));
        ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = Product::add(sums[r][v], values, weights[v]);
          settle(sums[r][v]);
        }
      }
    }
    advance(b, Depth * kPanel);
  }

  ARMOPS_INLINE I32 sum(int r, int v) const { return Product::total(sums[r][v]); }
};

// The tiles of a product share the prefetching of the next block of b.
class Prefetcher {
 public:
  ARMOPS_INLINE Prefetcher(const Int8Product& p, Index tile_rows)
      : place_(p.next_b ? p.next_b : p.b), step_(p.next_b ? lesser(kCacheLine, 16 * kPanel * tile_rows / p.rows) : 0) {}

  // For 16 of the depth.
  template <int Panels>
  ARMOPS_INLINE void fetch() {
    ARMOPS_UNROLL for (int i = 0; i < Panels; ++i) __builtin_prefetch(place_ + i * kCacheLine, 0, 2);
    advance(place_, Panels * step_);
  }

 private:
  const std::byte* place_;
  Index step_;
};

template <class Tile>
ARMOPS_INLINE void accumulate(Tile& tile, const Int8Product& p, Index row, size_t column, Prefetcher& prefetcher) {
  const std::byte* b = p.b + column / kPanel * p.panel_bytes + column % kPanel * 4;
  const void* const* pointers = p.a + row;
  const Index whole = p.a_offset + (p.depth & -16);
  Index segments = p.segments;
  do {
    const std::byte* a[Tile::kRows];
    ARMOPS_UNROLL for (int r = 0; r < Tile::kRows; ++r) a[r] = static_cast<const std::byte*>(pointers[r]);
    pointers += p.pointer_stride;
    Index k = p.a_offset;
    for (; k != whole; k += 16) {
      if (Tile::kRows > 2) prefetcher.fetch<ceil_div(Tile::kVectors, kPanelVectors)>();
      tile.template add<16>(a, k, b, p.panel_bytes);
    }
    if (p.depth & 12) {
      if (p.depth & 8) tile.template add<8>(a, k, b, p.panel_bytes);
      if (p.depth & 4) tile.template add<4>(a, k + (p.depth & 8), b, p.panel_bytes);
    }
    b += p.skipped_bytes;
  } while (--segments);
}

// `Tile` has the shape that is given. A full one is MaxRows by MaxVectors.
template <template <int, int> class Tile, int MaxRows, int MaxVectors>
struct Int8Gemm {
  static constexpr int kHalf = MaxVectors / 2;

  // Makes each tile of those rows that needs over half of the vectors, or any that is left for the narrowest. Returns
  // the column that it reached.
  template <int Rows, int Vectors>
  [[gnu::noinline]] static Index sum_tiles(const Int8Product& shared, Index row, Index column, int32_t* sums,
                                           Index stride, Prefetcher& shared_prefetcher) {
    constexpr Index kColumns = Vectors * kLanes;
    constexpr Index kFewest = Vectors > MaxVectors ? kColumns - kLanes : Vectors > kHalf ? kHalf * kLanes : 0;
    const Int8Product p = shared;
    Prefetcher prefetcher = shared_prefetcher;
    // A tile may not reach into a panel that has none of its columns.
    for (; p.columns - column > greater(kFewest, kColumns - kPanel); column += kColumns) {
      Tile<Rows, Vectors> tile;
      tile.start(p.offsets + column);
      accumulate(tile, p, row, column, prefetcher);
      int32_t spare[Rows][kColumns];
      const bool is_whole = p.columns - column >= kColumns;
      int32_t* to = is_whole ? sums + row * stride + column : spare[0];
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r, advance(to, is_whole ? stride : kColumns)) {
        ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) store(to + v * kLanes, tile.sum(r, v));
      }
      if (!is_whole) copy_sums(spare[0], kColumns, sums + row * stride + column, stride, Rows, p.columns - column);
    }
    shared_prefetcher = prefetcher;
    return column;
  }

  [[gnu::noinline]] static void copy_sums(const int32_t* from, Index from_stride, int32_t* to, Index to_stride,
                                          Index rows, Index columns) {
    for (; rows > 0; --rows, from += from_stride, to += to_stride) {
      for (Index i = 0; i < columns; i += kLanes) store_first(to + i, load<I32>(from + i), columns - i);
    }
  }

  template <int Rows>
  ARMOPS_INLINE static void sum_rows(const Int8Product& p, Index row, int32_t* sums, Index stride,
                                     Prefetcher& prefetcher) {
    Index column = 0;
    // Few rows need more columns to hide the latency of their multiplies.
    if constexpr (3 * Rows <= MaxRows) column = sum_tiles<Rows, 2 * MaxVectors>(p, row, 0, sums, stride, prefetcher);
    column = sum_tiles<Rows, MaxVectors>(p, row, column, sums, stride, prefetcher);
    if (column < p.columns) column = sum_tiles<Rows, kHalf>(p, row, column, sums, stride, prefetcher);
    if constexpr (kHalf > kPanelVectors) {
      if (column < p.columns) sum_tiles<Rows, kPanelVectors>(p, row, column, sums, stride, prefetcher);
    }
  }

  static void sum(const Int8Product& p, int32_t* sums, Index stride) {
    Prefetcher prefetcher(p, MaxRows);
    for (Index row = 0, rows; row < p.rows; row += rows) {
      // A last tile of a row or two would run at a fraction of the speed.
      const Index left = p.rows - row;
      rows = MaxRows == 6 && (left == 7 || left == 8) ? 4 : lesser(MaxRows, left);
      with_constant<MaxRows>(
          rows, [&](auto count) ARMOPS_LAMBDA { sum_rows<decltype(count)::value>(p, row, sums, stride, prefetcher); });
    }
  }

  template <class Writer, int Vectors>
  [[gnu::noinline]] static void write_tiles(const Int8Product& p, const Requantization& q, const Int8Target& target,
                                            Range columns) {
    Prefetcher prefetcher(p, MaxRows);
    Writer constants(q);
    Index row = 0, column = columns.begin;
    Tile<MaxRows, Vectors> tile;
    tile.start(p.offsets + column);
    do {
      accumulate(tile, p, row, column, prefetcher);
      const Writer* kept = &constants;
      asm volatile("" : "+r"(kept));  // The sums need every register until now.
      Writer writer = *kept;
      RowWriter<Writer> rows(q, target, row, column, Vectors * kLanes);
      ARMOPS_UNROLL for (int r = 0; r < MaxRows; ++r) {
        const IntGroup sums{tile.sum(r, 0), tile.sum(r, 1 % Vectors), tile.sum(r, 2 % Vectors),
                            tile.sum(r, 3 % Vectors)};
        rows.write(writer, sums);
      }
      // The next tile's loads overlap this one's arithmetic.
      column += Vectors * kLanes;
      const Index is_last = column == columns.end;
      row += is_last * MaxRows;
      column -= is_last * length(columns);
      tile.start(p.offsets + column);
    } while (row < p.rows);
  }

  static void requantize(const Int8Product& p, const Requantization& q, const Int8Target& target) {
    const Index wide = round_down(p.columns, MaxVectors * kLanes);
    with_writer(q, target.residual, [&]<class Writer>() {
      if (wide) write_tiles<Writer, MaxVectors>(p, q, target, {0, wide});
      if (wide < p.columns) write_tiles<Writer, kHalf>(p, q, target, {wide, p.columns});
    });
  }

  // Where tiles are seldom full or speed is no aim, requantising in registers would only add code.
  template <bool InRegisters = true>
  static constexpr Int8Tiles tiles() {
    if constexpr (InRegisters) return {MaxRows, MaxVectors * kLanes, sum, requantize};
    return {MaxRows, MaxVectors * kLanes, sum, nullptr};
  }
};

template <class Product>
struct Broadcast {
  template <int Rows, int Vectors>
  using Tile = BroadcastTile<Product, Rows, Vectors>;
};

template <class Product, int Rows, int Vectors = kRegisters / 8>
using BroadcastGemm = Int8Gemm<Broadcast<Product>::template Tile, Rows, Vectors>;

}  // namespace
}  // namespace armops
