// Rounds rows to bfloat16, and pairs them for BFMMLA.
#pragma once

#include "kernels/precision/contract.h"
#include "kernels/simd/neon.h"

namespace armops {
namespace {

ARMOPS_INLINE U16 to_bfloat16(F32 x) { return vreinterpret_u16_bf16(vcvt_bf16_f32(x)); }
ARMOPS_INLINE uint16x8_t to_bfloat16(F32 low, F32 high) {
  return vreinterpretq_u16_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(low), high));
}

// These read float32 or bfloat16.
ARMOPS_INLINE U16 read_four(const float* from, Index lanes = kFour) {
  return to_bfloat16(load_first<F32>(from, lanes));
}
ARMOPS_INLINE U16 read_four(const uint16_t* from, Index lanes = kFour) { return load_first<U16>(from, lanes); }
ARMOPS_INLINE uint16x8_t read_eight(const float* from) { return to_bfloat16(load<F32>(from), load<F32>(from + kFour)); }
ARMOPS_INLINE uint16x8_t read_eight(const uint16_t* from) { return load<uint16x8_t>(from); }

ARMOPS_INLINE void pair_eight(const float* upper, const float* lower, uint16_t* to) {
  store(to, to_bfloat16(load<F32>(upper), load<F32>(lower)));
  store(to + 8, to_bfloat16(load<F32>(upper + kFour), load<F32>(lower + kFour)));
}
ARMOPS_INLINE void pair_eight(const uint16_t* upper, const uint16_t* lower, uint16_t* to) {
  const uint64x2_t a = load<uint64x2_t>(upper), b = load<uint64x2_t>(lower);
  store(to, zip<0>(a, b));
  store(to + 8, zip<1>(a, b));
}

// Returns the end of what it wrote.
template <class T>
ARMOPS_INLINE uint16_t* pair_run(const T* upper, const T* lower, Index count, uint16_t* to) {
  Index i = 0;
  _Pragma("GCC unroll 2") for (; i + 8 <= count; i += 8, to += 16) pair_eight(upper + i, lower + i, to);
  for (; i < count; i += kFour, to += 8)
    store(to, vcombine_u16(read_four(upper + i, count - i), read_four(lower + i, count - i)));
  return to;
}

// The last four overlap those before, which costs less than a partial vector.
template <class T>
ARMOPS_INLINE void round_run(const T* from, Index count, uint16_t* to) {
  if (count < kFour) return store_first(to, read_four(from, count), count);
  Index i = 0;
  _Pragma("GCC unroll 2") for (; i + 8 <= count; i += 8) store(to + i, read_eight(from + i));
  if (i + kFour < count) store(to + i, read_four(from + i));
  if (i < count) store(to + count - kFour, read_four(from + count - kFour));
}

template <class T>
void pair_rows_of(const GemmArgs args, uint16_t* to) {
  const auto at = [&](Index segment, Index row) ARMOPS_LAMBDA {
    return static_cast<const T*>(args.a[segment * args.pointer_stride + row]) + args.a_offset;
  };
  const Index depth = args.segments * args.depth, padded = round_up(depth, kFour);
  // Where a four would span two segments, each row is first joined up.
  const bool joins = args.segments > 1 && args.depth % kFour;
  uint16_t* joined = to + round_up(args.rows, 2) * padded;
  if (joins) store(joined + padded - kFour, U16{}), store(joined + 2 * padded - kFour, U16{});
  for (Index upper = 0; upper < args.rows; upper += 2) {
    const Index lower = lesser(upper + 1, args.rows - 1);
    if (!joins) {
      for (Index i = 0; i < args.segments; ++i) to = pair_run(at(i, upper), at(i, lower), args.depth, to);
      continue;
    }
    for (Index i = 0; i < args.segments; ++i) {
      round_run(at(i, upper), args.depth, joined + i * args.depth);
      round_run(at(i, lower), args.depth, joined + padded + i * args.depth);
    }
    to = pair_run<uint16_t>(joined, joined + padded, padded, to);
  }
}

inline void pair_rows(const GemmArgs& args, DType type, void* pairs) {
  (type == DType::kFloat32 ? pair_rows_of<float> : pair_rows_of<uint16_t>)(args, static_cast<uint16_t*>(pairs));
}

inline void round_rows(const Matrix& from, const Matrix& to, Index rows, Index columns) {
  const Index from_stride = from.row_stride, to_stride = to.row_stride;
  if (from_stride == columns && to_stride == columns) columns *= std::exchange(rows, 1);
  const float* source = reinterpret_cast<const float*>(from.data);
  for (uint16_t* target = reinterpret_cast<uint16_t*>(to.data); rows > 0;
       --rows, source += from_stride, target += to_stride)
    round_run(source, columns, target);
}

}  // namespace
}  // namespace armops
