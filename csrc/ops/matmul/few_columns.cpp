#include "ops/matmul/few_columns.h"

#include "core/scratch.h"
#include "ops/copy/block.h"

namespace armops {
namespace {

constexpr Index kMaxColumns = 4;
// Shorter sums would not repay gathering the columns, and shorter panels stay in cache.
constexpr Index kMinDepth = 256, kMinPanelDepth = 4 * kKiB;
// This much of each column stays in L1 while the rows pass. Sums restart there, which keeps them accurate.
constexpr Index kPartDepth = kKiB;

// A kept plan gathers prepared columns once. Any other gathers each part as it comes to it.
enum class Source { kStrided, kPanel, kGathered };

template <Source From>
class FewColumnsProduct final : public Product {
 public:
  static Abilities abilities_of(const Kernels& kernels, const ProductRequest&) {
    return {.kernel = kernels.single->gemm,
            .row_type = DType::kFloat32,
            .blocking = Abilities::Blocking::kOptional,
            .adds_bias = true,
            .adds_residual = false};
  }

  static std::unique_ptr<Product> make(const Kernels& kernels, const ProductRequest& request) {
    return std::make_unique<FewColumnsProduct>(kernels, request, abilities_of(kernels, request));
  }

  using Product::Product;

  std::string algorithm(Index) const override { return "gemv"; }
  Index scratch_bytes(Index) const override { return kMaxColumns * kPartDepth * sizeof(float); }
  Index precomputed_bytes(Index, bool) const override {
    return is_gathered() ? weights().layout.outputs * weights().depth * Index{sizeof(float)} : 0;
  }

  void precompute(const Operands&, const std::byte* panels, std::span<std::byte> memory) const override {
    if (!is_gathered()) return;
    copy_block(kernels_, matrix_at(panels), {memory.data(), DType::kFloat32, 1, weights().depth}, weights().depth,
               weights().layout.outputs);
  }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    const GemmArgs& args = block.args;
    const float* bias = static_cast<const float*>(args.bias);
    const auto sums_of = [&](Index row) { return static_cast<float*>(args.c) + row * args.c_stride; };
    // An addend is the sums themselves, from an earlier part of the depth.
    for (Index row = 0; row < args.rows && !args.addend; ++row) {
      for (Index column = 0; column < args.columns; ++column) sums_of(row)[column] = bias ? bias[column] : 0;
    }
    for (Index first = 0; first < args.depth; first += kPartDepth) {
      const Index depth = lesser(kPartDepth, args.depth - first);
      const Matrix columns = dense_columns(block, block.first_depth + first, depth, scratch);
      for (Index row = 0; row < args.rows; ++row) {
        float dots[kMaxColumns];
        kernels_.movement->dots(static_cast<const float*>(args.a[row]) + first, buffer_at<float>(columns.data, 0),
                                columns.column_stride, args.columns, depth, dots, 1);
        for (Index column = 0; column < args.columns; ++column) sums_of(row)[column] += dots[column];
      }
    }
    epilogue.apply(kernels_,
                   {static_cast<std::byte*>(args.c), DType::kFloat32, args.c_stride, args.rows, args.columns, 0});
  }

 private:
  static constexpr bool is_gathered() { return From == Source::kGathered; }

  Matrix matrix_at(const std::byte* first) const {
    constexpr bool is_strided = From == Source::kStrided;
    return {const_cast<std::byte*>(first), DType::kFloat32, is_strided ? weights().row_stride : kPanel,
            is_strided ? weights().column_stride : 1};
  }

  Matrix dense_columns(const ProductBlock& block, Index first, Index depth, std::byte* scratch) const {
    if (is_gathered())
      return offset({const_cast<std::byte*>(block.precomputed), DType::kFloat32, 1, weights().depth}, first, 0);
    const Matrix given = offset(matrix_at(block.weights + block.group * sizeof(float)), first, 0);
    if (given.row_stride == 1) return given;
    const Matrix dense{scratch, DType::kFloat32, 1, kPartDepth};
    copy_block(kernels_, given, dense, depth, block.args.columns);
    return dense;
  }
};

template <Source From>
constexpr ProductMaker kMaker{FewColumnsProduct<From>::abilities_of, FewColumnsProduct<From>::make};

}  // namespace

const ProductMaker* few_columns_products(const ProductRequest& request, bool is_in_panels, bool is_kept) {
  const Weights& b = request.weights;
  if (b.type != DType::kFloat32 || b.layout.packing != Packing::kFloat32 || b.layout.outputs > kMaxColumns)
    return nullptr;
  if (is_in_panels) {
    if (b.layout.groups > 1 || b.depth < kMinPanelDepth) return nullptr;
    return is_kept ? &kMaker<Source::kGathered> : &kMaker<Source::kPanel>;
  }
  const bool lies_along_sum = b.row_stride == 1 && !request.has_strided_rows;  // unprepared.cpp reads those in place.
  return b.depth >= kMinDepth && !lies_along_sum ? &kMaker<Source::kStrided> : nullptr;
}

}  // namespace armops
