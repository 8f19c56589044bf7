#include "ops/matmul/unprepared.h"

#include "core/scratch.h"
#include "ops/product/formats/floats.h"

namespace armops {
namespace {

Matrix block_of_b(const Weights& b, const ProductBlock& block) {
  std::byte* first = const_cast<std::byte*>(block.weights) + block.group * size_of(b.type);
  return offset({first, b.type, b.row_stride, b.column_stride}, block.first_depth, block.first_column);
}

Overheads with_packing(Overheads overheads) { return {.rows = tuning::kPackingRows, .units = overheads.units}; }

// Packs each block of b into panels. With `InPlace`, it does so only for a block that ends inside a vector.
template <bool InPlace>
class PackingProduct final : public FloatProduct {
 public:
  static Abilities abilities_of(const Kernels& kernels, const ProductRequest& request) {
    const Weights& b = request.weights;
    Abilities abilities = float_abilities(float_kernel(kernels, b.type, b.layout.packing, b.fast_math), request);
    abilities.blocking = Abilities::Blocking::kRequired;
    return abilities;
  }

  PackingProduct(const Kernels& kernels, const ProductRequest& request)
      : FloatProduct(kernels, request, abilities_of(kernels, request)),
        panel_bytes_(round_up(request.block_columns, kPanel) * round_up(request.block_depth, kFour) * sizeof(float)) {}

  std::string algorithm(Index rows) const override {
    return InPlace ? (rows == 1 ? "gemv native" : "gemm native") : FloatProduct::algorithm(rows);
  }
  Overheads overheads() const override { return with_packing(Product::overheads()); }
  Index scratch_bytes(Index rows) const override { return panel_bytes_ + FloatProduct::scratch_bytes(rows); }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    GemmArgs& args = block.args;
    const Matrix b = block_of_b(weights(), block);
    if (InPlace && args.columns % kernel().lanes == 0) {
      args.b = b.data;
      args.b_row_stride = b.row_stride;
      args.panel_stride = kPanel;
    } else {
      const PanelLayout layout = PanelLayout::of(1, args.columns, args.depth, b.type, weights().layout.packing);
      for (Index panel = 0; panel < layout.panels(); ++panel)
        pack_panel(kernels_, {b, args.depth}, layout, panel, scratch);
      args.b = scratch;
      args.b_row_stride = kPanel;
      args.panel_stride = layout.depth * kPanel;
    }
    gemm_.run(args, epilogue, block.first_channel, scratch + panel_bytes_);
  }

 private:
  const Index panel_bytes_;
};

// A dot product for each output, where both operands lie along the sum and one of them has only a few vectors.
template <bool FewColumns>
class DotsProduct final : public Product {
 public:
  static Abilities abilities_of(const Kernels& kernels, const ProductRequest&) {
    return {.kernel = kernels.single->gemm,
            .row_type = DType::kFloat32,
            .blocking = Abilities::Blocking::kOptional,
            .adds_bias = false,
            .adds_residual = false};
  }

  DotsProduct(const Kernels& kernels, const ProductRequest& request)
      : Product(kernels, request, abilities_of(kernels, request)) {}

  std::string algorithm(Index) const override { return "gemv"; }
  Overheads overheads() const override { return with_packing(Product::overheads()); }
  Index staged_bytes(Index rows) const override { return rows * sizeof(Run); }
  Index scratch_bytes(Index) const override { return 0; }

  void stage(const Matrix& rows, Range places, Index, const StagedRows& staged) const override {
    buffer_at<Run>(staged.memory, 0)[places.begin] = {rows, length(places)};
  }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte*) const override {
    const GemmArgs& args = block.args;
    const Matrix columns{block_of_b(weights(), block).data, DType::kFloat32, weights().column_stride, 1};
    const Matrix sums{static_cast<std::byte*>(args.c), DType::kFloat32, args.c_stride, 1};
    const Run* runs = reinterpret_cast<const Run*>(block.staged);
    for (Index row = 0; row < args.rows; row += runs[row].count) {
      const Matrix out = offset(sums, row, 0);
      if (FewColumns) {
        take_dots(columns, args.columns, runs[row].rows, runs[row].count, {out.data, out.type, 1, out.row_stride});
      } else {
        take_dots(runs[row].rows, runs[row].count, columns, args.columns, out);
      }
    }
    epilogue.apply(kernels_, {sums.data, sums.type, sums.row_stride, args.rows, args.columns, 0});
  }

 private:
  // Evenly spaced rows of a. It is staged in the place of the first.
  struct Run {
    Matrix rows;
    Index count;
  };

  // A few rows of the matrix at a time, so that they are in cache for the vectors after the first.
  void take_dots(const Matrix& vectors, Index count, const Matrix& matrix, Index rows, const Matrix& to) const {
    constexpr Index kRows = 8;
    const auto floats = [](const Matrix& at) { return buffer_at<float>(at.data, 0); };
    const Index depth = weights().depth;
    const auto dots = kernels_.movement->dots;
    for (Index row = 0; row < rows; row += kRows) {
      for (Index i = 0; i < count; ++i) {
        dots(floats(offset(vectors, i, 0)), floats(offset(matrix, row, 0)), matrix.row_stride,
             lesser(kRows, rows - row), depth, floats(offset(to, i, row)), to.column_stride);
      }
    }
  }
};

template <class Kind>
constexpr ProductMaker kMaker{Kind::abilities_of,
                              [](const Kernels& kernels, const ProductRequest& request) -> std::unique_ptr<Product> {
                                return std::make_unique<Kind>(kernels, request);
                              }};

}  // namespace

// Packing pays once enough rows share it.
const ProductMaker& unprepared_products(const ProductRequest& request, Index rows) {
  const Weights& b = request.weights;
  const Index columns = b.layout.outputs;
  if (b.type != DType::kFloat32 || b.depth == 0) return kMaker<PackingProduct<false>>;
  if (b.row_stride == 1 && !request.has_strided_rows) {
    if (columns <= 2) return kMaker<DotsProduct<true>>;
    if (rows <= 4) return kMaker<DotsProduct<false>>;
  }
  const bool is_small = rows <= kTileRows || b.depth * columns <= tuning::kUnpackedElements;
  return b.column_stride == 1 && is_small ? kMaker<PackingProduct<true>> : kMaker<PackingProduct<false>>;
}

}  // namespace armops
