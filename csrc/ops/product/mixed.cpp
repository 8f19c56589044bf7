#include "ops/product/mixed.h"

#include "core/scratch.h"
#include "ops/copy/widened.h"
#include "ops/product/blocks.h"

namespace armops {
namespace {

using tuning::kStagedSumColumns;

// Half-precision sums of more terms than this would stop growing, so such parts are added up in float32.
constexpr Index kMaxHalfDepth = 4608;

Matrix matrix_at(const void* data, DType type, Index stride) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), type, stride, 1};
}

}  // namespace

Packing choose_packing(const Kernels& kernels, DType weights, bool fast_math, Index rows) {
  if (weights == DType::kBFloat16 && kernels.bfloat16) return Packing::kFours;
  const bool is_half = float_kernel(kernels, weights, Packing::kOwnType, fast_math).operands == DType::kFloat16;
  return is_half || (is_16bit_float(weights) && rows <= tuning::kWidenedRows) ? Packing::kOwnType : Packing::kFloat32;
}

const GemmKernel& float_kernel(const Kernels& kernels, DType weights, Packing packing, bool fast_math) {
  if (packing == Packing::kFours && kernels.bfloat16) return kernels.bfloat16->gemm;
  const bool is_half = packing == Packing::kOwnType && weights == DType::kFloat16 && fast_math && kernels.half;
  return (is_half ? kernels.half : kernels.single)->gemm;
}

DType row_type(const GemmKernel& kernel, DType given) {
  return kernel.operands == DType::kBFloat16 ? given : kernel.operands;
}

Storage storage_for(const GemmKernel& kernel, Slot rows, Slot residual, uint64_t others) {
  if (!is_16bit_float(kernel.operands)) return {};
  const bool is_half = kernel.sums == DType::kFloat16;
  return {.reads = bit_of(rows) | bit_of(residual) | others,
          .rounds = bit_of(rows) | (is_half ? bit_of(residual) : 0),
          .writes = true,
          .writes_rounded = is_half,
          .only = kernel.operands};
}

const char* arithmetic_suffix(const GemmKernel& kernel, Packing packing) {
  if (is_16bit_float(kernel.operands))
    return kernel.operands == DType::kFloat16 ? " in half precision" : " in bfloat16";
  return packing == Packing::kFloat32 ? "" : " from 16-bit weights";
}

MixedGemm::MixedGemm(const Kernels& kernels, const GemmKernel& kernel, const PanelLayout& weights, DType rows,
                     DType output, std::optional<DType> addend)
    : kernels_(kernels),
      kernel_(kernel),
      weights_(weights),
      rows_(rows),
      output_(output),
      addend_(addend.value_or(DType::kFloat32)),
      stages_sums_(output_ != kernel.sums || (addend && addend_ != kernel.sums) ||
                   (is_half() && weights.depth > kMaxHalfDepth)) {}

Index MixedGemm::max_rows(Index limit, bool caller_copies) const {
  if (!pairs_rows() && !caller_copies) return limit;
  const Index fitting = tuning::staged_rows_bytes(kernels_.caches, weights_.bytes()) /
                        (greater(weights_.depth, 1) * size_of(kernel_.operands));
  return lesser(limit, greater(round_down(fitting, kTileRows), tuning::kMinStagedRows));
}

MixedGemm::Buffers::Buffers(const MixedGemm& p, Index rows) {
  const Index staged = p.stages_sums_ ? rows * lesser(p.weights_.outputs, kStagedSumColumns) : 0;
  Offsets offsets;
  pointers = offsets.take(p.pairs_rows() ? rows * sizeof(void*) : 0);
  pairs = offsets.take(p.pairs_rows() ? (round_up(rows, 2) + 2) * p.weights_.depth * size_of(DType::kBFloat16) : 0);
  widened = offsets.take(p.widens() ? kWidenedBytes : 0);
  halves = offsets.take(p.is_half() ? staged * size_of(DType::kFloat16) : 0);
  sums = offsets.take(p.output_ == DType::kFloat32 ? 0 : staged * sizeof(float));
  total = offsets.total();
}

GemmArgs MixedGemm::paired(const GemmArgs& whole, const void** pointers, std::byte* pairs) const {
  kernels_.bfloat16->pair_rows(whole, rows_, pairs);
  GemmArgs args = whole;
  args.a = pointers;
  args.a_offset = 0;
  args.segments = 1;
  args.depth = round_up(whole.segments * whole.depth, kFour) / 2;
  args.panel_stride /= 2;
  for (Index row = 0; row < whole.rows; row += 2) pointers[row] = pairs + row * args.depth * sizeof(float);
  return args;
}

void MixedGemm::take(const GemmArgs& args, const Epilogue& epilogue, Index first_channel, std::byte* widened) const {
  widens() ? multiply_widened(kernels_, weights_, args, epilogue, first_channel, widened)
           : multiply(kernels_, kernel_, args, epilogue, first_channel);
}

// sums = the product + the bias, and with an addend, which is then the sums themselves, what they held. The bias comes
// last, since a large one would swallow the smaller terms.
void MixedGemm::sum_halves(const GemmArgs& args, const Matrix& sums, std::byte* halves) const {
  const auto add = [&](const void* addend, DType type, Index stride) {
    Epilogue{}.apply(kernels_, {sums.data, sums.type, sums.row_stride, args.rows, args.columns, 0,
                                static_cast<const std::byte*>(addend), stride, type});
  };
  const Index segments = greater(1, kMaxHalfDepth / greater(args.depth, 1));
  for_each_part(args, segments, kMaxHalfDepth, [&](GemmArgs part, Range depth) {
    part.b = static_cast<const uint16_t*>(args.b) + depth.begin * args.b_row_stride;
    part.c = halves;
    part.c_stride = args.columns;
    part.bias = part.addend = nullptr;
    multiply(kernels_, kernel_, part, {});
    if (depth.begin > 0 || args.addend) return add(halves, kernel_.sums, args.columns);
    kernels_.movement->copy({halves, kernel_.sums, args.columns, 1}, sums, args.rows, args.columns);
  });
  if (args.bias) add(args.bias, DType::kFloat32, 0);
}

void MixedGemm::run(const GemmArgs& whole, const Epilogue& epilogue, Index first_channel, std::byte* scratch) const {
  if (!stages_sums_ && !pairs_rows()) return take(whole, epilogue, first_channel, scratch);
  const Buffers buffers(*this, whole.rows);
  const GemmArgs all =
      pairs_rows() ? paired(whole, buffer_at<const void*>(scratch, buffers.pointers), scratch + buffers.pairs) : whole;
  if (!stages_sums_) return take(all, epilogue, first_channel, scratch + buffers.widened);

  for (Index column = 0; column < whole.columns; column += kStagedSumColumns) {
    GemmArgs args = all;
    args.columns = lesser(kStagedSumColumns, whole.columns - column);
    args.b = offset(matrix_at(whole.b, weights_.type, whole.panel_stride), column / kPanel, 0).data;
    args.next_b = column + args.columns < whole.columns
                      ? offset(matrix_at(args.b, weights_.type, whole.panel_stride), args.columns / kPanel, 0).data
                      : nullptr;
    if (whole.bias) args.bias = static_cast<const float*>(whole.bias) + column;
    const Matrix output = offset(matrix_at(whole.c, output_, whole.c_stride), 0, column);
    const Matrix sums = float32_place(output, args.columns, scratch + buffers.sums);
    const std::byte* addend = whole.addend ? offset(matrix_at(whole.addend, addend_, 0), 0, column).data : nullptr;
    const bool in_kernel = !is_half() && addend_ == DType::kFloat32;
    args.c = sums.data;
    args.c_stride = sums.row_stride;
    args.c_is_cold = false;
    args.addend = in_kernel || addend == sums.data ? addend : nullptr;
    is_half() ? sum_halves(args, sums, scratch + buffers.halves)
              : take(args, in_kernel ? epilogue : Epilogue{}, first_channel + column, scratch + buffers.widened);
    if (!in_kernel) {
      epilogue.apply(kernels_, {sums.data, sums.type, sums.row_stride, args.rows, args.columns, first_channel + column,
                                args.addend ? nullptr : addend, whole.addend_stride, addend_});
    }
    round_rows(kernels_, sums, output, args.rows, args.columns);
  }
}

}  // namespace armops
