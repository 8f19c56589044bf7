#include "ops/product/formats/blockwise.h"

#include <algorithm>
#include <cstring>

#include "core/scratch.h"
#include "kernels/blockwise/select.h"
#include "ops/checks.h"
#include "ops/product/formats/list.h"

namespace armops {
namespace {

// Weights are converted to and from float32 in parts of this depth, which stay in L1.
constexpr Index kPartDepth = 8 * kBlockDepth;
// Sums of this many columns are still in cache for the epilogue. Fewer rows may have more, up to this many sums.
constexpr Index kStripColumns = 128, kStripSums = 2 * kKiB;
// Quantised rows stay in half of L2 while every panel passes. Fewer than these would not repay unpacking the panels.
constexpr Index kMinRows = 64, kMaxRows = 256;
// Fetching a panel from memory takes as long as multiplying this many rows by it, and quantising a row as long as this
// many panels.
constexpr Index kFetchingRows = 10;
constexpr double kQuantizingPanels = 3;

int bits_of(const PanelLayout& layout) { return layout.packing == Packing::kBlocksOf8Bits ? 8 : 4; }

Matrix floats(float* values, Index row_stride) {
  return {reinterpret_cast<std::byte*>(values), DType::kFloat32, row_stride, 1};
}

bool holds(DType type, Packing packing) { return is_float(type) && is_blockwise(packing); }

PanelLayout layout_of(Index groups, Index outputs, Index depth, DType weights, Packing packing) {
  PanelLayout layout{groups, outputs, round_up(depth, kBlockDepth), weights, packing};
  layout.bytes_per_panel = blockwise_panel_bytes(bits_of(layout), layout.depth / kBlockDepth);
  return layout;
}

void pack(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel, std::byte* prepared) {
  const BlockPackings& packings = kernels_for<BlockPackings>(kernels.vectors);
  const BlockPacking& packing = bits_of(layout) == 8 ? packings.in_8_bits : packings.in_4_bits;
  const auto for_each_part = [&](auto visit) {
    alignas(kCacheLine) float part[kPartDepth * kPanel];
    for (Index first = 0; first < taps.inputs; first += kPartDepth) {
      const Index depth = lesser(kPartDepth, taps.inputs - first), outputs = layout.outputs_of(panel);
      if (depth % kBlockDepth || outputs < kPanel) std::ranges::fill(part, 0.f);
      kernels.movement->copy(offset(taps.first, first, layout.first_output_of(panel)), floats(part, kPanel), depth,
                             outputs);
      visit(part, first / kBlockDepth, ceil_div(depth, kBlockDepth));
    }
  };
  std::byte* const target = prepared + panel * layout.panel_bytes();
  float units[kPanel] = {};
  for_each_part([&](const float* part, Index, Index blocks) { packing.measure(part, blocks, units); });
  std::memcpy(target, units, kUnitsBytes);
  for_each_part([&](const float* part, Index first, Index blocks) {
    packing.pack(part, blocks, units, target + blockwise_panel_bytes(bits_of(layout), first));
  });
}

void unpack(const Kernels& kernels, const std::byte* prepared, const PanelLayout& layout, Index panel,
            const Taps& taps) {
  for (Index i = 0; i < layout.outputs_of(panel); ++i) {
    const Matrix column = offset(taps.first, 0, layout.first_output_of(panel) + i);
    const Matrix row{column.data, column.type, taps.inputs * column.row_stride, column.row_stride};
    dequantize_output(kernels, prepared, layout, panel * kPanel + i, row, taps.inputs);
  }
}

Abilities abilities_of(const Kernels& kernels, const ProductRequest&) {
  return {.kernel = blockwise_kernels_for(kernels).gemm,
          .row_type = DType::kInt8,
          .blocking = Abilities::Blocking::kNone,
          .adds_bias = true,
          .adds_residual = true};
}

// Both widths stage their rows alike.
class BlockwiseProduct final : public Product {
 public:
  BlockwiseProduct(const Kernels& kernels, const ProductRequest& request)
      : Product(kernels, request, abilities_of(kernels, request)),
        own_(blockwise_kernels_for(kernels)),
        blocks_(weights().layout.depth / kBlockDepth) {}

  const char* suffix() const override { return bits_of(weights().layout) == 8 ? " int8" : " int4"; }
  Index max_rows(Index) const override {
    const Index row_bytes = greater(blocks_, 1) * sizeof(RowsBlock<1>);
    return within(kernels_.caches.l2 / 2 / row_bytes, kMinRows, kMaxRows);
  }
  Index starting_rows() const override { return kFetchingRows; }
  Overheads overheads() const override { return {.rows = kFetchingRows, .units = kQuantizingPanels}; }
  Index staged_bytes(Index rows) const override { return Staging(rows, blocks_).total; }
  Index scratch_bytes(Index rows) const override {
    return unpacked_bytes() + greater(kStripSums, rows * kStripColumns) * sizeof(float);
  }

  void stage(const Matrix& rows, Range places, Index depth, const StagedRows& staged) const override {
    const Staging staging(staged.count, blocks_);
    const QuantizedRows quantized = staging.rows_in(staged.memory);
    float* const dense = buffer_at<float>(staged.memory, staging.dense_row);
    const bool is_dense = rows.type == DType::kFloat32 && rows.column_stride == 1 && depth % kBlockDepth == 0;
    std::fill(dense + depth, dense + blocks_ * kBlockDepth, 0.f);
    for (Index place = places.begin; place < places.end; ++place) {
      const Matrix row = offset(rows, place - places.begin, 0);
      if (!is_dense && depth > 0) kernels_.movement->copy(row, floats(dense, depth), 1, depth);
      own_.quantize(is_dense ? buffer_at<float>(row.data, 0) : dense, place, quantized,
                    buffer_at<float>(staged.memory, staging.measures));
    }
  }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    const GemmArgs& args = block.args;
    const PanelLayout& layout = weights().layout;
    const auto kernel = bits_of(layout) == 8 ? own_.multiply_8bit : own_.multiply_4bit;
    const QuantizedRows rows = Staging(args.rows, blocks_).rows_in(const_cast<std::byte*>(block.staged));
    const DType addend_type = request_.addend.value_or(request_.output);
    const Index strip = greater(kStripColumns, round_down(kStripSums / args.rows, kPanel));
    for (Index column = 0; column < args.columns; column += strip) {
      const Index columns = lesser(strip, args.columns - column);
      const Matrix output = offset({static_cast<std::byte*>(args.c), request_.output, args.c_stride, 1}, 0, column);
      const bool is_direct = output.type == DType::kFloat32 && columns % kPanel == 0 && args.addend != args.c;
      const Matrix sums =
          is_direct ? output : floats(buffer_at<float>(scratch, unpacked_bytes()), round_up(columns, kPanel));
      kernel({.rows = rows,
              .panels = block.weights + (first_panel(block) + column / kPanel) * layout.panel_bytes(),
              .panel_count = ceil_div(columns, kPanel),
              .bias = args.bias ? static_cast<const float*>(args.bias) + column : nullptr,
              .sums = buffer_at<float>(sums.data, 0),
              .sums_stride = sums.row_stride,
              .unpacked = scratch});
      if (args.addend || epilogue.activation.kind != ActivationKind::kIdentity) {
        const std::byte* addend = static_cast<const std::byte*>(args.addend);
        epilogue.apply(kernels_,
                       {sums.data, sums.type, sums.row_stride, args.rows, columns, block.first_channel + column,
                        addend ? addend + column * size_of(addend_type) : nullptr, args.addend_stride, addend_type});
      }
      if (!is_direct) kernels_.movement->copy(sums, output, args.rows, columns);
    }
  }

 private:
  struct Staging {
    Index rows, blocks, tiles, counts, measures, dense_row, remainders, total;

    Staging(Index rows, Index blocks) : rows(rows), blocks(blocks) {
      Offsets offsets;
      tiles = offsets.take(rows * blocks * sizeof(RowsBlock<1>));
      counts = offsets.take(rows * sizeof(Index));
      measures = offsets.take(measures_for(blocks) * sizeof(float));
      dense_row = offsets.take(blocks * kBlockDepth * sizeof(float));
      remainders = offsets.take(rows * blocks * sizeof(Remainder));
      total = offsets.total();
    }

    QuantizedRows rows_in(std::byte* memory) const {
      return {memory + tiles, buffer_at<Remainder>(memory, remainders), buffer_at<Index>(memory, counts), rows, blocks};
    }
  };

  Index unpacked_bytes() const { return round_up(blocks_ * own_.unpacked_block_bytes, kCacheLine); }

  const BlockwiseKernels& own_;
  const Index blocks_;
};

std::unique_ptr<Product> make(const Kernels& kernels, const ProductRequest& request) {
  return std::make_unique<BlockwiseProduct>(kernels, request);
}

void dequantize_block(const int8_t* block, int bits, Index column, float unit, float* weights) {
  const float step = block[column] * unit;
  for (Index word = 0; word < kBlockWords; ++word) {
    const int8_t* bytes = block + kPanel + (word * bits / 8 * kPanel + column) * 4;
    for (Index i = 0; i < 4; ++i)
      weights[4 * word + i] = step * (bits == 8 ? bytes[i] : kLevels[bytes[i] >> word % 2 * 4 & 15]);
  }
}

}  // namespace

Weights blockwise_weights(const Tensor& prepared, DType type, Index matrices, Index outputs, Index depth,
                          bool has_data) {
  check_prepared_tensor(prepared);
  require(is_float(type), "the weights are ", type, "; they must be float32, float16 or bfloat16");
  check_range("the weights' outputs", outputs, 1);
  check_range("the weights' depth", depth, 1);
  Weights weights{
      .type = type, .depth = depth, .layout = PanelLayout::of(matrices, outputs, depth, type, Packing::kBlocksOf8Bits)};
  if (!prepared.data && !has_data) return weights;
  const PreparedHeader header = read_header(prepared.data, prepared.sizes[0]);
  if (header.form == kMatrixForm - int(Packing::kBlocksOf4Bits))
    weights.layout = PanelLayout::of(matrices, outputs, depth, type, Packing::kBlocksOf4Bits);
  check_header(header, matrix_header(weights.layout, depth, type));
  return weights;
}

void dequantize_output(const Kernels& kernels, const std::byte* panels, const PanelLayout& layout, Index output,
                       const Matrix& row, Index depth) {
  const std::byte* const panel = panels + output / kPanel * layout.panel_bytes();
  const float unit = reinterpret_cast<const float*>(panel)[output % kPanel];
  const int bits = bits_of(layout);
  float part[kPartDepth];
  for (Index first = 0; first < depth; first += kPartDepth) {
    const Index count = lesser(kPartDepth, depth - first);
    for (Index k = 0; k < count; k += kBlockDepth) {
      const std::byte* block = panel + blockwise_panel_bytes(bits, (first + k) / kBlockDepth);
      dequantize_block(reinterpret_cast<const int8_t*>(block), bits, output % kPanel, unit, part + k);
    }
    kernels.movement->copy(floats(part, count), offset(row, 0, first), 1, count);
  }
}

const WeightFormat kBlockwiseFormat{holds, layout_of, pack, unpack, {abilities_of, make}};

}  // namespace armops
