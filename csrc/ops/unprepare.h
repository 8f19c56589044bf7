// Turns prepared weights back into plain ones. Every form starts with the plain taps, so nothing is lost.
#pragma once

#include "ops/convolution/form.h"

namespace armops {

struct PreparedContents {
  Filter filter;  // A stack of matrices has a group for each, and one tap.
  Index form;     // As the operator that prepared them takes it.
  PanelLayout layout;
  bool is_depthwise;
};

// Refuses anything but whole prepared weights of a known form.
PreparedContents contents_of(const Tensor& prepared);

// `weight` is [groups * outputs, inputs, height, width], in the type that they were prepared from.
void unprepare(const Kernels& kernels, const Tensor& prepared, const Tensor& weight);

}  // namespace armops
