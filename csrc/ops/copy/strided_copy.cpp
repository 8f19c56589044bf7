#include "ops/copy/strided_copy.h"

#include <algorithm>
#include <cstring>

namespace armops {
namespace {

// The C library writes long rows without first reading the lines that they replace.
constexpr Index kLongRowBytes = 4 * kKiB;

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

  Dimension outer[kMaxRank + 1];
  std::copy_n(dims, count, outer);
  Index outer_count = choose_matrix(std::span(outer, count));
  if (from_type_ == to_type_) {
    const Index lanes = context.kernels.single->gemm.lanes;
    if (size_of(to_type_) > 1) {
      if (columns_.size >= lanes) outer_count = pair_streams(std::span(outer, outer_count));
      choose_stream_kernel(kernels_for<StreamKernels>(context.kernels.vectors));
    }
    const bool has_long_streams = stream_kernel_ && rows_.size >= 2 * lanes;
    const bool has_short_rows = count > 1 && columns_.size < lanes && !has_long_streams;
    constexpr Index kMinRows = 8, kMinColumns = 3;
    const bool repays_call = columns_.size >= lanes || (columns_.size >= kMinColumns && rows_.size >= kMinRows);
    if (count > 1 && has_plain_rows() && repays_call && columns_.size * size_of(to_type_) < kLongRowBytes) {
      rows_kernel_ = kernels_for<StreamKernels>(context.kernels.vectors).rows;
    } else if (has_short_rows) {
      outer_count = list_places(std::span(dims, count));
      std::copy_n(dims, outer_count, outer);
    }
  }
  for (const Dimension& each : std::span(outer, outer_count)) {
    from_matrices_.add(each.size, each.from);
    to_matrices_.add(each.size, each.to);
    matrices_ *= each.size;
    layers_ = each.size;
  }

  constexpr double kElementsPerCycle = 3;
  cycles_ = double(matrices_ * rows_.size * columns_.size) / kElementsPerCycle;
  threads_ = context.useful_threads(cycles_);
  tasks_ = threads_ == 1 ? 1 : 4 * threads_;
}

bool StridedCopy::has_plain_rows() const {
  return !stream_kernel_ && columns_.to == 1 && (columns_.from == 1 || columns_.from == 0);
}

// These three return how many dimensions they leave, which are then the first.
Index StridedCopy::choose_matrix(std::span<Dimension> dims) {
  auto end = dims.end();
  if (end != dims.begin()) columns_ = *--end;
  if (end != dims.begin()) {
    // A transposition goes by whole vectors if the rows are the source's innermost dimension.
    auto rows = end - 1;
    if (columns_.from != 1) {
      const auto adjacent = std::find_if(dims.begin(), end, [](const Dimension& each) { return each.from == 1; });
      if (adjacent != end) rows = adjacent;
    }
    rows_ = *rows;
    std::copy(rows + 1, end--, rows);
  }
  splits_columns_ = columns_.size > rows_.size;
  return end - dims.begin();
}

// A pixel shuffle by two takes each four adjacent values to two rows and two columns.
Index StridedCopy::pair_streams(std::span<Dimension> outer) {
  const auto pairs =
      std::ranges::find_if(outer, [](const Dimension& each) { return each.size == 2 && each.from == 2; });
  const bool has_fours = rows_.size == 2 && rows_.from == 1 && columns_.from == 4 && columns_.to == 1;
  if (!has_fours || columns_.size <= 4 || pairs == outer.end()) return Index(outer.size());
  rows_.size = 4;
  pair_stride_ = pairs->to;
  std::copy(pairs + 1, outer.end(), pairs);
  return Index(outer.size()) - 1;
}

Index StridedCopy::list_places(std::span<const Dimension> dims) {
  constexpr size_t kMaxPlaces = 128;
  Index left = Index(dims.size());
  for (places_ = {{0, 0}}; left > 1 && places_.size() * dims[left - 1].size <= kMaxPlaces; --left) {
    const Dimension& dim = dims[left - 1];
    const size_t inner = places_.size();
    for (size_t i = 0; i < inner * (dim.size - 1); ++i)
      places_.push_back({places_[i].from + dim.from, places_[i].to + dim.to});
  }
  rows_ = dims[--left];
  columns_ = {Index(places_.size()), 0, 0};
  splits_columns_ = false;
  stream_kernel_ = nullptr;
  return left;
}

template <class Word>
void StridedCopy::run_places(const Matrix& from, const Matrix& to, Index rows) const {
  // A few rows share the reading of each place, and stay in cache until the last.
  constexpr Index kRows = 16;
  const Index from_stride = from.row_stride, to_stride = to.row_stride;
  for (Index first = 0; first < rows; first += kRows) {
    const Index count = lesser(kRows, rows - first);
    for (const Place& place : places_) {
      const Word* source = reinterpret_cast<const Word*>(from.data) + first * from_stride + place.from;
      Word* target = reinterpret_cast<Word*>(to.data) + first * to_stride + place.to;
      _Pragma("GCC unroll 4") for (Index i = 0; i < count; ++i)
          std::memcpy(target + i * to_stride, source + i * from_stride, sizeof(Word));
    }
  }
}

void StridedCopy::choose_stream_kernel(const StreamKernels& kernels) {
  const Index streams = lesser(rows_.size, columns_.size);
  if (streams < 2 || streams > kMaxStreams || columns_.to != 1) return;
  if (splits_columns_) {
    if (rows_.from == 1 && columns_.from == streams) stream_kernel_ = kernels.deinterleave;
  } else if (rows_.to == streams) {
    stream_kernel_ = columns_.from == 1 ? kernels.gather : rows_.from == 1 ? kernels.interleave : nullptr;
  }
}

void StridedCopy::run_streams(const Matrix& from, const Matrix& to, Index count, Index layers) const {
  const Index streams = lesser(rows_.size, columns_.size), stride = splits_columns_ ? rows_.to : rows_.from;
  StreamArgs args{{}, {}, to.data, to_matrices_.inner_stride(), layers, streams, count, stride, size_of(to_type_)};
  if (pair_stride_) args.pair_stride = pair_stride_;
  for (Index j = 0; j < streams; ++j) {
    args.from[j] = offset(from, 0, j).data;
    args.from_layer_strides[j] = from_matrices_.inner_stride();
  }
  stream_kernel_(args);
}

void StridedCopy::run_matrix(const Matrix& from, const Matrix& to, Index rows, Index columns) const {
  const Index size = size_of(to_type_);
  if (!places_.empty()) {
    if (size == 4) return run_places<uint32_t>(from, to, rows);
    return size == 2 ? run_places<uint16_t>(from, to, rows) : run_places<uint8_t>(from, to, rows);
  }
  if (rows_kernel_)
    return rows_kernel_({from.data, from.row_stride, from.column_stride, to.data, to.row_stride, rows, columns, size});
  if (from_type_ != to_type_ || from.column_stride != 1 || to.column_stride != 1 || columns * size < kLongRowBytes)
    return movement_->copy(from, to, rows, columns);
  for (Index row = 0; row < rows; ++row)
    std::memcpy(offset(to, row, 0).data, offset(from, row, 0).data, columns * size);
}

void StridedCopy::run_share(const std::byte* from, std::byte* to, Index parts, Index part) const {
  // Rows that are only copied or filled may be cut apart anywhere. Anything else keeps its vectors whole.
  constexpr Index kVector = 16;
  const bool takes_any_rows = has_plain_rows() && matrices_ * rows_.size >= parts;
  const bool cuts_columns = splits_columns_ && !takes_any_rows;
  const Index along = cuts_columns ? columns_.size : rows_.size, grain = takes_any_rows ? 1 : kVector;
  const Index grains = ceil_div(along, grain);
  const Range units = share(matrices_ * grains, parts, part);
  for (Index unit = units.begin; unit < units.end;) {
    const Index matrix = unit / grains, first = unit % grains * grain;
    const Index taken = lesser(grains - unit % grains, units.end - unit), count = lesser(taken * grain, along - first);
    // Whole matrices follow each other at even steps, until the next dimension out moves on.
    const Index layers = taken == grains ? lesser((units.end - unit) / grains, layers_ - matrix % layers_) : 1;
    unit += layers * taken;
    const Index row = cuts_columns ? 0 : first, column = cuts_columns ? first : 0;
    Matrix source{const_cast<std::byte*>(from) + from_matrices_.offset(matrix) * size_of(from_type_), from_type_,
                  rows_.from, columns_.from};
    Matrix target{to + to_matrices_.offset(matrix) * size_of(to_type_), to_type_, rows_.to, columns_.to};
    source = offset(source, row, column), target = offset(target, row, column);
    if (stream_kernel_) {
      run_streams(source, target, count, layers);
      continue;
    }
    for (Index layer = 0; layer < layers; ++layer) {
      run_matrix(source, target, cuts_columns ? rows_.size : count, cuts_columns ? count : columns_.size);
      source.data += from_matrices_.inner_stride() * size_of(from_type_);
      target.data += to_matrices_.inner_stride() * size_of(to_type_);
    }
  }
}

void StridedCopy::run(const std::byte* from, std::byte* to, const Team& team) const {
  team.at_most(threads_).run(tasks_, [&](Index task, std::byte*) { run_share(from, to, tasks_, task); });
}

}  // namespace armops
