// Products with a long sum and very few columns, for which a panel would be mostly padding. Vectors run along the sum.
#pragma once

#include "ops/product/product.h"

namespace armops {

// Null if the product is not of that kind. The weights are one prepared matrix, or have their own strides.
const ProductMaker* few_columns_products(const ProductRequest& request, bool is_in_panels, bool is_kept);

}  // namespace armops
