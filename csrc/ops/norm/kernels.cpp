#include "ops/norm/kernels.h"

#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/rows.h"

namespace armops {
namespace {

// Each member has a lane for each row, as reduce_rows leaves them.
struct RowMoments {
  F32 centres, sums, squares;
};

// Calls body(first element, lanes, chain) for each vector. A row by itself takes several chains of sums in turn, or
// each sum would wait for the one before.
template <int Chains, class Body>
ARMOPS_INLINE void for_each_vector_in_chains(Range elements, Body body) {
  if constexpr (Chains > 1) {
    for (; length(elements) >= Chains * kLanes; elements.begin += Chains * kLanes) {
      ARMOPS_UNROLL for (int chain = 0; chain < Chains; ++chain) body(elements.begin + chain * kLanes, kLanes, chain);
    }
  }
  for_each_vector(elements, [&](Index i, Index lanes) ARMOPS_LAMBDA { body(i, lanes, 0); });
}

template <int Rows>
ARMOPS_INLINE F32 sum_chains(const F32 (&sums)[kRowGroup]) {
  if constexpr (Rows == kRowGroup) return sum_rows(sums);
  const F32 row[] = {(sums[0] + sums[1]) + (sums[2] + sums[3])};
  return sum_rows(row);
}

// The second pass finds the rows in cache.
template <int Rows, bool Centres>
ARMOPS_INLINE RowMoments moments_of_rows(const float* input, Index stride, Index columns) {
  constexpr int kChains = kRowGroup / Rows;
  RowMoments moments{};
  if constexpr (Centres) {
    for_each_part(columns, kSumTerms * kLanes, [&](Range part) ARMOPS_LAMBDA {
      F32 sums[kRowGroup] = {};
      for_each_vector_in_chains<kChains>(part, [&](Index i, Index lanes, int chain) ARMOPS_LAMBDA {
        ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) sums[r + chain] += read_values(input + r * stride + i, lanes);
      });
      moments.centres += sum_chains<Rows>(sums);
    });
    moments.centres *= 1 / float(columns);
  }
  F32 centres[Rows];
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) centres[r] = spread_row(moments.centres, r);
  for_each_part(columns, kSumTerms * kLanes, [&](Range part) ARMOPS_LAMBDA {
    F32 sums[kRowGroup] = {}, squares[kRowGroup] = {};
    for_each_vector_in_chains<kChains>(part, [&](Index i, Index lanes, int chain) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        F32 x = read_values(input + r * stride + i, lanes);
        if constexpr (Centres) sums[r + chain] += x = keep_first(x - centres[r], lanes, 0);
        squares[r + chain] = multiply_add(x, x, squares[r + chain]);
      }
    });
    if constexpr (Centres) moments.sums += sum_chains<Rows>(sums);
    moments.squares += sum_chains<Rows>(squares);
  });
  return moments;
}

template <int Rows, bool Centres>
ARMOPS_INLINE void normalize_rows(const LayerNormArgs& args, Index row) {
  const Index columns = args.columns, output_stride = args.output_stride;
  const float *input = args.input + row * args.input_stride, *weight = args.weight, *bias = args.bias;
  float* output = args.output + row * output_stride;
  Index stride = args.input_stride;
  if (args.addend) {
    const Index addend_stride = args.addend_stride;
    const float* addend = args.addend + row * addend_stride;
    for_each_vector({0, columns}, [&](Index i, Index lanes) ARMOPS_LAMBDA {
      ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
        const F32 sum = read_values(input + r * stride + i, lanes) + read_values(addend + r * addend_stride + i, lanes);
        write_values(output + r * output_stride + i, sum, lanes);
      }
    });
    input = output;
    stride = output_stride;
  }
  const RowMoments moments = moments_of_rows<Rows, Centres>(input, stride, columns);
  const float share = 1 / float(columns);
  const F32 excess = moments.sums / float(columns);
  const F32 variance = at_least(moments.squares * share - excess * excess, F32{});
  // The mean of a constant row is now exact, which leaves zeros.
  const F32 means = moments.centres + excess, rest = excess - (means - moments.centres);
  const F32 all_scales = 1 / square_root(variance + args.eps), all_shifts = -rest * all_scales;
  F32 centres[Rows], scales[Rows], shifts[Rows];
  ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
    centres[r] = spread_row(means, r);
    scales[r] = spread_row(all_scales, r);
    shifts[r] = spread_row(all_shifts, r);
  }
  for_each_vector({0, columns}, [&](Index i, Index lanes) ARMOPS_LAMBDA {
    const F32 weights = weight ? load_first<F32>(weight + i, lanes) : splat<F32>(1);
    const F32 biases = bias ? load_first<F32>(bias + i, lanes) : F32{};
    F32 values[Rows];
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) values[r] = read_values(input + r * stride + i, lanes);
    ARMOPS_UNROLL for (int r = 0; r < Rows; ++r) {
      const F32 x = Centres ? multiply_add(values[r] - centres[r], scales[r], shifts[r]) : values[r] * scales[r];
      write_values(output + r * output_stride + i, multiply_add(x, weights, biases), lanes);
    }
  });
}

void layer_norm(const LayerNormArgs& args) {
  for_each_row_group(args.rows, [&](Index row, auto rows) ARMOPS_LAMBDA {
    args.centres ? normalize_rows<rows, true>(args, row) : normalize_rows<rows, false>(args, row);
  });
}

void row_moments(const float* input, Index stride, Index rows, Index columns, const Moments& moments) {
  for_each_row_group(rows, [&](Index row, auto count) ARMOPS_LAMBDA {
    const RowMoments found = moments_of_rows<count, true>(input + row * stride, stride, columns);
    ARMOPS_UNROLL for (int r = 0; r < decltype(count)::value; ++r) {
      moments.centres[row + r] = found.centres[lane_of(r)];
      moments.sums[row + r] = found.sums[lane_of(r)];
      moments.squares[row + r] = found.squares[lane_of(r)];
    }
  });
}

// Columns are taken in strips whose numbers stay in registers, down this many rows at a time.
constexpr int kStripVectors = kRegisters / 8;
constexpr Index kStripRows = 32;

// Calls body(first column, vectors as a constant, lanes of each).
template <class Body>
ARMOPS_INLINE void for_each_strip(Index columns, Body body) {
  Index i = 0;
  for (; i + kStripVectors * kLanes <= columns; i += kStripVectors * kLanes)
    body(i, std::integral_constant<int, kStripVectors>{}, kLanes);
  if (kStripVectors > 2 && i + 2 * kLanes <= columns) {
    body(i, std::integral_constant<int, 2>{}, kLanes);
    i += 2 * kLanes;
  }
  for_each_vector({i, columns}, [&](Index column, Index lanes)
                                    ARMOPS_LAMBDA { body(column, std::integral_constant<int, 1>{}, lanes); });
}

// Reads each value once. After each block of rows, the centre moves to the mean so far.
void add_column_moments(const float* input, Index stride, Index rows, Index columns, Index earlier,
                        const Moments& moments) {
  for (Index count; rows > 0; rows -= count, earlier += count, input += count * stride) {
    // The first centre is one pixel, which may be far from the rest.
    count = lesser(rows, earlier ? kStripRows : 4);
    const float total = float(earlier + count), share = 1 / total;
    for_each_strip(columns, [&](Index column, auto vectors, Index lanes) ARMOPS_LAMBDA {
      F32 centres[vectors], sums[vectors] = {}, squares[vectors] = {};
      const float* from = input + column;
      ARMOPS_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v) {
        centres[v] = earlier ? load<F32>(moments.centres + column + v * kLanes) : read_values(from + v * kLanes, lanes);
      }
      for (Index row = 0; row < count; ++row, from += stride) {
        ARMOPS_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v) {
          const F32 x = read_values(from + v * kLanes, lanes) - centres[v];
          sums[v] += x;
          squares[v] = multiply_add(x, x, squares[v]);
        }
      }
      ARMOPS_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v) {
        const Index i = column + v * kLanes;
        const F32 sum = earlier ? sums[v] + load<F32>(moments.sums + i) : sums[v];
        const F32 centre = centres[v] + sum * share, moved = centre - centres[v], rest = sum - total * moved;
        const F32 added = squares[v] - moved * (sum + rest);
        store(moments.centres + i, centre);
        store(moments.sums + i, rest);
        store(moments.squares + i, earlier ? added + load<F32>(moments.squares + i) : added);
      }
    });
  }
}

// Calls body(finish), where finish(x, row, column, lanes) adds the residual, clamps and writes.
template <class Body>
ARMOPS_INLINE void with_finish(const ScaleArgs& args, Body body) {
  const F32 low = splat<F32>(args.clamp.low), high = splat<F32>(args.clamp.high);
  const auto write =
      [=, output = args.output, stride = args.output_stride](F32 x, Index row, Index i, Index lanes)
          ARMOPS_LAMBDA { write_values(output + row * stride + i, at_most(at_least(x, low), high), lanes); };
  if (!args.residual) return body(write);
  body([=, residual = args.residual, stride = args.residual_stride](F32 x, Index row, Index i, Index lanes)
           ARMOPS_LAMBDA { write(x + read_values(residual + row * stride + i, lanes), row, i, lanes); });
}

void scale_columns(const ScaleArgs& args) {
  const float* input = args.input;
  const Index stride = args.input_stride;
  with_finish(args, [&](auto finish) ARMOPS_LAMBDA {
    for_each_part(args.rows, kStripRows, [&](Range rows) ARMOPS_LAMBDA {
      for_each_strip(args.columns, [&](Index column, auto vectors, Index lanes) ARMOPS_LAMBDA {
        F32 centres[vectors], scales[vectors], shifts[vectors];
        ARMOPS_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v) {
          centres[v] = load<F32>(args.centres + column + v * kLanes);
          scales[v] = load<F32>(args.scales + column + v * kLanes);
          shifts[v] = load<F32>(args.shifts + column + v * kLanes);
        }
        for (Index row = rows.begin; row < rows.end; ++row) {
          F32 x[vectors];
          ARMOPS_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v) x[v] =
              read_values(input + row * stride + column + v * kLanes, lanes);
          ARMOPS_UNROLL for (int v = 0; v < decltype(vectors)::value; ++v)
              finish(multiply_add(x[v] - centres[v], scales[v], shifts[v]), row, column + v * kLanes, lanes);
        }
      });
    });
  });
}

void scale_rows(const ScaleArgs& args) {
  with_finish(args, [&](auto finish) ARMOPS_LAMBDA {
    for (Index row = 0; row < args.rows; ++row) {
      const float* input = args.input + row * args.input_stride;
      const F32 centre = splat<F32>(args.centres[row]), scale = splat<F32>(args.scales[row]),
                shift = splat<F32>(args.shifts[row]);
      for_each_vector({0, args.columns}, [&](Index i, Index lanes) ARMOPS_LAMBDA {
        finish(multiply_add(read_values(input + i, lanes) - centre, scale, shift), row, i, lanes);
      });
    }
  });
}

}  // namespace

ARMOPS_EXPORT(NormKernels, (NormKernels{layer_norm, add_column_moments, scale_columns, row_moments, scale_rows}))

}  // namespace armops
