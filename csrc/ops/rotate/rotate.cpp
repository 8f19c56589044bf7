// Rotary position embeddings.
#include "ops/broadcast.h"
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/copy/widened.h"
#include "ops/float_types.h"
#include "ops/list.h"
#include "ops/rotate/kernels.h"
#include "ops/rows.h"

namespace armops {
namespace {

struct Request {
  Tensor input, cos, sin;
  Index pairs;
  bool interleaved;
  Index dtype;
};

class RotateOp final : public Op {
 public:
  RotateOp(const Request& r, const Context& context)
      : kernels_(context.kernels), pairs_(r.pairs), interleaved_(r.interleaved) {
    check(r);
    type = float_output_type(r.dtype, r.input.type, context);
    sizes = r.input.sizes;
    const Index last = sizes.size() - 1;
    Dims order = memory_order(r.input.sizes.first(last), r.input.strides.first(last));
    order.push_back(last);
    strides = context.output_strides(sizes, last, strides_in_order(sizes, order));
    if (is_empty()) return;

    types_ = {r.input.type, r.cos.type, r.sin.type, type};
    columns_ = sizes[last];
    angles_ = r.cos.sizes.back();
    constexpr double kVectorCycles = 4;
    cycles_ = double(element_count(sizes)) * kVectorCycles / double(kernels_.single->gemm.lanes);
    needs.threads = context.useful_threads(cycles_);
    const Dims input = stage(kInput, r.input, context), cos = stage(kCos, r.cos, context),
               sin = stage(kSin, r.sin, context);
    for (const Index dim : Integers(order).first(last))
      rows_.add(sizes[dim], {input[dim], cos[dim], sin[dim], strides[dim]});
    split_ = split_rows(rows_.rows(), needs.threads);
    block_ = lesser(rows_.run(), ceil_div(tuning::kRowBlockValues, 2 * columns_));
    needs.thread_bytes = kTensors * block_ * columns_ * sizeof(float);
  }

  Summary summary() const override {
    return {.algorithm = "rows", .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }
  Storage storage() const override { return {.reads = kEverySlot, .writes = true}; }

  void run(const Operands& operands, const Team& team) const override {
    std::byte* const data[] = {staged_[kInput].fetch(operands, team), staged_[kCos].fetch(operands, team),
                               staged_[kSin].fetch(operands, team), operands.output};
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      rows_.for_each_run(split_.rows_of(task), block_, [&](Range rows, const auto& at) {
        Matrix parts[kTensors];
        for (int i = 0; i < kTensors; ++i) parts[i] = offset({data[i], types_[i], rows_.stride(i), 1}, 0, at[i]);
        rotate_block(parts, length(rows), scratch);
      });
    });
  }

 private:
  enum { kInput, kCos, kSin, kOutput, kTensors };

  static void check(const Request& r) {
    check_float("input", r.input);
    const Index rank = r.input.rank();
    require(rank > 0, "input has no dimensions; it must have at least 1");
    checked_product("input", r.input.sizes);
    check_range("pairs", r.pairs, 1, r.input.sizes.back() / 2);
    const std::pair<const char*, const Tensor&> tables[] = {{"cos", r.cos}, {"sin", r.sin}};
    for (const auto& [name, table] : tables) {
      check_float(name, table);
      bool fits = table.rank() > 0 && table.rank() <= rank;
      for (Index i = 0; fits && i < table.rank() - 1; ++i)
        fits = table.sizes[i] == 1 || table.sizes[i] == r.input.sizes[rank - table.rank() + i];
      require(fits && (table.sizes.back() == r.pairs || table.sizes.back() == 2 * r.pairs), name, " has shape ",
              table.sizes, "; its last size must be ", r.pairs, " or ", 2 * r.pairs,
              ", and the others must broadcast to those of input's ", r.input.sizes);
    }
    require(r.sin.sizes.back() == r.cos.sizes.back(), "sin has shape ", r.sin.sizes, "; its last size must be cos's, ",
            r.cos.sizes.back());
  }

  // Returns the strides that it is read with, for each of the output's dimensions.
  Dims stage(int place, const Tensor& tensor, const Context& context) {
    const bool copies = tensor.strides.back() != 1 && tensor.sizes.back() > 1;
    const Dims read = copies ? contiguous_strides(tensor.sizes) : Dims(tensor.strides);
    staged_[place] = StagedInput(context, tensor, copies, tensor.type, read, needs);
    return broadcast_strides({.sizes = tensor.sizes, .strides = read}, sizes.size());
  }

  void rotate_block(const Matrix (&parts)[kTensors], Index rows, std::byte* scratch) const {
    const auto buffer = [&](int tensor) { return floats_at(scratch, tensor * block_ * columns_); };
    // The heads of one position share a row of each table, which is then widened once.
    const auto widened = [&](int tensor, Index columns) {
      const bool repeats = parts[tensor].row_stride == 0;
      Matrix floats = as_float32(*kernels_.movement, parts[tensor], repeats ? 1 : rows, columns, buffer(tensor));
      if (repeats) floats.row_stride = 0;
      return floats;
    };
    const Matrix input = widened(kInput, columns_), cos = widened(kCos, angles_), sin = widened(kSin, angles_);
    const Matrix output = float32_place(parts[kOutput], columns_, buffer(kOutput));
    const Index width = 2 * pairs_;
    kernels_for<RotateKernels>(kernels_.vectors)
        .rotate({floats_at(input.data, 0), floats_at(cos.data, 0), floats_at(sin.data, 0), floats_at(output.data, 0),
                 input.row_stride, cos.row_stride, sin.row_stride, output.row_stride, rows, pairs_, interleaved_,
                 angles_ == width});
    if (width < columns_)
      kernels_.movement->copy(offset(input, 0, width), offset(output, 0, width), rows, columns_ - width);
    round_rows(kernels_, output, parts[kOutput], rows, columns_);
  }

  const Kernels& kernels_;
  Index pairs_;
  bool interleaved_;
  StagedInput staged_[kOutput];
  std::array<DType, kTensors> types_;
  RowWalk<kTensors> rows_;
  Index columns_ = 0, angles_ = 0, block_ = 0;
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<RotateOp>(Request{a.tensor(), a.tensor(), a.tensor(), a.integer(), a.flag(), a.integer()},
                                    context);
}

}  // namespace

// Turns the first `pairs` pairs (x, y) of each row into (x * cos - y * sin, y * cos + x * sin), and keeps the rest of
// the row. A pair is elements i and pairs + i, or with `interleaved` 2i and 2i + 1. A row of a table has a value for
// each pair, or for each of their elements. The tensors may have any float types.
const Operator operators::rotate{
    "_rotate(Tensor input, Tensor cos, Tensor sin, int pairs, bool interleaved=False, " ARMOPS_OUTPUT_TYPE
    ") -> Tensor",
    make};

}  // namespace armops
