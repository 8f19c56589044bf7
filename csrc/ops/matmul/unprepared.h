// Products on a floating-point b that lies as the caller has it, with any strides.
#pragma once

#include "ops/product/product.h"

namespace armops {

// For a b that that many rows share.
const ProductMaker& unprepared_products(const ProductRequest& request, Index rows);

}  // namespace armops
