#include "array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "harness.h"

namespace armops::test {
namespace {

template <class T>
T read(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

double from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  if (exponent == 31 && fraction) return NAN;
  const double size = exponent == 31 ? INFINITY
                      : exponent     ? std::ldexp(1024 + fraction, exponent - 25)
                                     : std::ldexp(fraction, -24);
  return bits >> 15 ? -size : size;
}

double decode(const std::byte* address, DType type) {
  switch (type) {
    case DType::kUInt8:
    case DType::kBool:
      return read<uint8_t>(address);
    case DType::kInt8:
      return read<int8_t>(address);
    case DType::kInt32:
      return read<int32_t>(address);
    case DType::kInt64:
      return double(read<int64_t>(address));
    case DType::kUInt32:
      return read<uint32_t>(address);
    case DType::kFloat16:
      return from_half(read<uint16_t>(address));
    case DType::kBFloat16:
      return std::bit_cast<float>(uint32_t(read<uint16_t>(address)) << 16);
    default:
      return read<float>(address);
  }
}

// The low bytes are the element.
uint64_t encode(double value, DType type) {
  if (!is_float(type)) return uint64_t(int64_t(value));
  const uint32_t bits = std::bit_cast<uint32_t>(float(value)), sign = bits >> 31 << 15;
  if (type != DType::kFloat16) return type == DType::kBFloat16 ? bits >> 16 : bits;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  return sign |
         (std::abs(value) < 0x1p-14 ? uint32_t(std::abs(value) * 0x1p24) : ((bits & 0x7fffffff) >> 13) - (112 << 10));
}

// Calls visit(row-major index, offset in elements).
template <class Visit>
void for_each_element(const Shape& sizes, const Shape& strides, Visit visit) {
  Shape place(sizes.size());
  for (Index i = 0, offset = 0, count = count_of(sizes); i < count; ++i) {
    visit(i, offset);
    for (Index dim = Index(sizes.size()) - 1; dim >= 0; --dim) {
      offset += strides[dim];
      if (++place[dim] < sizes[dim]) break;
      offset -= strides[dim] * std::exchange(place[dim], 0);
    }
  }
}

// Mostly the dense layouts that have fast paths, and otherwise any order, with gaps or repeats.
Shape random_strides(const Shape& sizes, bool may_repeat) {
  const Index rank = sizes.size(), kind = between(0, 5);
  Shape order(rank), strides(rank);
  std::iota(order.begin(), order.end(), 0);
  if (kind % 2 && rank >= 2) {
    const auto innermost = order.begin() + (rank >= 4 && !one_in(4) ? 1 : rank - 2);
    std::rotate(innermost, innermost + 1, order.end());
  }
  for (Index i = 1; i < rank && kind == 4; ++i) std::swap(order[i], order[between(0, i)]);
  Index stride = kind == 4 ? between(1, 2) : 1;
  for (Index i = rank - 1; i >= 0; --i) {
    if (may_repeat && kind >= 4 && one_in(8)) continue;
    strides[order[i]] = stride;
    stride *= sizes[order[i]] + (kind >= 4 ? between(0, 2) : 0);
  }
  return strides;
}

Array filled(Array array, const Values& values) {
  for_each_element(array.sizes, array.strides, [&](Index i, Index offset) {
    const uint64_t bits = encode(values[i], array.type);
    std::memcpy(array.memory->data() + offset * stored_size_of(array.type), &bits, stored_size_of(array.type));
  });
  array.memory->make_read_only();
  return array;
}

}  // namespace

Index count_of(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), Index(1), std::multiplies()); }

Array Array::allocate(DType type, Shape sizes, Shape strides) {
  Index span = 1;
  for (size_t i = 0; i < sizes.size(); ++i) span += (sizes[i] - 1) * strides[i];
  return {type, sizes, strides,
          std::make_shared<Guarded>(count_of(sizes) ? span * stored_size_of(type) : 0, !one_in(3))};
}

Array Array::of(DType type, const Shape& sizes, const Values& values) {
  return filled(allocate(type, sizes, random_strides(sizes, false)), values);
}

Array Array::random(DType type, const Shape& sizes, double deviation) {
  Values values(count_of(sizes));
  for (double& value : values) {
    value = is_float(type)  ? normal() * deviation
            : is_8bit(type) ? lowest_8bit(type) + between(0, 255)
                            : between(-5000, 5000);
  }
  return filled(allocate(type, sizes, random_strides(sizes, true)), values);
}

Values Array::values() const {
  if (!memory) return {};
  Values values(count_of(sizes));
  for_each_element(sizes, strides, [&](Index i, Index offset) {
    values[i] = decode(memory->data() + offset * stored_size_of(type), type);
  });
  return values;
}

void Array::check_gaps() const {
  std::vector<bool> is_element;
  for_each_element(sizes, strides, [&](Index, Index offset) {
    if (offset >= Index(is_element.size())) is_element.resize(offset + 1);
    is_element[offset] = true;
  });
  for (size_t i = 0; i < is_element.size(); ++i) {
    require(is_element[i] || memory->data()[i * stored_size_of(type)] == std::byte{0xff}, "the gap at offset ", i,
            " was written");
  }
}

Values broadcast(const Values& values, const Shape& from, const Shape& to) {
  Shape strides(to.size());
  for (Index i = 1, stride = 1; i <= Index(from.size()); stride *= from.end()[-i++]) {
    strides.end()[-i] = from.end()[-i] == 1 ? 0 : stride;
  }
  Values result(count_of(to));
  for_each_element(to, strides, [&](Index i, Index offset) { result[i] = values[offset]; });
  return result;
}

}  // namespace armops::test
