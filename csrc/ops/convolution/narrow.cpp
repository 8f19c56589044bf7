#include "ops/convolution/narrow.h"

#include "cpu/tuning.h"

namespace armops {

const GemmKernel& narrow_kernel(const Kernels& kernels) { return table_for<NarrowKernel>(kernels.vectors).gemm; }

double narrow_macs(const Kernels& kernels, const Geometry& g, DType type) {
  const GemmKernel &narrow = narrow_kernel(kernels), &usual = kernels.single->gemm;
  if (is_8bit(type) || g.group_outputs > narrow.tile_columns || g.plane_inputs() % kNarrowFold) return 0;
  const double depth = double(g.taps() * g.group_inputs), columns = double(round_up(g.group_outputs, narrow.lanes));
  const double macs = columns * (depth + tuning::kNarrowOutputMacs);
  return macs < double(usual.lanes) * depth * slowdown_of(usual, usual.lanes) ? macs : 0;
}

Index narrow_group_bytes(const Kernels& kernels, const PanelLayout& layout) {
  return round_up(layout.outputs, narrow_kernel(kernels).lanes) * layout.depth * Index{sizeof(float)};
}

void pack_narrow(const Kernels& kernels, const PanelLayout& layout, const std::byte* panels, std::byte* packed) {
  const Index columns = round_up(layout.outputs, narrow_kernel(kernels).lanes);
  const float* from = reinterpret_cast<const float*>(panels);
  float* to = reinterpret_cast<float*>(packed);
  for (Index step = 0; step < layout.groups * layout.depth; step += kNarrowFold) {
    for (Index column = 0; column < columns; ++column) {
      for (Index i = 0; i < kNarrowFold; ++i) *to++ = from[(step + i) * kPanel + column];
    }
  }
}

}  // namespace armops
