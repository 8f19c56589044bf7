#include <cstring>

#include "ops/checks.h"
#include "ops/list.h"
#include "ops/rows.h"

namespace armops {
namespace {

class EmbeddingOp final : public Op {
 public:
  EmbeddingOp(const Tensor& weight, const Tensor& indices, bool float_output, const Context& context)
      : kernels_(context.kernels), weight_(weight.slot), indices_(indices.slot), index_type_(indices.type) {
    require(is_float(weight.type), "weight is ", weight.type, "; it must be float32, float16 or bfloat16");
    require(weight.rank() == 2, "weight has shape ", weight.sizes, "; it must be a matrix");
    require(index_type_ == DType::kInt64 || index_type_ == DType::kInt32, "indices is ", index_type_,
            "; it must be int64 or int32");
    type = float_output ? DType::kFloat32 : weight.type;
    entries_ = weight.sizes[0];
    columns_ = weight.sizes[1];
    all_rows_ = {nullptr, weight.type, weight.strides[0], weight.strides[1]};
    sizes = indices.sizes;
    sizes.push_back(columns_);
    checked_product("the output", sizes);
    strides = context.output_strides(sizes, indices.rank(), contiguous_strides(sizes));
    if (is_empty()) return;
    for (Index dim = 0; dim < indices.rank(); ++dim) rows_.add(sizes[dim], {indices.strides[dim], strides[dim]});
    cycles_ = double(element_count(sizes) * size_of(type)) / tuning::kBytesPerCycle;
    needs.threads = context.useful_threads(cycles_);
    split_ = split_rows(rows_.rows(), needs.threads);
  }

  Summary summary() const override {
    return {.algorithm = "copy", .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }

  void run(const Operands& operands, const Team& team) const override {
    team.run(split_.tasks(), [&](Index task, std::byte*) {
      rows_.for_each_run(split_.rows_of(task), rows_.rows(), [&](Range run, const auto& at) {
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

  void look_up(const Operands& operands, Index index, std::byte* row) const {
    if (index < 0 || index >= entries_) {
      operands.refusal->report_index(index, entries_);
      std::memset(row, 0, columns_ * size_of(type));
      return;
    }
    Matrix all_rows = all_rows_;
    all_rows.data = operands[weight_];
    kernels_.movement->copy(offset(all_rows, index, 0), {row, type, columns_, 1}, 1, columns_);
  }

  const Kernels& kernels_;
  Slot weight_, indices_;
  DType index_type_;
  Matrix all_rows_;
  Index entries_, columns_;
  RowWalk<kTensors> rows_;
  Split split_ = {};
  double cycles_ = 0;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor weight = arguments.tensor(), indices = arguments.tensor();
  return std::make_unique<EmbeddingOp>(weight, indices, arguments.flag(), context);
}

}  // namespace

// The rows of `weight` that `indices` names. An index out of range raises an IndexError, after the run.
const Operator operators::embedding{"_embedding(Tensor weight, Tensor indices, bool float_output=False) -> Tensor",
                                    make};

}  // namespace armops
