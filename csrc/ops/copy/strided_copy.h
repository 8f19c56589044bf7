// Copies between any two layouts, and between float32 and the other float types.
#pragma once

#include "ops/copy/kernels.h"
#include "ops/op.h"

namespace armops {

class StridedCopy {
 public:
  // The tensor is not empty. Its strides may be negative.
  StridedCopy(const Context& context, const Tensor& from, DType to_type, Integers to_strides);

  Index threads() const { return threads_; }
  Split split() const { return {tasks_, 1, tasks_, 1}; }
  double cycles() const { return cycles_; }
  // Whether it writes single values that are apart.
  bool scatters() const { return columns_.to > 1; }
  void run(const std::byte* from, std::byte* to, const Team& team) const;
  // One of that many shares, which follow the target's order as far as they can.
  void run_share(const std::byte* from, std::byte* to, Index parts, Index part) const;

 private:
  struct Dimension {
    Index size = 1, from = 0, to = 0;  // The last two are strides.
  };

  // Of one element, from the start of its row.
  struct Place {
    Index from, to;
  };

  bool has_plain_rows() const;  // They are only copied or filled.
  Index choose_matrix(std::span<Dimension> dims);
  Index list_places(std::span<const Dimension> dims);
  template <class Word>
  void run_places(const Matrix& from, const Matrix& to, Index rows) const;
  void choose_stream_kernel(const StreamKernels& kernels);
  Index pair_streams(std::span<Dimension> outer);
  void run_streams(const Matrix& from, const Matrix& to, Index count, Index layers) const;
  void run_matrix(const Matrix& from, const Matrix& to, Index rows, Index columns) const;

  const Movement* movement_;
  DType from_type_, to_type_;
  // The kernel copies a matrix at a time. A share may have only some of its rows, or of its columns if it has few rows.
  Dimension rows_, columns_;
  bool splits_columns_;
  // For matrices with a very short side. It takes a run of them at a time.
  void (*stream_kernel_)(const StreamArgs&) = nullptr;
  void (*rows_kernel_)(const RowsArgs&) = nullptr;  // For rows that are copied or filled, and not long.
  Index pair_stride_ = 0;                           // In the target, if the streams are two pairs.
  // If no matrix would fill vectors, a row is instead all of a few inner dimensions, and is copied element by element.
  std::vector<Place> places_;
  Walk from_matrices_, to_matrices_;
  Index layers_ = 1;  // The size of the matrices' innermost dimension.
  Index matrices_ = 1, tasks_, threads_;
  double cycles_;
};

}  // namespace armops
