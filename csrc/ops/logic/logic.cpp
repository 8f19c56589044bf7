// What masks and indices are made with: comparisons, selection, casts and the arithmetic of whole numbers.
#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/exact/exact.h"
#include "ops/list.h"
#include "ops/logic/kernels.h"

namespace armops {
namespace {

Index operands_of(Logic operation) { return operation < Logic::kWhere ? 1 : operation == Logic::kWhere ? 3 : 2; }

bool compares(Logic operation) { return operation >= Logic::kEqual && operation <= Logic::kAtMost; }

class LogicOp final : public ExactOp {
 public:
  LogicOp(const std::vector<Tensor>& tensors, Index operation, Index dtype, const Context& context)
      : ExactOp("elementwise", context), operation_(Logic(operation)) {
    check_range("operation", operation, 0, Index(Logic::kCount) - 1);
    require(Index(tensors.size()) == operands_of(operation_), "tensors has ", tensors.size(),
            " items; for this operation it must have ", operands_of(operation_));
    type = type_with_code(dtype);
    require(!compares(operation_) || type == DType::kBool, "dtype is ", dtype,
            "; for a comparison it must be the code of bool");
    bool has_floats = is_float(type);
    for (const Tensor& tensor : tensors) {
      check_exact_type("one of tensors", tensor.type);
      has_floats |= is_float(tensor.type);
    }
    require(!has_floats || operation_ < Logic::kAnd, "operation is ", operation,
            "; with a float among tensors or as dtype it must be below ", Index(Logic::kAnd));
    work_type_ = has_floats ? DType::kFloat32 : whole_work_type(tensors);
    sizes = broadcast_sizes("one of tensors", tensors);
    const Dims order = lay_out(order_of_whole_operand(tensors), context);
    if (is_empty()) return;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Dims own = broadcast_strides(tensors[i], sizes.size());
      Walk walk;
      for (const Index dim : order) walk.add(sizes[dim], own[dim]);
      operands_[i] = {tensors[i], walk};
    }
    divide(element_count(sizes), kExactCycles, context);
  }

 private:
  bool is_condition(Index operand) const { return operation_ == Logic::kWhere && operand == 0; }

  // Values of one type need no widening, if the results are flags or wrap around in that type too.
  DType whole_work_type(const std::vector<Tensor>& tensors) const {
    const DType last = tensors.back().type;
    const bool are_alike = tensors[is_condition(0)].type == last && (type == last || compares(operation_));
    return are_alike ? last : DType::kInt64;
  }

  // That of the last operand that is not broadcast, which for `where` is not the mask.
  Dims order_of_whole_operand(const std::vector<Tensor>& tensors) const {
    Dims order = plain_order(sizes.size());
    for (const Tensor& tensor : tensors) {
      const Dims own = broadcast_strides(tensor, sizes.size());
      if (std::ranges::equal(tensor.sizes, sizes) && std::ranges::count(own, 0) == std::ranges::count(sizes, 1))
        order = memory_order(sizes, own);
    }
    return order;
  }

  void run_units(Range elements, const Operands& operands, std::byte*) const override {
    const auto output_at = [&](Index element) { return operands.output + element * stored_size_of(type); };
    if (operation_ == Logic::kCast && !is_16bit_float(type))
      return operands_[0].read(kernels_, operands, elements, type, output_at(elements.begin));
    alignas(kCacheLine) std::byte buffers[kMaxLogicOperands][kTileBytes], results[kTileBytes];
    // A sum of two flags is not yet one.
    const bool writes_in_place =
        compares(operation_) || (type == work_type_ && (type != DType::kBool || operation_ < Logic::kAdd));
    LogicArgs args{operation_, work_type_, {}, results, 0};
    for_each_tile(elements, kTileBytes / stored_size_of(work_type_), [&](Range tile) {
      for (Index i = 0; i < operands_of(operation_); ++i) {
        if (args.operands[i] && operands_[i].is_one_value()) continue;
        const DType as = is_condition(i) ? DType::kBool : work_type_;
        args.operands[i] = operands_[i].fetch(kernels_, operands, tile, as, buffers[i]);
      }
      if (operation_ == Logic::kCast)
        return write_elements(kernels_, args.operands[0], work_type_, tile, operands.output, type);
      args.count = length(tile);
      if (writes_in_place) args.results = output_at(tile.begin);
      kernels_for<LogicKernels>(kernels_.vectors).apply(args);
      if (!writes_in_place) write_elements(kernels_, results, work_type_, tile, operands.output, type);
    });
  }

  Logic operation_;
  DType work_type_;
  Elements operands_[kMaxLogicOperands];
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const std::vector<Tensor> tensors = arguments.tensors();
  const Index operation = arguments.integer();
  return std::make_unique<LogicOp>(tensors, operation, arguments.integer(), context);
}

}  // namespace

// One operation of operations.h, on tensors that broadcast together. It computes in float32 if any of them or `dtype`
// is a float, and otherwise in int64, and casts the result to `dtype`.
const Operator operators::logic{"_logic(Tensor[] tensors, int operation, int dtype) -> Tensor", make};

}  // namespace armops
