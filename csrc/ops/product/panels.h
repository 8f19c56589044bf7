// The layout of prepared weights, which matrices and convolutions share.
#pragma once

#include "core/prepared.h"
#include "ops/op.h"

namespace armops {

// How weights lie in their panels. Prepared weights store these numbers.
enum class Packing {
  kFloat32,
  kOwnType,  // 16 bits.
  kFours,    // bfloat16, as BFMMLA takes it.
  kBlocksOf8Bits,
  kBlocksOf4Bits,
};

bool can_pack(DType weights, Index packing);

// Each group's outputs, padded to whole panels. A format may put something for each padded output after them all.
struct PanelLayout {
  Index groups, outputs, depth;
  DType type;
  Packing packing = Packing::kFloat32;
  Index bytes_per_panel = 0, trailing_bytes_per_output = 0;

  static PanelLayout of(Index groups, Index outputs, Index depth, DType weights, Packing packing = Packing::kFloat32);

  Index group_panels() const { return ceil_div(outputs, kPanel); }
  Index panels() const { return groups * group_panels(); }
  Index padded_outputs() const { return panels() * kPanel; }
  Index panel_bytes() const { return bytes_per_panel; }
  Index sums_offset() const { return panels() * panel_bytes(); }
  Index bytes() const { return sums_offset() + padded_outputs() * trailing_bytes_per_output; }
  // In its group.
  Index first_output_of(Index panel) const { return panel % group_panels() * kPanel; }
  Index outputs_of(Index panel) const { return lesser(kPanel, outputs - first_output_of(panel)); }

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

// The reverse.
void unpack_panel(const Kernels& kernels, const std::byte* prepared, const PanelLayout& layout, Index panel,
                  const Taps& taps);

// For the formats. `rows` are one panel's plain [depth][kPanel], in the layout's type.
void copy_taps_to_rows(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel,
                       std::byte* rows);
void copy_rows_to_taps(const Kernels& kernels, const std::byte* rows, const PanelLayout& layout, Index panel,
                       const Taps& taps);
// From a panel in which each output has four steps of the depth side by side.
std::vector<std::byte> rows_from_fours(const std::byte* panel, const PanelLayout& layout);

// Of the stack of matrices that arm::_prepare_gemm makes from weights of that depth and type.
PreparedHeader matrix_header(const PanelLayout& layout, Index depth, DType weights);

// Copies one value for each output into an array of padded_outputs().
void pad_channels(const Kernels& kernels, const std::byte* values, DType type, Index stride, const PanelLayout& layout,
                  std::byte* padded, DType padded_type);
// The same, or zeros if there is no bias.
void pad_bias(const Kernels& kernels, const Operands& operands, const Channels& bias, const PanelLayout& layout,
              std::byte* padded, DType padded_type);

}  // namespace armops
