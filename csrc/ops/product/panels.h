// The layout of prepared weights, which matrices and convolutions share.
#pragma once

#include "ops/op.h"

namespace armops {

// How float weights lie in their panels. Prepared weights store these numbers.
enum class Packing {
  kFloat32,
  kOwnType,  // 16 bits.
  kFours,    // bfloat16, as BFMMLA takes it.
};

constexpr bool can_pack(DType weights, Index packing) {
  const Packing last = weights == DType::kBFloat16  ? Packing::kFours
                       : weights == DType::kFloat16 ? Packing::kOwnType
                                                    : Packing::kFloat32;
  return packing >= 0 && packing <= Index(last);
}

// Each group's outputs, padded to whole panels. 8-bit panels are followed by an int32 sum for each padded output.
struct PanelLayout {
  Index groups, outputs, depth;
  DType type;
  Packing packing = Packing::kFloat32;

  static PanelLayout of(Index groups, Index outputs, Index depth, DType weights, Packing packing = Packing::kFloat32) {
    checked_product("the prepared weights", {groups, greater(outputs, kPanel), depth});
    if (is_8bit(weights)) return {groups, outputs, round_up(depth, 8), DType::kInt8};
    return {groups, outputs, packing == Packing::kFours ? round_up(depth, kFour) : depth,
            packing == Packing::kFloat32 ? DType::kFloat32 : weights, packing};
  }

  Index group_panels() const { return ceil_div(outputs, kPanel); }
  Index panels() const { return groups * group_panels(); }
  Index padded_outputs() const { return panels() * kPanel; }
  Index panel_bytes() const { return depth * kPanel * size_of(type); }
  Index sums_offset() const { return panels() * panel_bytes(); }
  Index bytes() const { return sums_offset() + (is_8bit(type) ? padded_outputs() * 4 : 0); }

  // Calls visit(group, its outputs, the first panel) for each group that has some of those panels.
  template <class Visit>
  void for_each_group(Range panels, Visit visit) const {
    const Index count = group_panels();
    for (Index group = panels.begin / count; group * count < panels.end; ++group) {
      const Index first = greater(panels.begin, group * count), end = (panels.end - group * count) * kPanel;
      visit(group, Range{(first - group * count) * kPanel, lesser(outputs, end)}, first);
    }
  }
};

// One group's weights: a matrix of inputs by outputs for each tap.
struct Taps {
  Matrix first;
  Index inputs;
  Index height = 1, width = 1, y_stride = 0, x_stride = 0;
  // The depth runs over kernel rows, columns, then inputs. With this it takes the kernel rows in fours, innermost.
  bool rows_in_fours = false;
};

// Writes panel number `panel` of `prepared`, and its sums, from the group that holds it.
void pack_panel(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel, std::byte* prepared);

// Copies one value for each output into an array of padded_outputs().
void pad_channels(const Kernels& kernels, const std::byte* values, DType type, Index stride, const PanelLayout& layout,
                  std::byte* padded, DType padded_type);
// The same, or zeros if there is no bias.
void pad_bias(const Kernels& kernels, const Operands& operands, const Channels& bias, const PanelLayout& layout,
              std::byte* padded, DType padded_type);

}  // namespace armops
