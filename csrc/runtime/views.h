// torch's views, which in a stretch only describe memory anew. Each has the arguments of the ATen operator of its name.
#pragma once

#include <string_view>

#include "ops/op.h"

namespace armops {

struct Viewed {
  Dims sizes, strides;
  Index offset = 0;  // From the input's first element.
};

struct View {
  const char* name;
  // Reads the arguments that follow the input. Gives nothing if the input must first be copied.
  std::optional<Viewed> (*apply)(const Tensor& input, Arguments& arguments);
  // For a view that may need it: dense strides for that copy, on which `apply` succeeds.
  Dims (*copy_strides)(const Tensor& input, Arguments& arguments) = nullptr;
  bool always_copies = false;
};

// Null if there is none.
const View* find_view(std::string_view name);

}  // namespace armops
