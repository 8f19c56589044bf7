#include "ops/attention/request.h"

#include <cmath>

#include "ops/checks.h"
#include "ops/float_types.h"

namespace armops {

Dims AttentionRequest::checked_output_sizes(const Context& context) const {
  const Index rank = query.rank(), heads = rank - 3, rows = rank - 2, columns = rank - 1;
  require(rank >= 3, "query has shape ", query.sizes, "; it must be [..., heads, length, depth]");
  const std::pair<const char*, const Tensor&> operands[] = {{"query", query}, {"key", key}, {"value", value}};
  Dims sizes = query.sizes;
  for (const auto& [name, tensor] : operands) {
    check_float(name, tensor);
    if (!context.output_type) check_type(name, tensor, query.type);
    require(tensor.rank() == rank, name, " has shape ", tensor.sizes, "; it must have ", rank,
            " dimensions, as query has");
    checked_product(name, tensor.sizes);
    for (Index dim = 0; dim < rows; ++dim) {
      const Index size = tensor.sizes[dim];
      if (sizes[dim] == 1) sizes[dim] = size;
      const bool is_shared = dim == heads && size > 0 && sizes[dim] % size == 0;
      require(size == sizes[dim] || size == 1 || is_shared, name, " has shape ", tensor.sizes,
              "; its batch must broadcast with, and its heads divide, those of query's ", query.sizes);
    }
  }
  require(key.sizes[columns] == query.sizes[columns], "key has shape ", key.sizes, "; its depth must be query's, ",
          query.sizes[columns]);
  require(value.sizes[rows] == key.sizes[rows], "value has shape ", value.sizes, "; its length must be key's, ",
          key.sizes[rows]);
  require(precision == int32_t(precision) && is_float(DType(precision)), "precision is ", precision,
          "; it must be the code of float32, float16 or bfloat16");
  require(!std::isnan(scale), "scale is ", scale, "; it must be a number");
  require(!std::isnan(fill), "fill is ", fill, "; it must be a number");

  require(!mask.defined || is_float(mask.type) || mask.type == DType::kBool, "mask is ", mask.type,
          "; it must be float32, float16, bfloat16 or bool");
  sizes[columns] = key.sizes[rows];
  bool fits = mask.rank() <= rank;
  for (Index i = 0; fits && i < mask.rank(); ++i)
    fits = mask.sizes[i] == 1 || mask.sizes[i] == sizes[rank - mask.rank() + i];
  require(fits, "mask has shape ", mask.sizes, "; it must broadcast to the scores' ", Integers(sizes));
  sizes[columns] = value.sizes[columns];
  checked_product("the output", sizes);
  return sizes;
}

}  // namespace armops
