#include "kernels/simd/target.h"
// The kernels are written over that header.
#include "kernels/elementwise/clamp.h"
#include "kernels/planes/contract.h"

namespace armops {
namespace {

// Enough sums to hide the latency of their multiplies, and few enough to leave registers for a column of weights.
constexpr int kPlaneRows = 8;

// The zeros after a row's last input land in its padding, or in the vector to spare.
template <int Stride>
void fill_window(const PlaneArgs& args) {
  const Index first = args.inside_columns.begin, count = length(args.inside_columns);
  const Index phase_stride = args.phase_stride, input_stride = args.input_stride;
  const Index to_odd = first % Stride ? 1 - phase_stride : phase_stride;
  const float* from = args.input;
  float* to = args.window + (args.inside_rows.begin * Stride + first % Stride) * phase_stride + first / Stride;
  for (Index rows = length(args.inside_rows); rows > 0; --rows, from += input_stride, to += Stride * phase_stride) {
    const auto move = [&](Index i, Index lanes) ARMOPS_LAMBDA {
      const F32 low = load_first<F32>(from + i * Stride, lanes);
      if constexpr (Stride == 1) return store(to + i, low);
      const F32 high = lanes > kLanes ? load_first<F32>(from + i * Stride + kLanes, lanes - kLanes) : F32{};
      store(to + i, unzip<0>(low, high));
      store(to + to_odd + i, unzip<1>(low, high));
    };
    Index i = 0;
    for (; (i + kLanes) * Stride <= count; i += kLanes) move(i, kLanes * Stride);
    if (i * Stride < count) move(i, count - i * Stride);
  }
}

// A tile is one vector wide. For each column of the kernel it loads an input once, for all the rows that use it.
template <int Height, int Stride, int Rows>
[[gnu::noinline]] void convolve_rows(const PlaneArgs& shared, Index top) {
  const PlaneArgs args = shared;  // Stores could change the original, for all the compiler knows.
  const Index row_stride = args.x_stride * args.phase_stride, shift = args.x_stride - 1;
  const float* window = args.window + top * Stride * row_stride;
  const Index lanes = lesser(kLanes, args.columns);
  for (Index next = 0; next < args.columns; next += kLanes) {
    const Index left = lesser(next, args.columns - lanes);  // The last tile overlaps, rather than be partial.
    F32 sums[Rows][1];
    ARMOPS_UNROLL for (auto& sum : sums) sum[0] = splat<F32>(args.bias);
    for (Index x = 0, column = 0; x < args.width; ++x, column += args.x_dilation) {
      F32 taps[Height];
      ARMOPS_UNROLL for (int y = 0; y < Height; ++y) taps[y] = splat<F32>(args.weights[(y * args.width + x) * kPanel]);
      const float* input = window + left + (column & shift) * args.phase_stride + (column >> shift);
      unroll<(Rows - 1) * Stride + Height>([&](auto row) ARMOPS_LAMBDA {
        F32 values = load_and_advance<F32>(input, row_stride);
        settle(values);  // Or each multiply would load it again, across two cache lines.
        ARMOPS_UNROLL for (int y = 0; y < Height; ++y) {
          const int r = (row - y) / Stride;
          if (row >= y && (row - y) % Stride == 0 && r < Rows) sums[r][0] = multiply_add(values, taps[y], sums[r][0]);
        }
      });
    }
    clamp_tile(sums, args.clamp);
    const auto write = [&](Index count) ARMOPS_LAMBDA {
      float* output = args.output + top * args.output_stride + left;
      ARMOPS_UNROLL for (const auto& sum : sums) store_and_advance(output, args.output_stride, sum[0], count);
    };
    lanes == kLanes ? write(kLanes) : write(lanes);
  }
}

template <int Height, int Stride>
void convolve_window(const PlaneArgs& args) {
  // Even tiles, since a last one of a row or two would wait for its own sums.
  const Index tiles = ceil_div(args.rows, kPlaneRows), fewest = args.rows / tiles, taller = args.rows % tiles;
  for (Index tile = 0, top = 0; tile < tiles; ++tile) {
    const Index rows = fewest + (tile < taller);
    with_constant<kPlaneRows>(rows,
                              [&](auto count) { convolve_rows<Height, Stride, decltype(count)::value>(args, top); });
    top += rows;
  }
}

void convolve(const PlaneArgs& args) {
  args.x_stride == 1 ? fill_window<1>(args) : fill_window<2>(args);
  with_constant<3>(args.height / 2, [&](auto half) {
    constexpr int kHeight = 2 * decltype(half)::value + 1;
    args.y_stride == 1 ? convolve_window<kHeight, 1>(args) : convolve_window<kHeight, 2>(args);
  });
}

}  // namespace

ARMOPS_EXPORT(PlaneKernel, (PlaneKernel{kLanes, convolve}))

}  // namespace armops
