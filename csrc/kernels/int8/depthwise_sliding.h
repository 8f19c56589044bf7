// The commonest 8-bit depthwise layers, kept in registers from their inputs to their requantised outputs.
#pragma once

#include "kernels/int8/operands.h"

namespace armops {
namespace {

// Masks make a part of a group cheap. Without them, the last group overlaps the one before.
constexpr bool kIsMasked = kGroup == 64;
constexpr Index kMinSlidingChannels = kIsMasked ? 4 : kGroup;

// Walks along each row for one group of channels. Each column of inputs finishes one output, and starts or continues
// those after it. Unpacking the inputs leaves the channels in the order that packing the outputs undoes.
template <class Product, class Writer, int Size, int Stride>
class Slide {
  using Operand = typename Product::Operand;
  static constexpr int kOpenSums = (Size - 1) / Stride;
  static constexpr bool kHasFifthRow = Size == 5;
  static constexpr bool kFlips = !Writer::kIsSigned || Product::kInputType != DType::kInt8;

 public:
  [[gnu::noinline]] static void run(const Int8DepthwiseArgs& args, const Requantization& q, const Int8Target& target) {
    for (Index first = 0; first < args.channels; first += kGroup) {
      const Index channel = kIsMasked ? first : lesser(first, args.channels - kGroup);
      const Index count = kIsMasked ? lesser(kGroup, args.channels - channel) : kGroup;
      Constants constants(args, q, target.first_channel, channel, count);
      walk(args, constants, static_cast<int8_t*>(target.output) + channel, target.output_stride, channel, count);
    }
  }

 private:
  // Vector v of a group's words, in unpacked order. `address(c)` has those of the four channels from c.
  template <class Address>
  ARMOPS_INLINE static I32 unpacked(int v, Index count, Address address) {
    Bytes blocks[kBlocks];
    ARMOPS_UNROLL for (int i = 0; i < kBlocks; ++i) blocks[i] = load<Bytes>(address(lesser(16 * i + 4 * v, count - 4)));
    return load<I32>(blocks);
  }

  struct Constants {
    Operand taps[Size][4], fifth_taps[kHasFifthRow ? Size : 1][4];
    IntGroup offsets;
    typename Writer::Scales scales;
    Writer writer;

    ARMOPS_INLINE Constants(const Int8DepthwiseArgs& args, const Requantization& q, Index first_channel, Index channel,
                            Index count)
        : scales(q,
                 [&](const int32_t* array, int v) ARMOPS_LAMBDA {
                   return unpacked(v, count, [&](Index c) { return array + first_channel + channel + c; });
                 }),
          writer(q) {
      for (int v = 0; v < 4; ++v) {
        offsets[v] = unpacked(v, count, [&](Index c) { return args.offsets + channel + c; });
        const auto weights = [&](int word) ARMOPS_LAMBDA {
          return unpacked(v, count, [&](Index c) {
            const size_t place = channel + c;
            return static_cast<const char*>(args.weights) + place / kPanel * args.panel_bytes +
                   (word * kPanel + place % kPanel) * 4;
          });
        };
        ARMOPS_UNROLL for (int x = 0; x < Size; ++x) {
          taps[x][v] = Product::operand(weights(x));
          // Transposed, the fifth row has the input of vector v in byte v of each word.
          if constexpr (kHasFifthRow) fifth_taps[x][v] = Product::operand(I32(U32(weights(Size + x)) << 8 * v));
        }
      }
    }
  };

  // Where there are registers for them. The other constants are loaded each time.
  static constexpr bool kKeepsTaps = Size == 3 && kRegisters == 32 && sizeof(Operand) == sizeof(I32);

  // What stays in registers along a row.
  struct Walker {
    const Constants* constants;
    Operand taps[Size][4], column[4], fifth;
    IntGroup sums[kOpenSums];
    I8 flip;
    const uint8_t *pixels[Size], *padding;
    Index strides[Size], output_stride, count, outputs_left;
    size_t x, inside;
    int8_t* output;

    ARMOPS_INLINE void next_column() {
      I8 rows[Size];
      if (__builtin_expect(x++ < inside, 1)) {
        ARMOPS_UNROLL for (int y = 0; y < Size; ++y) rows[y] = load_and_advance<I8>(pixels[y], strides[y], count);
      } else {
        ARMOPS_UNROLL for (int y = 0; y < Size; ++y) rows[y] = load_and_advance<I8>(padding, 0, count);
      }
      if constexpr (kFlips) {
        ARMOPS_UNROLL for (int y = 0; y < Size; ++y) rows[y] ^= flip;
      }
      const I8 fourth = rows[kHasFifthRow ? 3 : 2];  // If the kernel has none, it meets weights of zero.
      const I16 first_upper = I16(unpack<0>(rows[0], rows[1])), first_lower = I16(unpack<0>(rows[2], fourth));
      column[0] = Product::operand(I32(unpack<0>(first_upper, first_lower)));
      column[1] = Product::operand(I32(unpack<1>(first_upper, first_lower)));
      const I16 second_upper = I16(unpack<1>(rows[0], rows[1])), second_lower = I16(unpack<1>(rows[2], fourth));
      column[2] = Product::operand(I32(unpack<0>(second_upper, second_lower)));
      column[3] = Product::operand(I32(unpack<1>(second_upper, second_lower)));
      if constexpr (kHasFifthRow) fifth = Product::operand(I32(transpose_blocks(rows[4])));
    }

    // Adds the column as that tap of one output, and as the earlier taps of those after it.
    template <int Place, int Tap>
    ARMOPS_INLINE void add_column() {
      IntGroup& open = sums[Place % kOpenSums];
      asm volatile("" : "+r"(constants));
      ARMOPS_UNROLL for (int v = 0; v < 4; ++v) {
        open[v] = Product::add(Tap ? open[v] : constants->offsets[v], column[v],
                               kKeepsTaps ? taps[Tap][v] : constants->taps[Tap][v]);
      }
      if constexpr (kHasFifthRow) {
        ARMOPS_UNROLL for (int v = 0; v < 4; ++v) open[v] = Product::add(open[v], fifth, constants->fifth_taps[Tap][v]);
      }
      ARMOPS_UNROLL for (int v = 0; v < 4; ++v) pin(open[v]);
      if constexpr (Tap == Size - 1) {
        const IntGroup finished{open[0], open[1], open[2], open[3]};
        store_and_advance(output, output_stride, constants->writer.bytes(finished, constants->scales, I8{}), count);
      }
      if constexpr (Tap >= Stride) add_column<Place + 1, Tap - Stride>();
    }

    template <int Place, int Tap, int End>
    ARMOPS_INLINE void take_columns() {
      next_column();
      add_column<Place, Tap>();
      if constexpr (Tap + 1 < End) take_columns<Place, Tap + 1, End>();
    }

    // The sums take turns in their registers. Returns whether the row has more outputs.
    template <int Place = 0>
    ARMOPS_INLINE bool finish_outputs() {
      take_columns<Place, Size - Stride, Size>();
      if (--outputs_left == 0) return false;
      if constexpr (Place + 1 < kOpenSums) return finish_outputs<Place + 1>();
      return true;
    }
  };

  [[gnu::noinline]] static void walk(const Int8DepthwiseArgs& args, const Constants& constants, int8_t* output,
                                     Index output_stride, Index channel, Index count) {
    Walker walker;
    walker.constants = &constants;
    walker.flip = splat<I8>(int8_t(args.flip));
    walker.padding = args.padding;
    walker.output_stride = output_stride;
    walker.count = kIsMasked ? count : kGroup;
    walker.inside = length(args.columns);
    if constexpr (kKeepsTaps) {
      ARMOPS_UNROLL for (int i = 0; i < 4 * Size; ++i) walker.taps[i / 4][i % 4] = constants.taps[i / 4][i % 4];
    }
    for (Index row = 0; row < args.output_rows; ++row) {
      ARMOPS_UNROLL for (int y = 0; y < Size; ++y) {
        walker.pixels[y] = args.rows[row * Size + y] + channel;
        walker.strides[y] = args.column_strides[row * Size + y];
      }
      walker.x = -args.columns.begin;
      walker.output = output + row * args.output_row_stride;
      walker.outputs_left = args.outputs;
      walker.template take_columns<0, 0, Size - Stride>();
      while (walker.finish_outputs()) continue;
    }
  }
};

template <class Product>
void slide(const Int8DepthwiseArgs& args, const Requantization& q, const Int8Target& target) {
  with_writer(q, false, [&]<class Writer>() {
    if constexpr (!Writer::kAddsResidual) {
      with_constant<2>(args.stride, [&](auto stride) {
        constexpr int kStride = decltype(stride)::value;
        if (args.kernel_width == 3) return Slide<Product, Writer, 3, kStride>::run(args, q, target);
        Slide<Product, Writer, 5, kStride>::run(args, q, target);
      });
    }
  });
}

}  // namespace
}  // namespace armops
