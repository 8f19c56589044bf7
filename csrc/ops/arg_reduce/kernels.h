#pragma once

#include "kernels/contract.h"

namespace armops {

// to[line] = the place of a line's largest value, or of its smallest. A NaN beats any number, and of equals the first
// wins.
struct ArgReduceArgs {
  const float* from;
  Index stride, lines, length;
  bool finds_smallest;
  int64_t* to;
};

struct ArgReduceKernels {
  // A line's values are from[place * stride + line]. Its length is at most INT32_MAX.
  void (*down)(const ArgReduceArgs&);
  // They are from[line * stride + place]. Its length is at least kPanel.
  void (*across)(const ArgReduceArgs&);
};

}  // namespace armops
