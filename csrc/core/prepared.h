// The header of prepared weights. What follows it is the same on every instruction set.
#pragma once

#include "core/tensor.h"

namespace armops {

// The form of a matrix from arm::_prepare_gemm is this, less its Packing. ops/convolution/form.h has the convolutions'
// forms.
constexpr int32_t kMatrixForm = -1;

struct PreparedHeader {
  char magic[4] = {'A', 'R', 'M', 'W'};
  uint32_t version = 1;
  int32_t form = 0;
  DType type = {};  // Of the original weights.
  // Groups or matrices, outputs and inputs of each, and the kernel's height and width.
  Index shape[5] = {};
  Index bytes = 0;  // With this header.
};

constexpr Index kHeaderBytes = 64;
static_assert(sizeof(PreparedHeader) == kHeaderBytes);

// Checks what can be checked without data.
void check_prepared_tensor(const Tensor& prepared);
// Refuses anything but whole prepared weights of a known version.
PreparedHeader read_header(const std::byte* data, Index bytes);
void check_header(const PreparedHeader& found, const PreparedHeader& expected);

}  // namespace armops
