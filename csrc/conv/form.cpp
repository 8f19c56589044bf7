#include "conv/form.h"

#include <cstring>

namespace armops {

Form Form::from_code(Index code, const Filter& f) {
  const Form form{Kind(code & 3), bool(code & 4), int(code >> 3 & 0xff)};
  require(form.code() == code && form.suits(f), "form is ", code, "; it must be one that planning gave for ", f.type,
          " weights with a ", f.height, "x", f.width, " kernel and ", f.group_inputs, " inputs to a group");
  return form;
}

bool Form::suits(const Filter& f) const {
  if (half && f.type != DType::kFloat16) return false;
  if (kind == kDirect) return tile == 0 && !half;
  if (kind == kDepthwise) return tile == 0 && f.group_inputs == 1;
  if (kind != kWinograd || tile >= kWinogradTileCount || !is_float(f.type)) return false;
  const WinogradTile shape = kWinogradTiles[tile];
  return greater(f.height, f.width) == shape.taps && lesser(f.height, f.width) == (shape.axes == 2 ? shape.taps : 1) &&
         (!half || side_of(shape) <= kMaxHalfSide);
}

PanelLayout panel_layout(const Filter& f, Form form) {
  if (form.kind == Form::kDepthwise) {
    const Index rows = is_8bit(f.type) ? round_up(f.height, 4) : f.height;
    return PanelLayout::of(1, f.groups * f.group_outputs, rows * f.width, f.type);
  }
  const Index depth = checked_product("the weight", {f.group_inputs, f.height, f.width});
  return PanelLayout::of(f.groups, f.group_outputs, depth, f.type);
}

PreparedHeader prepared_header(const Filter& f, Form form) {
  const PanelLayout layout = panel_layout(f, form);
  Index transformed_depth = form.half ? layout.depth : 0;
  if (form.kind == Form::kWinograd) transformed_depth = points_of(kWinogradTiles[form.tile]) * f.group_inputs;
  return {.form = form.code(),
          .type = f.type,
          .shape = {f.groups, f.group_outputs, f.group_inputs, f.height, f.width},
          .bytes = kHeaderBytes + layout.bytes() +
                   layout.padded_outputs() * transformed_depth * size_of(form.transformed_type())};
}

void prepare_filter(const Kernels& kernels, const Tensor& weight, const Filter& f, Form form, std::byte* prepared,
                    Index threads, Launch launch) {
  const PreparedHeader header = prepared_header(f, form);
  std::memcpy(prepared, &header, kHeaderBytes);
  const PanelLayout layout = panel_layout(f, form);
  std::byte* panels = prepared + kHeaderBytes;
  const Matrix all{weight.data, weight.type, weight.strides[1], weight.strides[0]};
  const Index group_panels = layout.group_panels(), tap_size = f.group_inputs * kPanel;
  const Team team{useful_threads(threads, double(header.bytes) / 4), launch, nullptr, 0};
  team.run(layout.panels(), [&](Index panel, std::byte*) {
    const Index group = panel / group_panels;
    const Taps taps{offset(all, 0, group * layout.outputs),
                    f.group_inputs,
                    f.height,
                    f.width,
                    weight.strides[2],
                    weight.strides[3],
                    form.kind == Form::kDepthwise && is_8bit(f.type)};
    pack_panel(kernels, taps, layout, panel, panels);
    const Matrix plain{panels + panel * layout.panel_bytes(), DType::kFloat32, kPanel, 1};
    if (form.kind == Form::kWinograd) {
      // [group][point][panel][input][kPanel]
      const WinogradTile tile = kWinogradTiles[form.tile];
      const Matrix points{panels + layout.bytes(), form.transformed_type(), group_panels * tap_size, 1};
      kernels.movement->winograd_weights(tile, reinterpret_cast<const float*>(plain.data), tap_size, tap_size,
                                         offset(points, group * points_of(tile), panel % group_panels * tap_size));
    } else if (form.half) {
      const Matrix halves{panels + layout.bytes(), DType::kFloat16, kPanel, 1};
      kernels.movement->copy(plain, offset(halves, panel * layout.depth, 0), layout.depth, kPanel);
    }
  });
}

}  // namespace armops
