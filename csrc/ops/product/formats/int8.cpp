#include "ops/product/formats/int8.h"

#include <cfloat>
#include <cstring>

#include "core/scratch.h"
#include "ops/product/formats/list.h"

namespace armops {
namespace {

// They have only the first packing.
bool holds(DType type, Packing packing) { return is_8bit(type) && packing == Packing{}; }

PanelLayout layout_of(Index groups, Index outputs, Index depth, DType, Packing) {
  return {.groups = groups,
          .outputs = outputs,
          .depth = round_up(depth, 8),
          .type = DType::kInt8,
          .bytes_per_panel = round_up(depth, 8) * kPanel,
          .trailing_bytes_per_output = sizeof(int32_t)};
}

// What turns unsigned weights into signed ones, and back.
uint8_t flip_of(const Taps& taps) { return taps.first.type == DType::kUInt8 ? 0x80 : 0; }

void pack(const Kernels& kernels, const Taps& taps, const PanelLayout& layout, Index panel, std::byte* prepared) {
  std::byte* target = prepared + panel * layout.panel_bytes();
  std::memset(target, flip_of(taps), layout.panel_bytes());  // Padding must be zero after the flip.
  copy_taps_to_rows(kernels, taps, layout, panel, target);
  int32_t* sums = buffer_at<int32_t>(prepared, layout.sums_offset()) + panel * kPanel;
  kernels.int8->pack(target, layout.depth, flip_of(taps), sums);
}

void unpack(const Kernels& kernels, const std::byte* prepared, const PanelLayout& layout, Index panel,
            const Taps& taps) {
  std::vector<std::byte> rows = rows_from_fours(prepared + panel * layout.panel_bytes(), layout);
  for (std::byte& weight : rows) weight ^= std::byte{flip_of(taps)};
  copy_rows_to_taps(kernels, rows.data(), layout, panel, taps);
}

Abilities abilities_of(const Kernels& kernels, const ProductRequest& request) {
  const GemmKernel& kernel = kernels.int8->gemm;
  return {.kernel = kernel,
          .row_type = is_float(request.rows) ? kernel.operands : request.rows,
          .blocking = Abilities::Blocking::kNone,
          .adds_bias = is_float(request.rows),
          .adds_residual = false};
}

// Gives the 32-bit sums of 8-bit rows as they are. The others add a way in or out.
class SumsProduct : public Product {
 public:
  SumsProduct(const Kernels& kernels, const ProductRequest& request, Index scale_bytes_per_output = 0)
      : Product(kernels, request, abilities_of(kernels, request)) {
    Offsets precomputed;
    precomputed.take(sizeof(Int8Constants));
    offsets_ = precomputed.take(weights().layout.padded_outputs() * sizeof(int32_t));
    scales_ = precomputed.take(weights().layout.padded_outputs() * scale_bytes_per_output);
    packed_panels_ = precomputed.total();
  }

  Index max_rows(Index) const override { return int8_block_rows(kernels_, weights().depth); }
  Index scratch_bytes(Index rows) const override { return int8_scratch_bytes(kernels_, rows, weights().depth); }
  Index precomputed_bytes(Index rows, bool is_kept) const override {
    return packed_panels_ + packed_panel_bytes(kernels_, weights().layout, rows, is_kept);
  }

  void precompute(const Operands&, const std::byte* panels, std::span<std::byte> memory) const override {
    precompute_sums({request_.rows, 1, 0}, {weights().type, 1, 0}, {}, panels, memory);
  }
  void multiply(ProductBlock block, const Epilogue&, std::byte* scratch) const override {
    multiply_to(block, nullptr, {}, scratch);
  }

 protected:
  Int8Constants& precompute_sums(const Encoding& input, const Encoding& weight, const Matrix& bias,
                                 const std::byte* panels, std::span<std::byte> memory) const {
    const PanelLayout& layout = weights().layout;
    Int8Constants& constants = *buffer_at<Int8Constants>(memory.data(), 0);
    constants.sums = prepare_sums(kernels_, input, weight, layout, weights().depth, panels, bias,
                                  buffer_at<int32_t>(memory.data(), offsets_));
    if (Index(memory.size()) > packed_panels_) {
      kernels_.int8->packing->pack_panels(panels, layout.sums_offset(), memory.data() + packed_panels_);
      constants.sums.packed_panels = memory.data() + packed_panels_;
    }
    return constants;
  }

  void multiply_to(ProductBlock& block, const Requantization* requantization, Activation activation,
                   std::byte* scratch) const {
    GemmArgs& args = block.args;
    args.b = block.weights;
    const Int8Output output{
        .requantization = requantization,
        .first_channel = first_panel(block) * kPanel,
        .data = static_cast<std::byte*>(args.c),
        .stride = args.c_stride,
        .residual = static_cast<const std::byte*>(args.addend),
        .residual_stride = args.addend_stride,
        .row_scales = is_float(request_.rows) ? reinterpret_cast<const float*>(block.staged) : nullptr,
        .activation = activation};
    multiply_int8(kernels_, args, Int8Constants::in(block.precomputed).sums, output, scratch);
  }

  Index offsets_, scales_, packed_panels_;  // In the precomputed data.
};

// float32 in and out. Each row is quantised to its own largest magnitude, and the weights are symmetric.
class DynamicProduct final : public SumsProduct {
 public:
  DynamicProduct(const Kernels& kernels, const ProductRequest& request)
      : SumsProduct(kernels, request, sizeof(float)) {}

  const char* suffix() const override { return " dynamic"; }
  std::string algorithm(Index) const override { return "gemm dynamic"; }
  Index staged_bytes(Index rows) const override { return Staging(rows, weights().depth).total; }

  void precompute(const Operands& operands, const std::byte* panels, std::span<std::byte> memory) const override {
    pad_bias(kernels_, operands, weights().scales, weights().layout, memory.data() + scales_, DType::kFloat32);
    precompute_sums(symmetric(1), {weights().type, 1, 0}, {}, panels, memory);
  }

  void stage(const Matrix& rows, Range places, Index depth, const StagedRows& staged) const override {
    const Movement& movement = *kernels_.movement;
    const Staging staging(staged.count, depth);
    for (Index place = places.begin; place < places.end; ++place) {
      Matrix row = offset(rows, place - places.begin, 0);
      if (row.column_stride != 1) {
        const Matrix dense{staged.memory + staging.dense_row, DType::kFloat32, depth, 1};
        movement.copy(row, dense, 1, depth);
        row = dense;
      }
      const float step = movement.largest_magnitude(buffer_at<float>(row.data, 0), depth) / 127;
      const float scale = step < FLT_MIN ? FLT_MIN : step;  // Keeps NaN, which then reaches the whole output row.
      std::byte* quantized = staged.memory + staging.quantized + place * depth;
      movement.rescale({row.data, nullptr, quantized, {DType::kFloat32, 1, 0}, {}, symmetric(scale), kNoClamp, depth});
      buffer_at<float>(staged.memory, 0)[place] = scale;
      staged.pointers[place] = quantized;
    }
  }

  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    Requantization to_floats{};
    to_floats.type = DType::kFloat32;
    to_floats.scales = reinterpret_cast<const float*>(block.precomputed + scales_);
    // The kernels count the bias from the first output, not from the block's.
    if (block.args.bias) to_floats.bias = static_cast<const float*>(block.args.bias) - first_panel(block) * kPanel;
    multiply_to(block, &to_floats, epilogue.activation, scratch);
  }

 private:
  // The rows' scales come first.
  struct Staging {
    Index quantized, dense_row, total;

    Staging(Index rows, Index depth) {
      Offsets offsets;
      offsets.take(rows * sizeof(float));
      quantized = offsets.take(rows * depth);
      dense_row = offsets.take(depth * sizeof(float));
      total = offsets.total();
    }
  };

  Encoding symmetric(float scale) const { return {abilities_.row_type, scale, lowest_8bit(abilities_.row_type) + 128}; }
};

class QuantizedProduct final : public SumsProduct {
 public:
  QuantizedProduct(const Kernels& kernels, const ProductRequest& request, const Quantization& quantization,
                   const Channels& bias, Clamp clamp)
      : SumsProduct(kernels, request, kRequantizationBytesPerOutput),
        quantization_(quantization),
        bias_(bias),
        clamp_(clamp) {}

  Overheads overheads() const override {
    return {.rows = tuning::kInt8PanelReadingRows, .units = tuning::kRowStagingPanels};
  }
  bool holds_bias() const override { return true; }

  void precompute(const Operands& operands, const std::byte* panels, std::span<std::byte> memory) const override {
    const Matrix bias{operands[bias_.slot], bias_.type, 0, bias_.stride};
    Int8Constants& constants = precompute_sums(quantization_.input, quantization_.weight, bias, panels, memory);
    constants.requantization = prepare_requantization(kernels_, quantization_, operands, request_.addend.has_value(),
                                                      clamp_, weights().layout, memory.data() + scales_);
  }
  void multiply(ProductBlock block, const Epilogue& epilogue, std::byte* scratch) const override {
    multiply_to(block, &Int8Constants::in(block.precomputed).requantization, epilogue.activation, scratch);
  }

 private:
  Quantization quantization_;
  Channels bias_;
  Clamp clamp_;
};

std::unique_ptr<Product> make(const Kernels& kernels, const ProductRequest& request) {
  if (is_float(request.rows)) return std::make_unique<DynamicProduct>(kernels, request);
  return std::make_unique<SumsProduct>(kernels, request);
}

}  // namespace

std::unique_ptr<Product> make_quantized_product(const Kernels& kernels, const ProductRequest& request,
                                                const Quantization& quantization, const Channels& bias, Clamp clamp) {
  return std::make_unique<QuantizedProduct>(kernels, request, quantization, bias, clamp);
}

const WeightFormat kInt8Format{holds, layout_of, pack, unpack, {abilities_of, make}};

}  // namespace armops
