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
    find_rows(tensors, order);
    divide(element_count(sizes) / row_length_, double(row_length_) * kExactCycles, context);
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

  DType read_type(Index operand) const { return is_condition(operand) ? DType::kBool : work_type_; }

  // A sum of two flags is not yet one.
  bool writes_in_place() const {
    return compares(operation_) || (type == work_type_ && (type != DType::kBool || operation_ < Logic::kAdd));
  }

  // Tensors that are cut from wider ones are read where they lie, a row at a time, if nothing needs a copy.
  void find_rows(const std::vector<Tensor>& tensors, const Dims& order) {
    constexpr Index kMinRowLength = 64;
    const auto steps_along = [&](Index dim) {
      RowWalk<kMaxLogicOperands>::Steps steps = {};
      for (size_t i = 0; i < tensors.size(); ++i) steps[i] = broadcast_strides(tensors[i], sizes.size())[dim];
      return steps;
    };
    const auto continues = [&](Index dim, Index length) {
      for (size_t i = 0; i < tensors.size() && sizes[dim] > 1; ++i) {
        const bool is_in_place = operands_[i].type == read_type(i) && steps_along(dim)[i] == length;
        if (!is_in_place && !operands_[i].is_one_value()) return false;
      }
      return true;
    };
    Index outer = order.size(), length = 1;
    while (outer > 0 && continues(order[outer - 1], length)) length *= sizes[order[--outer]];
    if (outer == 0 || length < kMinRowLength || length > tile_length() || operation_ == Logic::kCast ||
        !writes_in_place())
      return;
    row_length_ = length;
    for (const Index dim : Integers(order).first(outer)) rows_.add(sizes[dim], steps_along(dim));
  }

  Index tile_length() const { return kTileBytes / stored_size_of(work_type_); }

  void run_units(Range units, const Operands& operands, std::byte*) const override {
    row_length_ > 1 ? run_rows(units, operands) : run_tiles(units, operands);
  }

  void run_rows(Range rows, const Operands& operands) const {
    alignas(kCacheLine) std::byte buffers[kMaxLogicOperands][kTileBytes];
    LogicArgs args{operation_, work_type_, {buffers[0], buffers[1], buffers[2]}, {}, nullptr, 0, row_length_};
    for (Index i = 0; i < operands_of(operation_); ++i) {
      if (operands_[i].is_one_value())
        operands_[i].read(kernels_, operands, {0, row_length_}, read_type(i), buffers[i]);
      args.row_strides[i] = rows_.stride(i);
    }
    rows_.for_each_run(rows, length(rows), [&](Range run, const auto& offsets) {
      for (Index i = 0; i < operands_of(operation_); ++i) {
        if (!operands_[i].is_one_value())
          args.operands[i] = operands[operands_[i].slot] + offsets[i] * stored_size_of(read_type(i));
      }
      args.results = operands.output + run.begin * row_length_ * stored_size_of(type);
      args.rows = length(run);
      kernels_for<LogicKernels>(kernels_.vectors).apply(args);
    });
  }

  void run_tiles(Range elements, const Operands& operands) const {
    const auto output_at = [&](Index element) { return operands.output + element * stored_size_of(type); };
    if (operation_ == Logic::kCast && !is_16bit_float(type))
      return operands_[0].read(kernels_, operands, elements, type, output_at(elements.begin));
    alignas(kCacheLine) std::byte buffers[kMaxLogicOperands][kTileBytes], results[kTileBytes];
    LogicArgs args{operation_, work_type_, {}, {}, results, 1, 0};
    for_each_tile(elements, tile_length(), [&](Range tile) {
      for (Index i = 0; i < operands_of(operation_); ++i) {
        if (args.operands[i] && operands_[i].is_one_value()) continue;
        args.operands[i] = operands_[i].fetch(kernels_, operands, tile, read_type(i), buffers[i]);
      }
      if (operation_ == Logic::kCast)
        return write_elements(kernels_, args.operands[0], work_type_, tile, operands.output, type);
      args.columns = length(tile);
      if (writes_in_place()) args.results = output_at(tile.begin);
      kernels_for<LogicKernels>(kernels_.vectors).apply(args);
      if (!writes_in_place()) write_elements(kernels_, results, work_type_, tile, operands.output, type);
    });
  }

  Logic operation_;
  DType work_type_;
  Elements operands_[kMaxLogicOperands];
  Index row_length_ = 1;  // Of a unit of the work.
  RowWalk<kMaxLogicOperands> rows_;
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
