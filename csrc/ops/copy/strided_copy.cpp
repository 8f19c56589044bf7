#include "ops/copy/strided_copy.h"

#include <algorithm>

namespace armops {
namespace {

// The kernel moves bits within a type, so any type can pass as the one of its size.
DType carrier_of(DType type) {
  const Index size = stored_size_of(type);
  return size == 1 ? DType::kUInt8 : size == 2 ? DType::kFloat16 : DType::kFloat32;
}

}  // namespace

StridedCopy::StridedCopy(const Context& context, const Tensor& from, DType to_type, Integers to_strides)
    : movement_(context.kernels.movement), from_type_(from.type), to_type_(to_type) {
  if (from.type == to_type) from_type_ = to_type_ = carrier_of(to_type);
  const Index words = stored_size_of(from.type) / size_of(from_type_);

  // In the target's order, merged wherever both sides allow.
  Dimension dims[kMaxRank + 1];
  Index count = 0;
  const auto add = [&](Dimension inner) {
    if (inner.size == 1) return;
    const bool merges =
        count && dims[count - 1].from == inner.size * inner.from && dims[count - 1].to == inner.size * inner.to;
    if (merges) inner.size *= dims[--count].size;
    dims[count++] = inner;
  };
  for (const Index dim : memory_order(from.sizes, to_strides))
    add({from.sizes[dim], from.strides[dim] * words, to_strides[dim] * words});
  add({words, 1, 1});

  if (count) columns_ = dims[--count];
  if (count) {
    // A transposition goes by whole vectors if the rows are the source's innermost dimension.
    Dimension* rows = dims + count - 1;
    if (columns_.from != 1) {
      Dimension* adjacent = std::find_if(dims, dims + count, [](const Dimension& each) { return each.from == 1; });
      if (adjacent != dims + count) rows = adjacent;
    }
    rows_ = *rows;
    std::copy(rows + 1, dims + count--, rows);
  }
  Index matrices = 1;
  for (const Dimension& each : std::span(dims, count)) {
    from_matrices_.add(each.size, each.from);
    to_matrices_.add(each.size, each.to);
    matrices *= each.size;
  }

  constexpr Index kUnitElements = 8 * kKiB, kVector = 16;
  constexpr double kElementsPerCycle = 3;
  splits_columns_ = columns_.size > rows_.size;
  const Index along = splits_columns_ ? columns_.size : rows_.size, across = rows_.size * columns_.size / along;
  cycles_ = double(matrices * along * across) / kElementsPerCycle;
  threads_ = context.useful_threads(cycles_);
  block_ = threads_ == 1 ? along : round_up(ceil_div(kUnitElements, across), kVector);
  blocks_ = ceil_div(along, block_);
  units_ = matrices * blocks_;
  tasks_ = lesser(units_, threads_ == 1 ? 1 : 4 * threads_);
}

void StridedCopy::run_part(const std::byte* from, std::byte* to, Range units) const {
  for (Index unit = units.begin; unit < units.end; ++unit) {
    const Index matrix = unit / blocks_, first = unit % blocks_ * block_;
    const Matrix source{const_cast<std::byte*>(from) + from_matrices_.offset(matrix) * size_of(from_type_), from_type_,
                        rows_.from, columns_.from};
    const Matrix target{to + to_matrices_.offset(matrix) * size_of(to_type_), to_type_, rows_.to, columns_.to};
    if (splits_columns_) {
      movement_->copy(offset(source, 0, first), offset(target, 0, first), rows_.size,
                      lesser(block_, columns_.size - first));
    } else {
      movement_->copy(offset(source, first, 0), offset(target, first, 0), lesser(block_, rows_.size - first),
                      columns_.size);
    }
  }
}

void StridedCopy::run(const std::byte* from, std::byte* to, const Team& team) const {
  team.at_most(threads_).run(tasks_, [&](Index task, std::byte*) { run_part(from, to, share(units_, tasks_, task)); });
}

}  // namespace armops
