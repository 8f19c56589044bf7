// What a GEMM kernel is given, and how it describes itself to the one driver in ops/product/multiply.h.
#pragma once

#include "kernels/contract.h"

namespace armops {

// The most rows that a tile has.
constexpr Index kTileRows = 6;

// c = clamp(a @ b + bias + addend). A row of a is `segments` runs of `depth` elements, which is how a
// convolution's taps are read in place.
struct GemmArgs {
  const void* const* a;  // a[segment * pointer_stride + row], plus a_offset elements.
  Index pointer_stride, a_offset;
  Index rows, columns, segments, depth;
  const void* b;
  Index panel_stride, b_row_stride;  // A row stride other than kPanel reads an unpacked matrix.
  void* c;
  Index c_stride;
  const void* bias;    // Null, or padded to whole panels.
  const void* addend;  // Null, or anything of c's shape, c included.
  Index addend_stride;
  Clamp clamp;
  const void* next_b;  // Null, or the block of b's shape to prefetch.
  bool c_is_cold;      // Then it and the addend are prefetched.
};

// Products of one shape with no bias and no addend: how many, and the elements from one's operands to the next one's.
struct GemmSeries {
  Index count, a_step, b_step, c_step;
};

struct GemmKernel {
  const char* isa;
  // The elements that GemmArgs counts have the sums' type: two bfloat16 operands make one 32-bit word.
  DType operands, sums;
  Index lanes, tile_columns;  // In one vector, and in a full tile.
  double macs_per_cycle;      // Of a typical core, for choosing algorithms.
  Index max_depth;            // Sums restart this often, which keeps their rounding error within our bounds.
  void (*multiply)(const GemmArgs&);
  // It divides them into tiles only once. May be null.
  void (*multiply_series)(GemmArgs first, const GemmSeries&) = nullptr;
};

// For one tile of columns, in float32. Its b holds this many steps of the depth for one column, then for the next, up
// to b_row_stride columns. `lanes` counts the columns in one vector.
constexpr int kNarrowFold = 4;
struct NarrowKernel {
  GemmKernel gemm;
};

// The same in either arithmetic, with a whole vector of steps for each column.
struct DeepKernel {
  GemmKernel gemm;
  Index fold;
};

}  // namespace armops
