// The formats of prepared weights. Each is one file of this folder, and a line below.
#pragma once

#include "ops/product/product.h"

namespace armops {

struct WeightFormat {
  // Whether weights of that type, or panels of it, are this format's when they are packed so.
  bool (*holds)(DType type, Packing packing);
  PanelLayout (*layout)(Index groups, Index outputs, Index depth, DType weights, Packing packing);
  // As pack_panel and unpack_panel.
  void (*pack)(const Kernels&, const Taps&, const PanelLayout&, Index panel, std::byte* prepared);
  void (*unpack)(const Kernels&, const std::byte* prepared, const PanelLayout&, Index panel, const Taps&);
  ProductMaker products;
};

extern const WeightFormat kFloatFormat, kInt8Format, kBlockwiseFormat;
inline constexpr const WeightFormat* kWeightFormats[] = {&kFloatFormat, &kInt8Format, &kBlockwiseFormat};

// Refuses a type and packing that no format holds.
const WeightFormat& format_of(DType type, Packing packing);

inline const ProductMaker& products_of(const Weights& weights) {
  return format_of(weights.type, weights.layout.packing).products;
}

}  // namespace armops
