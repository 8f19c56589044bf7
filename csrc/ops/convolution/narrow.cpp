#include "ops/convolution/narrow.h"

#include "ops/product/formats/floats.h"

namespace armops {
namespace {

const GemmKernel& narrow_kernel(const Kernels& kernels) { return kernels_for<NarrowKernel>(kernels.vectors).gemm; }

// It precomputes, for each group and then each four steps of the depth, those four weights of each output.
class NarrowProduct final : public FloatProduct {
 public:
  NarrowProduct(const Kernels& kernels, const ProductRequest& request)
      : FloatProduct(kernels, request, float_abilities(narrow_kernel(kernels), request)),
        columns_(round_up(weights().layout.outputs, kernel().lanes)),
        group_bytes_(columns_ * weights().layout.depth * Index{sizeof(float)}) {}

  Index precomputed_bytes(Index, bool) const override { return weights().layout.groups * group_bytes_; }

  void precompute(const Operands&, const std::byte* panels, std::span<std::byte> memory) const override {
    const Index steps = weights().layout.groups * weights().layout.depth;
    const float* from = reinterpret_cast<const float*>(panels);
    float* to = reinterpret_cast<float*>(memory.data());
    for (Index step = 0; step < steps; step += kNarrowFold) {
      for (Index column = 0; column < columns_; ++column) {
        for (Index i = 0; i < kNarrowFold; ++i) *to++ = from[(step + i) * kPanel + column];
      }
    }
  }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    block.args.b = block.precomputed + block.group * group_bytes_;
    block.args.b_row_stride = columns_;
    gemm_.run(block.args, epilogue, block.first_channel, scratch);
  }

 private:
  const Index columns_, group_bytes_;
};

}  // namespace

double narrow_macs(const Kernels& kernels, const Geometry& g, DType type) {
  const GemmKernel &narrow = narrow_kernel(kernels), &usual = kernels.single->gemm;
  if (is_8bit(type) || g.group_outputs > narrow.tile_columns || g.plane_inputs() % kNarrowFold) return 0;
  const double depth = double(g.taps() * g.group_inputs), columns = double(round_up(g.group_outputs, narrow.lanes));
  const double macs = columns * (depth + tuning::kNarrowOutputMacs);
  return macs < double(usual.lanes) * depth * slowdown_of(usual, usual.lanes) ? macs : 0;
}

std::unique_ptr<Product> make_narrow_product(const Kernels& kernels, const ProductRequest& request) {
  return std::make_unique<NarrowProduct>(kernels, request);
}

}  // namespace armops
