#include "ops/convolution/narrow.h"

#include "ops/product/formats/floats.h"

namespace armops {
namespace {

// It precomputes, for each group and then each fold of the depth, those weights of each output.
class NarrowProduct final : public FloatProduct {
 public:
  NarrowProduct(const Kernels& kernels, const ProductRequest& request, const Narrow& narrow)
      : FloatProduct(kernels, request, float_abilities(*narrow.kernel, request)),
        fold_(narrow.fold),
        columns_(round_up(weights().layout.outputs, kernel().lanes)),
        group_bytes_(columns_ * weights().layout.depth * size_of(kernel().operands)) {}

  Index precomputed_bytes(Index, bool) const override { return weights().layout.groups * group_bytes_; }

  void precompute(const Operands&, const std::byte* panels, std::span<std::byte> memory) const override {
    const auto fold = [&]<class Word>(Word) {
      const Word* from = reinterpret_cast<const Word*>(panels);
      Word* to = reinterpret_cast<Word*>(memory.data());
      for (Index step = 0; step < weights().layout.groups * weights().layout.depth; step += fold_) {
        for (Index column = 0; column < columns_; ++column) {
          for (Index i = 0; i < fold_; ++i) *to++ = from[(step + i) * kPanel + column];
        }
      }
    };
    kernel().operands == DType::kFloat32 ? fold(float{}) : fold(uint16_t{});
  }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    block.args.b = block.precomputed + block.group * group_bytes_;
    block.args.b_row_stride = columns_;
    gemm_.run(block.args, epilogue, block.first_channel, scratch);
  }

 private:
  const Index fold_, columns_, group_bytes_;
};

}  // namespace

std::optional<Narrow> choose_narrow(const Kernels& kernels, const Geometry& g, DType type, Form form) {
  if (is_8bit(type) || form.kind != Form::kDirect || (!form.half && form.packing != Packing::kFloat32)) return {};
  const GemmKernel& usual = arithmetic_of(kernels, form).gemm;
  const double depth = double(g.taps() * g.group_inputs);
  double least = double(usual.lanes) * depth * slowdown_of(usual, usual.lanes);
  std::optional<Narrow> best;
  const auto consider = [&](const GemmKernel& kernel, Index fold, double output_macs) {
    if (g.group_outputs > kernel.tile_columns || g.plane_inputs() % fold) return;
    const Index columns = round_up(g.group_outputs, kernel.lanes);
    const double slowdown = columns == kernel.lanes ? slowdown_of(usual, usual.lanes) : 1;
    const double macs = double(columns) * (slowdown * depth + output_macs);
    if (macs < least) least = macs, best = {&kernel, fold, macs};
  };
  if (!form.half) consider(kernels_for<NarrowKernel>(kernels.vectors).gemm, kNarrowFold, tuning::kNarrowOutputMacs);
  const DeepKernel& deep =
      form.half ? *half_kernels_for<DeepKernel>(kernels) : kernels_for<DeepKernel>(kernels.vectors);
  consider(deep.gemm, deep.fold, tuning::kDeepOutputCycles * usual.macs_per_cycle);
  return best;
}

std::unique_ptr<Product> make_narrow_product(const Kernels& kernels, const ProductRequest& request,
                                             const Narrow& narrow) {
  return std::make_unique<NarrowProduct>(kernels, request, narrow);
}

}  // namespace armops
