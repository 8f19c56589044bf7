#include "ops/convolution/form.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "ops/convolution/algorithms.h"

namespace armops {
namespace {

float finite_value_at(const std::byte* address, DType type) {
  uint32_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  if (type != DType::kFloat16) return std::bit_cast<float>(type == DType::kFloat32 ? bits : bits << 16);
  return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
}

template <class Address>
bool are_all_handmade(Index outputs, Index depth, DType type, Address address) {
  for (Index output = 0; output < outputs; ++output) {
    bool has_positive = false, has_negative = false, has_fraction = false;
    for (Index i = 0; i < depth; ++i) {
      const float steps = finite_value_at(address(output, i), type) * 256;
      has_positive |= steps > 0;
      has_negative |= steps < 0;
      has_fraction = has_fraction || steps != std::trunc(steps);
      if (has_positive && has_negative && has_fraction) return false;
    }
  }
  return true;
}

void transform_panel(const Kernels& kernels, const std::byte* panels, const Filter& f, Form form,
                     const PanelLayout& layout, Index panel, std::byte* transformed) {
  const Matrix plain{const_cast<std::byte*>(panels) + panel * layout.panel_bytes(), layout.type, kPanel, 1};
  if (const auto prepare = algorithm_of(form).prepare) prepare(kernels, {f, form, layout, panel, plain, transformed});
}

}  // namespace

Form Form::from_code(Index code, const Filter& f) {
  const Form form{.kind = Kind(code & 3),
                  .half = bool(code & 4),
                  .tile = int(code >> 3 & 0xff),
                  .packing = Packing(code >> 11 & 3),
                  .timed = bool(code >> 16 & 1),
                  .is_transient = bool(code >> 17 & 1)};
  require(form.code() == code && form.suits(f), "form is ", code, "; it must be one that planning gave for ", f.type,
          " weights with a ", f.height, "x", f.width, " kernel and ", f.group_inputs, " inputs to a group");
  return form;
}

bool Form::suits(const Filter& f) const {
  if ((half && f.type != DType::kFloat16) || !can_pack(f.type, Index(packing))) return false;
  if (is_transient && kind != kWinograd) return false;
  return size_t(kind) < std::size(kAlgorithms) && algorithm_of(*this).suits(f, *this);
}

PanelLayout panel_layout(const Filter& f, Form form) {
  if (form.kind == Form::kDepthwise) {
    const Index rows = is_8bit(f.type) ? round_up(f.height, 4) : f.height;
    return PanelLayout::of(1, f.groups * f.group_outputs, rows * f.width, f.type);
  }
  const Index depth = checked_product("the weight", {f.group_inputs, f.height, f.width});
  return PanelLayout::of(f.groups, f.group_outputs, depth, f.type, form.packing);
}

Index transformed_bytes(const Filter& f, Form form) {
  const PanelLayout layout = panel_layout(f, form);
  Index depth = form.half && form.kind == Form::kDepthwise ? layout.depth : 0;
  if (form.kind == Form::kWinograd) depth = points_of(kWinogradTiles[form.tile]) * f.group_inputs;
  return layout.padded_outputs() * depth * size_of(form.transformed_type());
}

PreparedHeader prepared_header(const Filter& f, Form form) {
  return {.form = form.code(),
          .type = f.type,
          .shape = {f.groups, f.group_outputs, f.group_inputs, f.height, f.width},
          .bytes = kHeaderBytes + panel_layout(f, form).bytes() + (form.is_transient ? 0 : transformed_bytes(f, form))};
}

Taps taps_of(const Tensor& weight, bool is_depthwise, const PanelLayout& layout, Index panel) {
  const Matrix all{weight.data, weight.type, weight.strides[1], weight.strides[0]};
  return {.first = offset(all, 0, panel / layout.group_panels() * layout.outputs),
          .inputs = weight.sizes[1],
          .height = weight.sizes[2],
          .width = weight.sizes[3],
          .y_stride = weight.strides[2],
          .x_stride = weight.strides[3],
          .rows_in_fours = is_depthwise && is_8bit(weight.type)};
}

void prepare_filter(const Kernels& kernels, const Tensor& weight, const Filter& f, Form form, std::byte* prepared,
                    const Team& team) {
  const PreparedHeader header = prepared_header(f, form);
  std::memcpy(prepared, &header, kHeaderBytes);
  const PanelLayout layout = panel_layout(f, form);
  std::byte* panels = prepared + kHeaderBytes;
  team.run(layout.panels(), [&](Index panel, std::byte*) {
    pack_panel(kernels, taps_of(weight, form.kind == Form::kDepthwise, layout, panel), layout, panel, panels);
    if (!form.is_transient) transform_panel(kernels, panels, f, form, layout, panel, panels + layout.bytes());
  });
}

bool is_handmade(const Tensor& weight) {
  Walk filter;
  for (Index dim = 1; dim < weight.rank(); ++dim) filter.add(weight.sizes[dim], weight.strides[dim]);
  const Index size = size_of(weight.type);
  return are_all_handmade(
      weight.sizes[0], element_count(weight.sizes.subspan(1)), weight.type,
      [&](Index output, Index i) { return weight.data + (output * weight.strides[0] + filter.offset(i)) * size; });
}

bool is_handmade(const std::byte* prepared, const PanelLayout& layout) {
  const Index size = size_of(layout.type);
  return are_all_handmade(layout.padded_outputs(), layout.depth, layout.type, [&](Index output, Index i) {
    return prepared + kHeaderBytes + output / kPanel * layout.panel_bytes() + (i * kPanel + output % kPanel) * size;
  });
}

}  // namespace armops
