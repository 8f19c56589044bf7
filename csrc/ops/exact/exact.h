// What the operators on masks and indices share. They work a tile at a time, and write dense outputs.
#pragma once

#include <algorithm>
#include <cstring>

#include "ops/broadcast.h"
#include "ops/exact/elements.h"
#include "ops/rows.h"

namespace armops {

// For one element.
constexpr double kExactCycles = 1.5;

inline bool is_index(DType type) { return type == DType::kInt64 || type == DType::kInt32; }
inline bool is_whole(DType type) { return is_index(type) || is_8bit(type) || type == DType::kBool; }

inline void check_exact_type(const char* name, DType type) {
  require(is_float(type) || is_whole(type), name, " is ", type,
          "; it must be float32, float16, bfloat16, int64, int32, int8, uint8 or bool");
}

inline void check_index_type(const char* name, const Tensor& tensor) {
  require(is_index(tensor.type), name, " is ", tensor.type, "; it must be int64 or int32");
}

inline DType type_with_code(Index dtype) {
  require(dtype == int32_t(dtype) && (is_float(DType(dtype)) || is_whole(DType(dtype))), "dtype is ", dtype,
          "; it must be the code of float32, float16, bfloat16, int64, int32, int8, uint8 or bool");
  return DType(dtype);
}

// That of a contiguous tensor's dimensions.
inline Dims plain_order(Index rank) {
  Dims order;
  for (Index dim = 0; dim < rank; ++dim) order.push_back(dim);
  return order;
}

// An op whose tasks each take some of its units.
class ExactOp : public Op {
 public:
  Summary summary() const override {
    return {.algorithm = algorithm_, .isa = kernels_.single->gemm.isa, .split = split_, .cycles = cycles_};
  }
  void run(const Operands& operands, const Team& team) const override {
    team.run(split_.tasks(),
             [&](Index task, std::byte* scratch) { run_units(split_.rows_of(task), operands, scratch); });
  }

 protected:
  ExactOp(const char* algorithm, const Context& context) : kernels_(context.kernels), algorithm_(algorithm) {}

  // Makes the output dense in that order, or in the one that is wanted. Returns which, from the outermost dimension.
  Dims lay_out(const Dims& order, const Context& context) {
    if (!context.wanted_strides.empty()) {
      const Dims wanted_order = memory_order(sizes, context.wanted_strides);
      strides = context.wanted_strides;
      if (has_strides(sizes, strides, strides_in_order(sizes, wanted_order))) return wanted_order;
    }
    strides = strides_in_order(sizes, order);
    return order;
  }

  void divide(Index units, double unit_cycles, const Context& context) {
    cycles_ = double(units) * unit_cycles;
    needs.threads = lesser(units, context.useful_threads(cycles_));
    split_ = split_rows(units, needs.threads);
  }
  virtual void run_units(Range units, const Operands& operands, std::byte* scratch) const = 0;

  const Kernels& kernels_;

 private:
  const char* algorithm_;
  Split split_ = {};
  double cycles_ = 0;
};

}  // namespace armops
