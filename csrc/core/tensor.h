#pragma once

#include <array>

#include "core/error.h"

namespace armops {

constexpr Index kMaxRank = 16;

// Sizes or strides, without allocation.
class Dims {
 public:
  Dims() = default;
  Dims(Integers values) {
    for (const Index value : values) push_back(value);
  }
  Dims(std::initializer_list<Index> values) : Dims(Integers(values.begin(), values.size())) {}

  void push_back(Index value) {
    require(size_ < kMaxRank, "a tensor has too many dimensions; it may have at most ", kMaxRank);
    values_[size_++] = value;
  }
  Index size() const { return size_; }
  const Index* begin() const { return values_.data(); }
  const Index* end() const { return values_.data() + size_; }
  Index& operator[](Index i) { return values_[i]; }
  Index operator[](Index i) const { return values_[i]; }
  operator Integers() const { return {values_.data(), size_t(size_)}; }

 private:
  std::array<Index, kMaxRank> values_;
  Index size_ = 0;
};

// An operand's place among the tensors of a call, which is all that a plan keeps of its address.
using Slot = int;
constexpr Slot kNoSlot = -1;

// A borrowed tensor. `data` is null unless its values are known when the call is planned, and stay as they are.
struct Tensor {
  bool defined = false;
  std::byte* data = nullptr;
  DType type = DType::kFloat32;
  Integers sizes = {}, strides = {};
  Slot slot = kNoSlot;

  Index rank() const { return Index(sizes.size()); }
};

Dims contiguous_strides(Integers sizes);
// With dimension 1 innermost, for any rank from 2 up.
Dims channels_last_strides(Integers sizes);
// Dense, with the dimensions lying in `order`, from the outermost.
Dims strides_in_order(Integers sizes, Integers order);
// The dimensions from the outermost to the innermost.
Dims memory_order(Integers sizes, Integers strides);
Index element_count(Integers sizes);

// Whether the elements lie where `wanted` puts them. The stride of a dimension of size one does not matter.
bool has_strides(Integers sizes, Integers strides, Integers wanted);

// torch's suggest_memory_format, for images and volumes.
bool suggests_channels_last(Integers sizes, Integers strides);

// Maps a flat index over some dimensions to an offset in elements.
class Walk {
 public:
  // Dimensions are added from the outermost, and merged where their strides allow.
  void add(Index size, Index stride);
  Index offset(Index index) const;
  // Whether equal steps in the index are equal steps in memory.
  bool is_linear() const { return sizes_.size() <= 1; }
  Index inner_stride() const { return sizes_.size() ? strides_[sizes_.size() - 1] : 0; }
  Index row_stride() const { return is_linear() ? 0 : strides_[sizes_.size() - 2]; }

  // Calls visit(indices, offset of the first) for each run in which inner_stride() holds.
  template <class Visit>
  void for_each_run(Range indices, Visit visit) const {
    const Index inner = sizes_.size() ? sizes_[sizes_.size() - 1] : 1;
    for (Index begin = indices.begin, end; begin < indices.end; begin = end) {
      end = lesser(indices.end, round_down(begin, inner) + inner);
      visit(Range{begin, end}, offset(begin));
    }
  }

  // Calls visit(rows, columns, offset of the first) for each matrix in which that and row_stride() hold.
  template <class Visit>
  void for_each_block(Range indices, Visit visit) const {
    if (is_linear()) return visit(Index{1}, length(indices), indices.begin * inner_stride());
    const Index height = sizes_[sizes_.size() - 2], width = sizes_[sizes_.size() - 1];
    for (Index begin = indices.begin; begin < indices.end;) {
      const Index left = indices.end - begin, columns = lesser(width - begin % width, left);
      const Index rows = columns < width ? 1 : lesser(left / width, height - begin / width % height);
      visit(rows, columns, offset(begin));
      begin += rows * columns;
    }
  }

 private:
  Dims sizes_, strides_;
};

}  // namespace armops
