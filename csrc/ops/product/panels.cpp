#include "ops/product/panels.h"

#include <cstring>

namespace armops {

void pack_panel(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel, std::byte* prepared) {
  const Index first = panel % layout.group_panels() * kPanel, outputs = lesser(kPanel, layout.outputs - first);
  const Matrix target{prepared + panel * layout.panel_bytes(), layout.type, kPanel, 1};
  // Padding must be zero after unsigned weights have been flipped into signed ones.
  const uint8_t flip = taps.first.type == DType::kUInt8 ? 0x80 : 0;
  const bool is_padded = outputs < kPanel || layout.depth > taps.height * taps.width * taps.inputs;
  if (is_padded || is_8bit(layout.type)) std::memset(target.data, flip, layout.panel_bytes());
  for (Index y = 0; y < taps.height && taps.inputs > 0; ++y) {
    for (Index x = 0; x < taps.width; ++x) {
      Matrix source = offset(taps.first, 0, first);
      source.data += (y * taps.y_stride + x * taps.x_stride) * size_of(source.type);
      const Index row = taps.rows_in_fours ? (y / 4 * taps.width + x) * 4 + y % 4 : (y * taps.width + x) * taps.inputs;
      kernels.movement->copy(source, offset(target, row, 0), taps.inputs, outputs);
    }
  }
  if (layout.packing == Packing::kFours) table_for<FoursKernels>(kernels.vectors).group(target.data, layout.depth);
  if (is_8bit(layout.type)) {
    int32_t* sums = reinterpret_cast<int32_t*>(prepared + layout.sums_offset()) + panel * kPanel;
    kernels.int8->pack(target.data, layout.depth, flip, sums);
  }
}

void pad_channels(const Kernels& kernels, const std::byte* values, DType type, Index stride, const PanelLayout& layout,
                  std::byte* padded, DType padded_type) {
  if (layout.outputs % kPanel) std::memset(padded, 0, layout.padded_outputs() * size_of(padded_type));
  kernels.movement->copy({const_cast<std::byte*>(values), type, layout.outputs * stride, stride},
                         {padded, padded_type, layout.group_panels() * kPanel, 1}, layout.groups, layout.outputs);
}

void pad_bias(const Kernels& kernels, const Operands& operands, const Channels& bias, const PanelLayout& layout,
              std::byte* padded, DType padded_type) {
  if (bias.defined())
    return pad_channels(kernels, operands[bias.slot], bias.type, bias.stride, layout, padded, padded_type);
  std::memset(padded, 0, layout.padded_outputs() * size_of(padded_type));
}

}  // namespace armops
