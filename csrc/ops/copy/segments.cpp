#include "ops/copy/segments.h"

#include <algorithm>

namespace armops {
namespace {

// Fewer slices would not divide among threads, and shorter runs would not repay a call. Larger slices have few gaps.
constexpr Index kMinSlices = 16, kMinRunBytes = 256, kMaxSliceBytes = 64 * kKiB;
constexpr size_t kMaxSegments = 64;

}  // namespace

void Segments::add(const Tensor& from, Index from_offset, Integers to_strides, Index to_offset) {
  ++boxes_;
  serves_ = serves_ && from.rank() > 1 && list(from, from_offset, to_strides, to_offset);
  if (serves_) std::ranges::sort(list_, {}, &Segment::to);
}

bool Segments::list(const Tensor& from, Index from_offset, Integers to_strides, Index to_offset) {
  const Index outermost = std::ranges::max_element(to_strides) - to_strides.begin();
  if (from.sizes[outermost] < kMinSlices || (slices_ && from.sizes[outermost] != slices_)) return false;
  slices_ = from.sizes[outermost];
  element_size_ = stored_size_of(from.type);
  if (to_strides[outermost] * element_size_ > kMaxSliceBytes) return false;

  Segment first{from.slot, from_offset, from.strides[outermost], from.slot != kNoSlot, to_offset, to_strides[outermost],
                1};
  const size_t start = list_.size();
  list_.push_back(first);
  const Dims order = memory_order(from.sizes, to_strides);
  for (Index i = from.rank() - 1; i >= 0; --i) {
    const Index dim = order[i], size = from.sizes[dim];
    if (dim == outermost || size == 1) continue;
    const size_t inner = list_.size() - start;
    if (Index& count = list_[start].count;
        inner == 1 && to_strides[dim] == count && from.strides[dim] == count * first.from_stride) {
      count *= size;
      continue;
    }
    if (start + inner * size > kMaxSegments) return false;
    for (size_t j = 0; j < inner * (size - 1); ++j) {
      Segment next = list_[start + j];
      next.from += from.strides[dim], next.to += to_strides[dim];
      list_.push_back(next);
    }
  }
  return list_[start].count * element_size_ >= kMinRunBytes;
}

void Segments::run(const StreamKernels& kernels, const Operands& operands, const std::byte* constant,
                   Range slices) const {
  for (Index slice = slices.begin; slice < slices.end; ++slice) {
    for (const Segment& each : list_) {
      const std::byte* from = each.slot == kNoSlot ? constant : operands[each.slot];
      kernels.rows({from + (each.from + slice * each.from_step) * element_size_, 0, each.from_stride,
                    operands.output + (each.to + slice * each.to_step) * element_size_, 0, 1, each.count,
                    element_size_});
    }
  }
}

}  // namespace armops
