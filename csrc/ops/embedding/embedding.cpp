#include <algorithm>
#include <cstring>

#include "ops/checks.h"
#include "ops/list.h"
#include "ops/product/formats/blockwise.h"
#include "ops/rows.h"

namespace armops {
namespace {

// A plain matrix, or the weights of a linear layer in blocks, which has an output for each entry.
struct Table {
  Slot slot;
  Index entries, columns;
  Matrix rows;  // Only its type counts if there is a layout.
  std::optional<PanelLayout> layout = {};
};

class EmbeddingOp final : public Op {
 public:
  EmbeddingOp(const Table& table, const Tensor& indices, bool float_output, const Context& context)
      : kernels_(context.kernels), table_(table), indices_(indices.slot), index_type_(indices.type) {
    require(index_type_ == DType::kInt64 || index_type_ == DType::kInt32, "indices is ", index_type_,
            "; it must be int64 or int32");
    type = float_output ? DType::kFloat32 : table.rows.type;
    sizes = indices.sizes;
    sizes.push_back(table.columns);
    checked_product("the output", sizes);
    strides = context.output_strides(sizes, indices.rank(), contiguous_strides(sizes));
    if (is_empty()) return;
    // The longest dimension goes last if the last is very short, since a run's start costs more than a short row does.
    constexpr Index kShortRun = 8;
    const Index last = indices.rank() - 1;
    const bool is_short =
        last > 0 && sizes[last] < kShortRun && indices.strides[last - 1] != sizes[last] * indices.strides[last];
    const Index inner = is_short ? std::ranges::max_element(indices.sizes) - indices.sizes.begin() : last;
    for (Index dim = 0; dim <= last; ++dim) {
      if (dim != inner) rows_.add(sizes[dim], {indices.strides[dim], strides[dim]});
    }
    if (inner >= 0) rows_.add(sizes[inner], {indices.strides[inner], strides[inner]});
    // An entry in blocks shares its cache lines with the rest of its panel.
    cycles_ = double(element_count(sizes) * (table.layout ? kPanel : size_of(type))) / tuning::kBytesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    split_ = split_rows(rows_.rows(), needs.threads);
  }

  Summary summary() const override {
    return {.algorithm = "copy", .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }

  void run(const Operands& operands, const Team& team) const override {
    team.run(split_.tasks(), [&](Index task, std::byte*) {
      rows_.for_each_run(split_.rows_of(task), rows_.rows(), [&](Range run, const auto& at) {
        if (has_plain_rows()) return copy_rows(operands, length(run), at);
        for (Index i = 0; i < length(run); ++i) {
          look_up(operands, index_at(operands[indices_], at[kIndices] + i * rows_.stride(kIndices)),
                  operands.output + (at[kOutput] + i * rows_.stride(kOutput)) * size_of(type));
        }
      });
    });
  }

 private:
  enum { kIndices, kOutput, kTensors };

  Index index_at(const std::byte* indices, Index offset) const {
    return index_type_ == DType::kInt64 ? reinterpret_cast<const int64_t*>(indices)[offset]
                                        : reinterpret_cast<const int32_t*>(indices)[offset];
  }

  bool has_plain_rows() const { return !table_.layout && table_.rows.type == type && table_.rows.column_stride == 1; }

  // A short row would not repay a kernel's start.
  void copy_rows(const Operands& operands, Index count, const RowWalk<kTensors>::Steps& at) const {
    const Index size = size_of(type), bytes = table_.columns * size, entries = table_.entries;
    const Index from_step = table_.rows.row_stride * size, to_step = rows_.stride(kOutput) * size;
    const Index index_step = rows_.stride(kIndices);
    const std::byte *table = operands[table_.slot], *indices = operands[indices_];
    std::byte* row = operands.output + at[kOutput] * size;
    const auto copy_with = [&](auto copy) {
      for (Index i = 0; i < count; ++i, row += to_step) {
        const Index index = index_at(indices, at[kIndices] + i * index_step);
        index >= 0 && index < entries ? copy(row, table + index * from_step) : look_up(operands, index, row);
      }
    };
    // Two moves that overlap cost less than a call.
    const auto in_two = [&]<Index Piece>() {
      copy_with([last = bytes - Piece](std::byte* to, const std::byte* from) {
        std::memcpy(to, from, Piece);
        std::memcpy(to + last, from + last, Piece);
      });
    };
    if (bytes >= 4 && bytes <= 8) return in_two.template operator()<4>();
    if (bytes > 8 && bytes <= 16) return in_two.template operator()<8>();
    copy_with([=](std::byte* to, const std::byte* from) { std::memcpy(to, from, bytes); });
  }

  void look_up(const Operands& operands, Index index, std::byte* row) const {
    const Index columns = table_.columns;
    if (index < 0 || index >= table_.entries) {
      operands.refusal->report_index(index, table_.entries);
      std::memset(row, 0, columns * size_of(type));
      return;
    }
    const Matrix output{row, type, columns, 1};
    Matrix all_rows = table_.rows;
    all_rows.data = operands[table_.slot];
    if (table_.layout)
      return dequantize_output(kernels_, all_rows.data + kHeaderBytes, *table_.layout, index, output, columns);
    kernels_.movement->copy(offset(all_rows, index, 0), output, 1, columns);
  }

  const Kernels& kernels_;
  Table table_;
  Slot indices_;
  DType index_type_;
  RowWalk<kTensors> rows_;
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor weight = arguments.tensor(), indices = arguments.tensor();
  const bool float_output = arguments.flag();
  require(is_float(weight.type), "weight is ", weight.type, "; it must be float32, float16 or bfloat16");
  require(weight.rank() == 2, "weight has shape ", weight.sizes, "; it must be a matrix");
  const Matrix rows{nullptr, weight.type, weight.strides[0], weight.strides[1]};
  return std::make_unique<EmbeddingOp>(Table{weight.slot, weight.sizes[0], weight.sizes[1], rows}, indices,
                                       float_output, context);
}

std::unique_ptr<Op> make_prepared(Arguments& arguments, const Context& context) {
  const Tensor prepared = arguments.tensor(), indices = arguments.tensor();
  const Integers operand = arguments.integers();
  const bool float_output = arguments.flag();
  require(operand.size() == 3 && operand[0] == int32_t(operand[0]), "operand is ", operand,
          "; it must be the weights' type code, the width of an entry and the number of entries");
  check_constant("prepared", prepared, context);
  const Weights weights = blockwise_weights(prepared, DType(operand[0]), 1, operand[2], operand[1], indices.data);
  const Table table{prepared.slot, operand[2], operand[1], {nullptr, weights.type, 0, 0}, weights.layout};
  return std::make_unique<EmbeddingOp>(table, indices, float_output, context);
}

}  // namespace

// The rows of `weight` that `indices` names. An index out of range raises an IndexError, after the run.
const Operator operators::embedding{"_embedding(Tensor weight, Tensor indices, bool float_output=False) -> Tensor",
                                    make};

// The same from the table's transpose in blocks, as _gemm_prepared takes it with this `operand`.
const Operator operators::embedding_prepared{
    "_embedding_prepared(Tensor prepared, Tensor indices, int[] operand, bool float_output=False) -> Tensor",
    make_prepared};

}  // namespace armops
