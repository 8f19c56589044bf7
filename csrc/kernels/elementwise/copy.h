// Strided copies that convert and transpose.
#pragma once

#include "kernels/simd/transpose.h"

namespace armops {
namespace {

// A format moves up to one Vector of elements between memory and registers.
template <class V>
struct Unconverted {
  using Vector = V;
  using Element = Scalar<V>;
  ARMOPS_INLINE static V read(const Element* address, Index lanes) { return load_first<V>(address, lanes); }
  ARMOPS_INLINE static void write(Element* address, V value, Index lanes) { store_first(address, value, lanes); }
};

struct Float16 {
  using Vector = F32;
  using Element = uint16_t;
  ARMOPS_INLINE static F32 read(const Element* address, Index lanes) {
    return from_half(load_first<U16>(address, lanes));
  }
  ARMOPS_INLINE static void write(Element* address, F32 value, Index lanes) {
    store_first(address, to_half(value), lanes);
  }
};

struct BFloat16 {
  using Vector = F32;
  using Element = uint16_t;
  ARMOPS_INLINE static F32 read(const Element* address, Index lanes) {
    return F32(widen(load_first<U16>(address, lanes)) << 16);
  }
  ARMOPS_INLINE static void write(Element* address, F32 value, Index lanes) {
    const U32 bits = U32(value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    store_first(address, narrow(value != value ? splat<U32>(0x7fc0) : rounded), lanes);
  }
};

template <class From, class To>
struct Copy {
  using V = typename From::Vector;
  using Source = typename From::Element;
  using Target = typename To::Element;
  static constexpr int kWidth = kLanesOf<V>;
  // Such a row's stores are aligned, since one that spans two cache lines costs as much as two.
  static constexpr int kLongRow = 6 * kWidth;

  ARMOPS_INLINE static Index next_aligned(const Target* to) {
    return kWidth - Index(uintptr_t(to) / sizeof(Target) % kWidth);
  }

  static void row(const Source* from, Target* to, Index count) {
    Index i = 0;
    if (count >= kLongRow) {
      To::write(to, From::read(from, kWidth), kWidth);
      i = next_aligned(to);
    }
    const Source* source = from + i;
    for (Target* target = to + i; i + 4 * kWidth <= count; i += 4 * kWidth) {
      V values[4];
      ARMOPS_UNROLL for (int v = 0; v < 4; ++v) values[v] = From::read(source + v * kWidth, kWidth);
      ARMOPS_UNROLL for (int v = 0; v < 4; ++v) To::write(target + v * kWidth, values[v], kWidth);
      advance(source, 4 * kWidth), advance(target, 4 * kWidth);
    }
    for (; i + kWidth <= count; i += kWidth) To::write(to + i, From::read(from + i, kWidth), kWidth);
    if (i == count) return;
    // The last vector overlaps the one before, which costs less than a partial one.
    if (count > kWidth) return To::write(to + count - kWidth, From::read(from + count - kWidth, kWidth), kWidth);
    To::write(to, From::read(from, count), count);
  }

  ARMOPS_INLINE static V repeated(Source value) {
    Source values[kWidth];
    ARMOPS_UNROLL for (Source& each : values) each = value;
    return From::read(values, kWidth);
  }

  static void fill(Source value, Target* to, Index count) {
    const V vector = repeated(value);
    Index i = 0;
    if (count >= kLongRow) {
      To::write(to, vector, kWidth);
      i = next_aligned(to);
    }
    _Pragma("GCC unroll 4") for (; i + kWidth <= count; i += kWidth) To::write(to + i, vector, kWidth);
    if (i < count) To::write(to + i, vector, count - i);
  }

  // For rows of one or two vectors, which may overlap. With `Fills`, all of a row is its first value.
  template <bool Fills>
  static void short_rows(const Source* from, Index from_stride, Target* to, Index to_stride, Index rows,
                         Index columns) {
    const Index last = columns - kWidth;
    for (; rows > 0; --rows, from += from_stride, to += to_stride) {
      const V first = Fills ? repeated(*from) : From::read(from, kWidth);
      To::write(to, first, kWidth);
      if (last) To::write(to + last, Fills ? first : From::read(from + last, kWidth), kWidth);
    }
  }

  // from[column * from_stride + row] goes to to[row * to_stride + column].
  ARMOPS_INLINE static void block(const Source* from, Index from_stride, Target* to, Index to_stride, Index rows,
                                  Index columns) {
    V values[kWidth];
    ARMOPS_UNROLL for (int i = 0; i < kWidth; ++i) values[i] =
        i < columns ? From::read(from + i * from_stride, rows) : V{};
    transpose(values);
    ARMOPS_UNROLL for (int i = 0; i < kWidth; ++i) {
      if (i < rows) To::write(to + i * to_stride, values[i], columns);
    }
  }

  static void transposed(const Source* from, Index from_stride, Target* to, Index to_stride, Index rows,
                         Index columns) {
    const auto move = [&](Index row, Index column) ARMOPS_LAMBDA {
      // The last blocks overlap those before, which costs less than partial ones.
      row = within(rows - kWidth, 0, row);
      column = within(columns - kWidth, 0, column);
      const Source* source = from + column * from_stride + row;
      Target* target = to + row * to_stride + column;
      if (rows - row >= kWidth && columns - column >= kWidth) {
        block(source, from_stride, target, to_stride, kWidth, kWidth);
      } else {
        block(source, from_stride, target, to_stride, rows - row, columns - column);
      }
    };
    // A strip is whole cache lines wide, so that neither side needs a line twice. It runs along the lines of the side
    // whose lines are further apart, which leaves the CPU few enough streams to prefetch.
    constexpr Index kStrip = greater(kWidth, kCacheLine / Index{lesser(sizeof(Source), sizeof(Target))});
    const bool follows_source = from_stride > to_stride;
    const Index across = follows_source ? columns : rows, along = follows_source ? rows : columns;
    for (Index first = 0; first < across; first += kStrip) {
      for (Index i = 0; i < along; i += kWidth) {
        for (Index j = first; j < lesser(across, first + kStrip); j += kWidth)
          move(follows_source ? i : j, follows_source ? j : i);
      }
    }
  }

  static void scattered(const Source* from, Index from_stride, Target* to, Index to_stride, Index count) {
    if constexpr (std::is_same_v<From, To>) {
      Index i = 0;
      // Each vector also reads the value after its last, so it cannot be the row's last.
      for (; from_stride == 2 && to_stride == 1 && i + kWidth < count; i += kWidth)
        store(to + i, unzip<0>(load<V>(from + 2 * i), load<V>(from + 2 * i + kWidth)));
      _Pragma("GCC unroll 4") for (; i < count; ++i) to[i * to_stride] = from[i * from_stride];
    } else {
      Source gathered[kWidth] = {};
      Target converted[kWidth];
      for (Index first = 0; first < count; first += kWidth) {
        const Index lanes = lesser(kWidth, count - first);
        for (Index i = 0; i < lanes; ++i) gathered[i] = from[(first + i) * from_stride];
        To::write(converted, From::read(gathered, kWidth), kWidth);
        for (Index i = 0; i < lanes; ++i) to[(first + i) * to_stride] = converted[i];
      }
    }
  }

  // The target's columns are no further apart than its rows.
  static void run(const Matrix& from, const Matrix& to, Index rows, Index columns) {
    const auto source = [&](Index y, Index x) { return reinterpret_cast<const Source*>(offset(from, y, x).data); };
    const auto target = [&](Index y, Index x) { return reinterpret_cast<Target*>(offset(to, y, x).data); };
    const bool has_short_rows = columns >= kWidth && columns <= 2 * kWidth;
    if (from.column_stride == 1 && to.column_stride == 1) {
      if (from.row_stride == columns && to.row_stride == columns)
        return row(source(0, 0), target(0, 0), rows * columns);
      if (has_short_rows)
        return short_rows<false>(source(0, 0), from.row_stride, target(0, 0), to.row_stride, rows, columns);
      for (Index y = 0; y < rows; ++y) row(source(y, 0), target(y, 0), columns);
    } else if (from.column_stride == 0 && to.column_stride == 1 && columns >= kWidth) {
      if (has_short_rows)
        return short_rows<true>(source(0, 0), from.row_stride, target(0, 0), to.row_stride, rows, columns);
      for (Index y = 0; y < rows; ++y) fill(*source(y, 0), target(y, 0), columns);
    } else if (from.row_stride == 1 && to.column_stride == 1 && lesser(rows, columns) >= 4) {
      transposed(source(0, 0), from.column_stride, target(0, 0), to.row_stride, rows, columns);
    } else if (columns >= lesser(rows, kWidth)) {
      for (Index y = 0; y < rows; ++y)
        scattered(source(y, 0), from.column_stride, target(y, 0), to.column_stride, columns);
    } else {
      for (Index x = 0; x < columns; ++x) scattered(source(0, x), from.row_stride, target(0, x), to.row_stride, rows);
    }
  }
};

inline void copy(const Matrix& from, const Matrix& to, Index rows, Index columns) {
  if (rows > 1 && (columns == 1 || to.column_stride > to.row_stride)) {
    const auto turned = [](const Matrix& m) { return Matrix{m.data, m.type, m.column_stride, m.row_stride}; };
    return copy(turned(from), turned(to), columns, rows);
  }
  using Float32 = Unconverted<F32>;
  const auto converted = [&]<class Half>(Half) {
    if (to.type == DType::kFloat32) return Copy<Half, Float32>::run(from, to, rows, columns);
    Copy<Float32, Half>::run(from, to, rows, columns);
  };
  if (is_8bit(from.type)) return Copy<Unconverted<Bytes>, Unconverted<Bytes>>::run(from, to, rows, columns);
  if (from.type != to.type) {
    return from.type == DType::kFloat16 || to.type == DType::kFloat16 ? converted(Float16{}) : converted(BFloat16{});
  }
  if (from.type == DType::kFloat32) return Copy<Float32, Float32>::run(from, to, rows, columns);
  using Shorts = uint16_t __attribute__((vector_size(greater(16, sizeof(U16)))));
  Copy<Unconverted<Shorts>, Unconverted<Shorts>>::run(from, to, rows, columns);
}

template <class T>
void repeat_elements(const T* from, T* to, Index count, Index times) {
  typedef T V __attribute__((vector_size(16)));
  constexpr int kWidth = kLanesOf<V>;
  Index i = 0;
  if (times == 2 || times == 4) {
    with_constant<2>(times / 2, [&](auto pairs) ARMOPS_LAMBDA {
      for (; i + kWidth <= count; i += kWidth) {
        const V values = load<V>(from + i), twice[] = {zip<0>(values, values), zip<1>(values, values)};
        ARMOPS_UNROLL for (const V half : twice) {
          store(to, pairs == 1 ? half : zip<0>(half, half));
          if (pairs == 2) store(to + kWidth, zip<1>(half, half));
          to += pairs * kWidth;
        }
      }
    });
  }
  // A store may run into the next element's place, but not past the last's.
  for (; i + ceil_div(kWidth, times) < count; ++i, to += times) {
    for (Index done = 0; done < times; done += kWidth) store(to + done, splat<V>(from[i]));
  }
  for (; i < count; ++i, to += times) {
    for (Index done = 0; done < times; done += kWidth) store_first(to + done, splat<V>(from[i]), times - done);
  }
}

inline void repeat(const void* from, void* to, Index element_size, Index count, Index times) {
  const auto as = [&]<class T>(T) { repeat_elements(static_cast<const T*>(from), static_cast<T*>(to), count, times); };
  element_size == 4 ? as(float{}) : element_size == 2 ? as(uint16_t{}) : as(uint8_t{});
}

}  // namespace
}  // namespace armops
