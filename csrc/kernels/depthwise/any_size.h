// Depthwise convolution: a few neighbouring outputs of a few channels stay in registers while the kernel rows pass.
#pragma once

#include "kernels/depthwise/channels.h"
#include "kernels/depthwise/contract.h"
#include "kernels/elementwise/clamp.h"

namespace armops {
namespace {

template <class V>
struct Depthwise {
  using T = Scalar<V>;
  static constexpr int kWidth = kLanesOf<V>;
  // NEON pays for each address that it forms, so it takes two vectors from each.
  static constexpr int kVectors = kMultipliesByLane ? 2 : 1;
  static constexpr int kChannels = kVectors * kWidth;

  template <int Outputs, int Vectors>
  ARMOPS_INLINE static void start(V (&sums)[Outputs][Vectors], const T* bias) {
    unroll<Outputs * Vectors>([&](auto i) ARMOPS_LAMBDA {
      sums[i / Vectors][i % Vectors] = Moves<V>::load_copy(bias + i % Vectors * kWidth);
    });
  }

  ARMOPS_INLINE static const T* weights_of(const DepthwiseArgs& args, const DepthwiseRow& row, size_t channel) {
    const Index tap = channel / kPanel * args.taps + row.first_tap_row * args.kernel_width;
    return static_cast<const T*>(args.weights) + tap * kPanel + channel % kPanel;
  }

  // Loads each input once for all the outputs that use it. Only the outer Taps / 2 columns on each side of the window
  // may be padding, so only they are tested.
  template <int Taps, int Stride, int Outputs>
  [[gnu::noinline]] static void sliding(const DepthwiseArgs& shared, Range inside, Index channels) {
    constexpr int kColumns = (Outputs - 1) * Stride + Taps, kEdge = Taps / 2;
    const DepthwiseArgs args = shared;  // Stores could change the original, for all the compiler knows.
    const Index step = args.dilation * args.pixel_stride;
    const Index panel_step = (args.taps - 1) * kPanel + kChannels;
    for (Index r = 0; r < args.row_count; ++r) {
      const DepthwiseRow row = args.rows[r];
      const T* first_weights = weights_of(args, row, 0);
      const T* first_input = static_cast<const T*>(row.input) + args.first_column * args.pixel_stride + kEdge * step;
      T* first_output = static_cast<T*>(row.output) + args.output_offset;
      for (size_t channel = 0; channel < size_t(channels);) {
        const ChannelVector<V> own(channels - channel);
        V sums[Outputs][kVectors];
        start(sums, static_cast<const T*>(args.bias) + channel);
        const T *weights = first_weights, *input = first_input + channel;
        for (Index y = row.tap_rows; y > 0; --y, weights += Taps * kPanel, input += args.tap_row_stride) {
          V taps[Taps][kVectors];
          ARMOPS_UNROLL for (int t = 0; t < Taps; ++t) ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
            taps[t][v] = load<V>(weights + t * kPanel + v * kWidth);
          }
          const auto add_column = [&](int x, const T*& pixel, Index to_next) ARMOPS_LAMBDA {
            V values[kVectors];
            if constexpr (kVectors == 1) {
              values[0] = own.read(pixel, to_next);
            } else {
              Moves<V>::template load_adjacent<kVectors>(pixel, values);
              advance(pixel, to_next);
            }
            ARMOPS_UNROLL for (int v = 0; v < kVectors; ++v) ARMOPS_UNROLL for (int t = 0; t < Taps; ++t) {
              const int i = (x - t) / Stride;
              if (x < t || (x - t) % Stride || i >= Outputs) continue;
              sums[i][v] = multiply_add(values[v], taps[t][v], sums[i][v]);
            }
          };
          const T *right = input, *left = input - step;
          ARMOPS_UNROLL for (int x = kEdge; x < kColumns; ++x) {
            if (x >= kColumns - kEdge && x >= inside.end) break;
            add_column(x, right, step);
          }
          ARMOPS_UNROLL for (int x = kEdge - 1; x >= 0; --x) {
            if (x < inside.begin) break;
            add_column(x, left, -step);
          }
        }
        clamp_tile(sums, args.clamp);
        T* output = first_output + channel;
        ARMOPS_UNROLL for (int i = 0; i < Outputs; ++i) {
          ARMOPS_UNROLL for (int v = 1; v < kVectors; ++v) store(output + v * kWidth, sums[i][v]);
          own.write(output, args.output_stride, sums[i][0]);
        }
        channel += kChannels;
        first_weights += channel % kPanel ? kChannels : panel_step;
      }
    }
  }

  // Any kernel, stride and padding. With Whole, each step has all of its channels.
  template <bool Whole, int Vectors = Whole ? kVectors : 1>
  [[gnu::noinline]] static void general(const DepthwiseArgs& shared, Range channels) {
    const DepthwiseArgs args = shared;
    for (Index r = 0; r < args.row_count; ++r) {
      const DepthwiseRow row = args.rows[r];
      for (Index channel = channels.begin; channel < channels.end; channel += Vectors * kWidth) {
        const Index lanes = Whole ? kWidth : channels.end - channel;
        V sums[kDepthwiseOutputs][Vectors];
        start(sums, static_cast<const T*>(args.bias) + channel);
        const T* weights = weights_of(args, row, channel);
        for (Index y = 0; y < row.tap_rows; ++y) {
          const T* input = static_cast<const T*>(row.input) + y * args.tap_row_stride + channel;
          for (Index t = 0; t < args.kernel_width; ++t, weights += kPanel) {
            V tap[Vectors];
            ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) tap[v] = load<V>(weights + v * kWidth);
            const Index first = args.first_column + t * args.dilation;
            const auto add_tap = [&](bool checked) ARMOPS_LAMBDA {
              ARMOPS_UNROLL for (int i = 0; i < kDepthwiseOutputs; ++i) {
                const Index x = first + i * args.stride;
                if (checked && size_t(x) >= size_t(args.width)) continue;
                ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
                  const V value = load_first<V>(input + x * args.pixel_stride + v * kWidth, lanes);
                  sums[i][v] = multiply_add(value, tap[v], sums[i][v]);
                }
              }
            };
            const bool inside = Whole && first >= 0 && first + (kDepthwiseOutputs - 1) * args.stride < args.width;
            inside ? add_tap(false) : add_tap(true);
          }
        }
        clamp_tile(sums, args.clamp);
        T* output = static_cast<T*>(row.output) + args.output_offset + channel;
        ARMOPS_UNROLL for (int i = 0; i < kDepthwiseOutputs; ++i) {
          if (i >= args.outputs) break;
          ARMOPS_UNROLL for (int v = 0; v < Vectors; ++v) {
            store_first(output + i * args.output_stride + v * kWidth, sums[i][v], lanes);
          }
        }
      }
    }
  }

  // One tap and no padding, as in a batch norm that no layer has taken in. It only waits for memory, so it reads in
  // order.
  [[gnu::noinline]] static void scale_pixels(const DepthwiseArgs& shared) {
    const DepthwiseArgs args = shared;
    const T *weights = static_cast<const T*>(args.weights), *bias = static_cast<const T*>(args.bias);
    const V low = splat<V>(T(args.clamp.low)), high = splat<V>(T(args.clamp.high));
    for (Index r = 0; r < args.row_count; ++r) {
      const T* input = static_cast<const T*>(args.rows[r].input) + args.first_column * args.pixel_stride;
      T* output = static_cast<T*>(args.rows[r].output) + args.output_offset;
      for (Index i = 0; i < args.outputs; ++i, input += args.stride * args.pixel_stride, output += args.output_stride) {
        const auto scale = [&](Index channel, Index lanes) ARMOPS_LAMBDA {
          const V value =
              multiply_add(load_first<V>(input + channel, lanes), load<V>(weights + channel), load<V>(bias + channel));
          store_first(output + channel, at_most(at_least(value, low), high), lanes);
        };
        Index channel = args.channels.begin;
        _Pragma("GCC unroll 2") for (; channel + kWidth <= args.channels.end; channel += kWidth) scale(channel, kWidth);
        if (channel < args.channels.end) scale(channel, args.channels.end - channel);
      }
    }
  }

  static bool has_one_tap_inside(const DepthwiseArgs& args) {
    if (args.taps > 1 || args.first_column < 0 || args.first_column + (args.outputs - 1) * args.stride >= args.width)
      return false;
    for (Index r = 0; r < args.row_count; ++r) {
      if (!args.rows[r].tap_rows) return false;
    }
    return true;
  }

  template <int Taps, int Stride>
  static bool try_sliding(const DepthwiseArgs& args, Index channels) {
    if (args.kernel_width != Taps || args.stride != Stride * args.dilation) return false;
    const Index columns = (args.outputs - 1) * Stride + Taps;
    const Range inside = steps_inside(args.first_column, args.dilation, columns, args.width);
    if (inside.begin > Taps / 2 || inside.end < columns - Taps / 2) return false;
    with_constant<kDepthwiseOutputs>(args.outputs, [&](auto outputs) ARMOPS_LAMBDA {
      sliding<Taps, Stride, decltype(outputs)::value>(args, inside, channels);
    });
    return true;
  }

  static void run(const DepthwiseArgs& args) {
    if (has_one_tap_inside(args)) return scale_pixels(args);
    const Range whole{args.channels.begin, args.channels.begin + round_down(length(args.channels), kChannels)};
    const Index tiled = kMasksChannels<V> ? args.channels.end : whole.end;
    const bool slid = whole.begin == 0 && (try_sliding<5, 1>(args, tiled) || try_sliding<5, 2>(args, tiled) ||
                                           try_sliding<7, 1>(args, tiled));
    if (slid && tiled == args.channels.end) return;
    if (!slid) general<true>(args, whole);
    if (whole.end < args.channels.end) general<false>(args, {whole.end, args.channels.end});
  }
};

}  // namespace
}  // namespace armops
