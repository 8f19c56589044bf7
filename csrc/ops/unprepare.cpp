#include "ops/unprepare.h"

#include "ops/checks.h"

namespace armops {

PreparedContents contents_of(const Tensor& prepared) {
  check_prepared_tensor(prepared);
  const PreparedHeader header = read_header(prepared.data, prepared.data ? prepared.sizes[0] : 0);
  check_served_type("prepared", header.type);
  for (const Index size : header.shape) check_range("a size in prepared's header", size, 0);
  checked_product("prepared", header.shape);
  const auto& [groups, outputs, inputs, height, width] = header.shape;
  const Filter filter{groups, inputs, outputs, height, width, header.type};
  if (header.form > kMatrixForm) {
    const Form form = Form::from_code(header.form, filter);
    check_header(header, prepared_header(filter, form));
    return {filter, header.form, panel_layout(filter, form), form.kind == Form::kDepthwise};
  }
  const Index packing = Index{kMatrixForm} - header.form;
  require(can_pack(header.type, packing), "prepared has form ", header.form, "; it must be one that suits ",
          header.type);
  const PanelLayout layout = PanelLayout::of(groups, outputs, inputs, header.type, Packing(packing));
  check_header(header, matrix_header(layout, inputs, header.type));
  return {filter, packing, layout, false};
}

void unprepare(const Kernels& kernels, const Tensor& prepared, const Tensor& weight) {
  const auto [filter, form, layout, is_depthwise] = contents_of(prepared);
  check_type("weight", weight, filter.type);
  check_shape("weight", weight,
              Dims{filter.groups * filter.group_outputs, filter.group_inputs, filter.height, filter.width});
  if (element_count(weight.sizes) == 0) return;
  require(weight.data, "weight has no memory; it must have room for the weights");
  for (Index panel = 0; panel < layout.panels(); ++panel)
    unpack_panel(kernels, prepared.data + kHeaderBytes, layout, panel, taps_of(weight, is_depthwise, layout, panel));
}

}  // namespace armops
