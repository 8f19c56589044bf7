#include "ops/product/panels.h"

#include <cstring>

#include "ops/product/formats/list.h"

namespace armops {
namespace {

const WeightFormat* find_format(DType type, Packing packing) {
  for (const WeightFormat* format : kWeightFormats) {
    if (format->holds(type, packing)) return format;
  }
  return nullptr;
}

// Calls visit(a tap's inputs by the panel's outputs, its first row in the panel).
template <class Visit>
void for_each_tap(const Taps& taps, const PanelLayout& layout, Index panel, Visit visit) {
  for (Index y = 0; y < taps.height && taps.inputs > 0; ++y) {
    for (Index x = 0; x < taps.width; ++x) {
      Matrix tap = offset(taps.first, 0, layout.first_output_of(panel));
      tap.data += (y * taps.y_stride + x * taps.x_stride) * size_of(tap.type);
      visit(tap, taps.rows_in_fours ? (y / 4 * taps.width + x) * 4 + y % 4 : (y * taps.width + x) * taps.inputs);
    }
  }
}

}  // namespace

bool can_pack(DType weights, Index packing) {
  return packing == int(packing) && find_format(weights, Packing(packing));
}

const WeightFormat& format_of(DType type, Packing packing) {
  const WeightFormat* format = find_format(type, packing);
  require(format, "weights are ", type, " with the packing ", int(packing), "; they must have one of our formats");
  return *format;
}

PanelLayout PanelLayout::of(Index groups, Index outputs, Index depth, DType weights, Packing packing) {
  checked_product("the prepared weights", {groups, greater(outputs, kPanel), depth});
  return format_of(weights, packing).layout(groups, outputs, depth, weights, packing);
}

void pack_panel(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel, std::byte* prepared) {
  format_of(layout.type, layout.packing).pack(kernels, taps, layout, panel, prepared);
}

void unpack_panel(const Kernels& kernels, const std::byte* prepared, const PanelLayout& layout, Index panel,
                  const Taps& taps) {
  format_of(layout.type, layout.packing).unpack(kernels, prepared, layout, panel, taps);
}

void copy_taps_to_rows(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel,
                       std::byte* rows) {
  const Matrix all{rows, layout.type, kPanel, 1};
  const Index outputs = layout.outputs_of(panel);
  for_each_tap(taps, layout, panel, [&](const Matrix& tap, Index row) {
    kernels.movement->copy(tap, offset(all, row, 0), taps.inputs, outputs);
  });
}

void copy_rows_to_taps(const Kernels& kernels, const std::byte* rows, const PanelLayout& layout, Index panel,
                       const Taps& taps) {
  const Matrix all{const_cast<std::byte*>(rows), layout.type, kPanel, 1};
  const Index outputs = layout.outputs_of(panel);
  for_each_tap(taps, layout, panel, [&](const Matrix& tap, Index row) {
    kernels.movement->copy(offset(all, row, 0), tap, taps.inputs, outputs);
  });
}

std::vector<std::byte> rows_from_fours(const std::byte* panel, const PanelLayout& layout) {
  std::vector<std::byte> rows(layout.panel_bytes());
  const auto spread = [&]<class Element>(Element* to) {
    const Element* from = reinterpret_cast<const Element*>(panel);
    for (Index row = 0; row < layout.depth; ++row) {
      for (Index i = 0; i < kPanel; ++i) to[row * kPanel + i] = from[(row / kFour * kPanel + i) * kFour + row % kFour];
    }
  };
  size_of(layout.type) == 1 ? spread(rows.data()) : spread(reinterpret_cast<uint16_t*>(rows.data()));
  return rows;
}

PreparedHeader matrix_header(const PanelLayout& layout, Index depth, DType weights) {
  return {.form = kMatrixForm - int(layout.packing),
          .type = weights,
          .shape = {layout.groups, layout.outputs, depth, 1, 1},
          .bytes = kHeaderBytes + layout.bytes()};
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
