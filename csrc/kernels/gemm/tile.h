// The GEMM micro-kernel, for vectors of float32 or float16.
#pragma once

#include "kernels/elementwise/clamp.h"
#include "kernels/gemm/contract.h"
#include "kernels/simd/in_place.h"

namespace armops {
namespace {

constexpr int kTileVectors = kRegisters / 8;

// The row tiles share the prefetching of the next block of b. Each starts `offset` bytes from its own b, and moves
// `step` bytes for every four rows that it reads.
struct Prefetch {
  intptr_t offset, step;
  bool has_one_panel;  // Otherwise it has a part of each of its panels.
};

// Where multiplies take no lane, loads leave few slots for prefetches. So a tile of several panels issues no more than
// it must, which is fewest if the tiles deal those panels out among them.
template <class V>
constexpr int kDealtPanels = kMultipliesByLane ? 1 : ceil_div(kTileVectors * kLanesOf<V>, kPanel);

template <class V>
constexpr int kUnrolledSteps = kMultipliesByLane ? kLanesOf<V> : 4;

// A Packed tile reads panels, and has at least that depth.
template <class V, int Rows, int Vectors, bool Packed>
struct GemmTile {
  using T = Scalar<V>;
  static constexpr int kWidth = kLanesOf<V>;
  static constexpr int kColumns = Vectors * kWidth;
  static constexpr int kPanels = ceil_div(kColumns, kPanel);
  static constexpr int kUnroll = kUnrolledSteps<V>;

  // Of b's vectors: as many as lie side by side, if there are registers for them.
  static constexpr int kAdjacent = lesser(Vectors, kPanel / kWidth);
  static constexpr int kFitting = lesser(kAdjacent, kRegisters - Rows * (Vectors + 1));
  static constexpr int kLoadedTogether = Vectors % kFitting ? 1 : kFitting;

  ARMOPS_INLINE static void start(V (&sums)[Rows][Vectors], const GemmArgs& args, Index column) {
    const T* bias = static_cast<const T*>(args.bias);
    if constexpr (kMultipliesByLane && Rows > 1) {
      static constexpr T kZeros[kColumns] = {};
      const T* first = bias ? bias + column : kZeros;
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = load<V>(first + v * kWidth);
        asm volatile("" : "+r"(first));  // Each row loads its own, since a copy would take a multiply's turn.
      }
      return;
    }
    ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
      const V first = bias ? load<V>(bias + column + v * kWidth) : V{};
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = first;
    }
  }

  // Adds step k, with each value of a repeated across a vector.
  ARMOPS_INLINE static void add_step(V (&sums)[Rows][Vectors], const T* const (&a)[Rows], Index k,
                                     const V (&weights)[Vectors]) {
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      const V value = splat<V>(load<T>(a[r] + k));
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = multiply_add_in_place(value, weights[v], sums[r][v]);
        settle(sums[r][v]);
      }
    }
  }

  // Adds `Steps` such steps.
  template <int Steps>
  ARMOPS_INLINE static void add_repeated(V (&sums)[Rows][Vectors], const T* const (&a)[Rows], Index k, const T* b,
                                         Index panel_stride) {
    const T* panels[kPanels] = {b};
    ARMOPS_UNROLL for (int p = 1; p < kPanels; ++p) advance(panels[p] = panels[p - 1], panel_stride);
    ARMOPS_UNROLL for (int i = 0; i < Steps; ++i) {
      V weights[Vectors];
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] =
          load<V>(panels[v * kWidth / kPanel] + i * kPanel + v * kWidth % kPanel);
      add_step(sums, a, k + i, weights);
    }
  }

  ARMOPS_INLINE static void add_steps(V (&sums)[Rows][Vectors], const T* const (&a)[Rows], Index k, const T*& b,
                                      Index panel_stride) {
    if constexpr (kMultipliesByLane) {
      V values[Rows];
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) values[r] = load<V>(a[r] + k);
      const T* panels[kPanels];
      ARMOPS_UNROLL for (int p = 0; p < kPanels; ++p) panels[p] = b + p * panel_stride;
      unroll<kUnroll>([&](auto lane) ARMOPS_LAMBDA {
        ARMOPS_UNROLL for (int first = 0; first < Vectors; first += kLoadedTogether) {
          V weights[kLoadedTogether];
          const T*& panel = panels[first * kWidth / kPanel];
          Moves<V>::template load_adjacent<kLoadedTogether>(panel, weights);
          advance(panel,
                  first + kLoadedTogether < Vectors ? kLoadedTogether * kWidth : kPanel - first * kWidth % kPanel);
          ARMOPS_UNROLL for (int v = 0; v < kLoadedTogether; ++v) ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
            V& sum = sums[r][first + v];
            sum = multiply_add_lane<decltype(lane)::value>(values[r], weights[v], sum);
          }
        }
      });
      b = panels[0];
    } else {
      add_repeated<kUnroll>(sums, a, k, b, panel_stride);
      advance(b, kUnroll * kPanel);
    }
  }

  // Each turn of its loop prefetches that many lines of that many panels.
  template <int Lines, int Panels>
  ARMOPS_INLINE static void accumulate(V (&sums)[Rows][Vectors], const GemmArgs& args, Index row, const T* b,
                                       Prefetch prefetch) {
    const Index panel_stride = args.panel_stride, b_step = Packed ? kPanel : args.b_row_stride;
    const Index first = args.a_offset, unrolled = first + (args.depth & -kUnroll), end = first + args.depth;
    const char* ahead = reinterpret_cast<const char*>(intptr_t(b) + prefetch.offset);
    const void* const* pointers = args.a + row;
    Index segments = args.segments;
    do {
      const T* a[Rows];
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) a[r] = static_cast<const T*>(pointers[r]);
      pointers += args.pointer_stride;
      Index k = first;
      if constexpr (Packed) {
        do {
          if constexpr (Rows > 2 && Lines > 0) {
            ARMOPS_UNROLL for (int line = 0; line < Lines * Panels; ++line) {
              __builtin_prefetch(ahead + line / Lines * panel_stride * Index{sizeof(T)} + line % Lines * kCacheLine, 0,
                                 2);
            }
          }
          add_steps(sums, a, k, b, panel_stride);
          advance(ahead, prefetch.step);
        } while ((k += kUnroll) != unrolled);
      }
      _Pragma("GCC unroll 1") for (; k < end; ++k, advance(b, b_step)) add_repeated<1>(sums, a, k, b, panel_stride);
    } while (--segments);
  }

  // Only the last vector may be partial, with `last_lanes` lanes.
  ARMOPS_INLINE static void write(V (&sums)[Rows][Vectors], const GemmArgs& args, Index row, Index column,
                                  Index last_lanes) {
    const auto lanes = [&](int v) ARMOPS_LAMBDA { return v < Vectors - 1 ? kWidth : last_lanes; };
    if (args.addend) {
      const Index stride = args.addend_stride;
      const T* addend = static_cast<const T*>(args.addend) + row * stride + column;
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r, advance(addend, stride)) {
        ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = add(sums[r][v], load_first<V>(addend + v * kWidth, lanes(v)));
        }
      }
    }
    clamp_tile(sums, args.clamp);
    const Index stride = args.c_stride;
    T* c = static_cast<T*>(args.c) + row * stride + column;
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r, advance(c, stride)) {
      ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) store_first(c + v * kWidth, sums[r][v], lanes(v));
    }
  }

  ARMOPS_INLINE static void prefetch_tile(const void* matrix, Index stride, Index row, Index column) {
    const T* first = static_cast<const T*>(matrix) + row * stride + column;
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r, advance(first, stride)) {
      ARMOPS_UNROLL for (size_t i = 0; i < kColumns; i += kCacheLine / sizeof(T)) __builtin_prefetch(first + i);
    }
  }

  template <int Lines, int Panels>
  ARMOPS_INLINE static void make_tile(const GemmArgs& args, Index row, Index column, Prefetch prefetch) {
    if (args.c_is_cold) {
      prefetch_tile(args.c, args.c_stride, row, column);
      if (args.addend) prefetch_tile(args.addend, args.addend_stride, row, column);
    }
    const size_t place = column;
    const T* b = static_cast<const T*>(args.b) + place / kPanel * args.panel_stride + place % kPanel;
    V sums[Rows][Vectors];
    start(sums, args, column);
    accumulate<Lines, Panels>(sums, args, row, b, prefetch);
    const Index last_lanes = args.columns - column - (kColumns - kWidth);
    last_lanes >= kWidth ? write(sums, args, row, column, kWidth) : write(sums, args, row, column, last_lanes);
  }

  // Makes each tile of those columns that needs all of the vectors, and returns the column that it reached.
  template <int Lines, int Panels>
  [[gnu::noinline]] static Index make_tiles(const GemmArgs& args, Index row, Range columns, Prefetch prefetch) {
    do {
      make_tile<Lines, Panels>(args, row, columns.begin, prefetch);
      columns.begin += kColumns;
    } while (length(columns) > kColumns - kWidth);
    return columns.begin;
  }

  // For a c that is one tile wide. The rows are whole tiles, and each tile prefetches the next part of that size.
  template <int Lines>
  [[gnu::noinline]] static void make_column(const GemmArgs& args, Range rows, Prefetch prefetch, Index part_bytes) {
    for (Index row = rows.begin; row < rows.end; row += Rows, prefetch.offset += part_bytes)
      make_tile<Lines, kPanels>(args, row, 0, prefetch);
  }

  ARMOPS_INLINE static Index run(const GemmArgs& args, Index row, Range columns, Prefetch prefetch) {
    if constexpr (Packed && kDealtPanels<V> > 1 && Rows > 3 && Vectors > 1) {
      if (prefetch.has_one_panel && prefetch.step <= kCacheLine) return make_tiles<1, 1>(args, row, columns, prefetch);
      if (prefetch.has_one_panel) return make_tiles<4, 1>(args, row, columns, prefetch);
    }
    return make_tiles<2, kPanels>(args, row, columns, prefetch);
  }
};

// A last tile of one vector would wait for its own sums. So where the last five can be two and three, this is the
// column between those, and otherwise the end.
template <class V>
ARMOPS_INLINE Index early_end(Index columns) {
  const Index vectors = ceil_div(columns, kLanesOf<V>);
  const bool can_split = kTileVectors == 4 && 2 * kLanesOf<V> >= kPanel;
  return can_split && vectors > 1 && vectors % kTileVectors == 1 ? (vectors - 3) * kLanesOf<V> : columns;
}

template <class V, int Rows, bool Packed>
ARMOPS_INLINE void gemm_rows(const GemmArgs& args, Index row, Index first_end, Prefetch prefetch) {
  constexpr int kWidth = kLanesOf<V>, kVectors = kTileVectors;
  Index column = 0;
  if constexpr (Rows <= 2) {
    // Few rows need more columns to hide the latency of their multiplies.
    constexpr int kWide = Rows == 1 ? 8 : 2 * kVectors;
    if (args.columns > (kWide - 1) * kWidth)
      column = GemmTile<V, Rows, kWide, Packed>::run(args, row, {0, args.columns}, prefetch);
  }
  while (column < args.columns) {
    const Range columns{column, column < first_end ? first_end : args.columns};
    with_constant<kVectors>(lesser(kVectors, ceil_div(length(columns), kWidth)), [&](auto vectors) ARMOPS_LAMBDA {
      column = GemmTile<V, Rows, decltype(vectors)::value, Packed>::run(args, row, columns, prefetch);
    });
  }
}

// How a product's rows are cut into tiles, and how those share the prefetching. The tiles are even, since a last one of
// a row or two would run at a fraction of the speed.
template <class V, bool Packed>
class Tiling {
 public:
  ARMOPS_INLINE explicit Tiling(const GemmArgs& args) {
    const Index vectors = ceil_div(args.columns, kLanesOf<V>);
    column_vectors_ = Packed && vectors <= kColumnVectors && args.rows >= kMinColumnRows ? vectors : 0;
    tiles_ = column_vectors_ == 1 ? ceil_div(args.rows, most_rows(1)) : ceil_div(args.rows, kTileRows);
    fewest_ = tiles_ == 1 ? args.rows : args.rows / tiles_;
    taller_ = args.rows - fewest_ * tiles_;
    first_end_ = early_end<V>(args.columns);
    if (!args.next_b || args.rows <= 2) return;
    deals_ = !column_vectors_ && kDealtPanels<V> > 1 && tiles_ >= kDealtPanels<V>;
    const Index parts = deals_ ? tiles_ / kDealtPanels<V> : tiles_, step = ceil_div(4 * kCacheLine, parts);
    first_ = {intptr_t(args.next_b) - intptr_t(args.b), deals_ ? step : lesser(2 * kCacheLine, step), deals_};
    part_bytes_ = args.segments * args.depth * kPanel * kSize / parts;
  }

  [[gnu::noinline]] void run(const GemmArgs& args) const {
    if constexpr (Packed) {
      if (column_vectors_) {
        return with_constant<kColumnVectors>(
            column_vectors_, [&](auto vectors) ARMOPS_LAMBDA { run_column<decltype(vectors)::value>(args); });
      }
    }
    for (Index tile = 0, row = 0; tile < tiles_; ++tile) {
      Prefetch prefetch = first_;
      prefetch.offset += deals_
                             ? tile % kDealtPanels<V> * args.panel_stride * kSize + tile / kDealtPanels<V> * part_bytes_
                             : tile * part_bytes_;
      const Index rows = fewest_ + (tile < taller_);
      with_constant<kTileRows>(rows, [&](auto count) ARMOPS_LAMBDA {
        gemm_rows<V, decltype(count)::value, Packed>(args, row, first_end_, prefetch);
      });
      row += rows;
    }
  }

 private:
  static constexpr Index kSize = sizeof(Scalar<V>);
  // A product that is one tile wide, such as a first layer's or a group's, has too little work in a tile to repay a
  // call for each. With NEON's full tile, the loop over rows would leave too few registers for addresses.
  static constexpr int kColumnVectors = kMultipliesByLane ? kTileVectors - 1 : 2;
  static constexpr Index kMinColumnRows = 3 * kTileRows;  // From here on, even tiles are never over two rows short.

  // One vector takes more rows, or its multiplies would wait for their own sums.
  static constexpr int most_rows(int vectors) { return vectors == 1 ? 8 : kTileRows; }

  template <int Vectors>
  ARMOPS_INLINE void run_column(const GemmArgs& args) const {
    constexpr int kFewestRows = most_rows(Vectors) - 2;
    Prefetch prefetch = first_;
    const auto make = [&](Index height, Range rows) ARMOPS_LAMBDA {
      with_constant<3>(height - kFewestRows + 1, [&](auto place) ARMOPS_LAMBDA {
        using Tile = GemmTile<V, kFewestRows + decltype(place)::value - 1, Vectors, true>;
        if constexpr (!kMultipliesByLane) {
          if (!args.next_b) return Tile::template make_column<0>(args, rows, prefetch, 0);
        }
        Tile::template make_column<2>(args, rows, prefetch, part_bytes_);
      });
    };
    if (taller_) make(fewest_ + 1, {0, taller_ * (fewest_ + 1)});
    prefetch.offset += taller_ * part_bytes_;
    make(fewest_, {taller_ * (fewest_ + 1), args.rows});
  }

  Index column_vectors_;  // Zero unless it is one tile wide.
  Index tiles_, fewest_, taller_, first_end_;
  Prefetch first_{.offset = 0, .step = 0, .has_one_panel = true};
  Index part_bytes_ = 0;
  bool deals_ = false;
};

}  // namespace
}  // namespace armops
