#pragma once

#include "kernels/elementwise/rescale.h"

namespace armops {
namespace {

// Sums bytes, as unsigned ones, in 16 bits for as long as they fit.
class ByteSums {
 public:
  static constexpr Index kMaxCount = 256;

  // Several are summed among themselves first, or each would wait for the one before.
  template <class... Each>
  ARMOPS_INLINE void add(Each... bytes) {
    Shorts odd = (... + (Shorts(bytes) >> 8));
#ifdef __aarch64__
    asm("" : "+w"(odd));  // GCC would chain them again.
#endif
    pairs_ += (... + Shorts(bytes));
    odd_ += odd;
  }

  ARMOPS_INLINE void move_to(IntPanel& sums) {
    const Shorts even = pairs_ - (odd_ << 8), halves[] = {zip<0>(even, odd_), zip<1>(even, odd_)};
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      sums[v] += I32(widen(load<U16>(reinterpret_cast<const U16*>(halves) + v)));
    }
    pairs_ = odd_ = Shorts{};
  }

 private:
  using Shorts = uint16_t __attribute__((vector_size(kPanel)));
  Shorts pairs_ = {}, odd_ = {};
};

inline void sum_pool(const Window& shared, int32_t offset, float scale, void* output, const Encoding& encoding) {
  Window window = shared;
  if (window.row_stride == window.columns * window.column_stride) window.columns *= std::exchange(window.rows, 1);
  const int8_t flip = window.type == DType::kInt8 ? -128 : 0;
  const int32_t start = flip * int32_t(window.rows * window.columns) - offset;
  const auto pool = [&](Index channel, Index count) ARMOPS_LAMBDA {
    IntPanel sums;
    ARMOPS_UNROLL for (I32& sum : sums) sum = splat<I32>(start);
    ByteSums recent;
    for (Index y = 0; y < window.rows; ++y) {
      const int8_t* pixel = static_cast<const int8_t*>(window.input) + y * window.row_stride + channel;
      for (Index x = 0; x < window.columns; x += ByteSums::kMaxCount) {
        const auto next = [&]() ARMOPS_LAMBDA {
          return load_and_advance<Bytes>(pixel, window.column_stride, count) ^ flip;
        };
        Index left = lesser(ByteSums::kMaxCount, window.columns - x);
        for (; left >= 4; left -= 4) recent.add(next(), next(), next(), next());
        for (; left > 0; --left) recent.add(next());
        recent.move_to(sums);
      }
    }
    FloatPanel means;
    ARMOPS_UNROLL for (int v = 0; v < kPanelVectors; ++v) means[v] = to_float(sums[v]) * scale;
    encode(output, channel, count, encoding, means);
  };
  Index channel = 0;
  for (; channel + kPanel <= window.channels; channel += kPanel) pool(channel, kPanel);
  if (channel < window.channels) pool(channel, window.channels - channel);
}

}  // namespace
}  // namespace armops
