// What the operators on masks and indices share. They read tensors of any type and strides a tile at a time, as
// floats, as int64 or as bytes, and write dense outputs.
#pragma once

#include <algorithm>
#include <cstring>

#include "ops/broadcast.h"
#include "ops/rows.h"

namespace armops {

// A few tiles of int64 stay in L1.
constexpr Index kExactTile = 512;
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

inline Walk walk_over(Integers sizes, Integers strides) {
  Walk walk;
  for (size_t dim = 0; dim < sizes.size(); ++dim) walk.add(sizes[dim], strides[dim]);
  return walk;
}

// to[i] = function(from[i]...), in groups that a compiler makes vectors of. `to` overlaps none of them, which GCC
// forgets if this is inlined.
template <class To, class Function, class... From>
[[gnu::noinline]] void map_values(To* __restrict to, Index count, Function function, const From*... from) {
  constexpr Index kGroup = 16;
  Index i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    for (Index j = 0; j < kGroup; ++j) to[i + j] = function(from[i + j]...);
  }
  for (; i < count; ++i) to[i] = function(from[i]...);
}

// A float that int64 cannot hold, or a NaN, gives its lowest value.
template <class To, class From>
To converted(From value) {
  if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    return To(value >= -0x1p63f && value < 0x1p63f ? int64_t(value) : INT64_MIN);
  } else {
    return To(value);
  }
}

template <class T>
constexpr DType kTypeOf = std::is_same_v<T, float> ? DType::kFloat32
                          : sizeof(T) == 1         ? DType::kBool
                                                   : DType::kInt64;

// Calls visit(a zero of the C++ type in which that one is stored), for any but the 16-bit floats.
template <class Visit>
void with_stored_type(DType type, Visit visit) {
  if (type == DType::kFloat32) return visit(float{});
  if (is_index(type)) return type == DType::kInt64 ? visit(int64_t{}) : visit(int32_t{});
  type == DType::kInt8 ? visit(int8_t{}) : visit(uint8_t{});
}

// A tensor's elements, numbered in the order of a walk.
struct Elements {
  Slot slot = kNoSlot;
  DType type = {};
  Walk walk;

  Elements() = default;
  Elements(const Tensor& tensor, const Walk& walk) : slot(tensor.slot), type(tensor.type), walk(walk) {}
  explicit Elements(const Tensor& tensor) : Elements(tensor, walk_over(tensor.sizes, tensor.strides)) {}

  // Those elements, where they lie if they are adjacent and of that type, and otherwise in `buffer`.
  template <class T>
  const T* fetch(const Kernels& kernels, const Operands& operands, Range range, T* buffer) const {
    if (type == kTypeOf<T> && walk.is_linear() && walk.inner_stride() == 1)
      return reinterpret_cast<const T*>(operands[slot]) + range.begin;
    read(kernels, operands, range, buffer);
    return buffer;
  }

  // A 16-bit float is read only as a float.
  template <class T>
  void read(const Kernels& kernels, const Operands& operands, Range range, T* values) const {
    const Index step = walk.inner_stride();
    if (is_16bit_float(type)) {
      return walk.for_each_run(range, [&](Range run, Index first) {
        std::byte* to = reinterpret_cast<std::byte*>(values + (run.begin - range.begin));
        kernels.movement->copy(offset({operands[slot], type, 1, step}, first, 0), {to, DType::kFloat32, 0, 1}, 1,
                               length(run));
      });
    }
    with_stored_type(type, [&]<class Stored>(Stored) {
      walk.for_each_run(range, [&](Range run, Index first) {
        const Stored* from = reinterpret_cast<const Stored*>(operands[slot]) + first;
        T* to = values + (run.begin - range.begin);
        if (step == 1) return map_values(to, length(run), [](Stored value) { return converted<T>(value); }, from);
        if (step == 0) return map_values(to, length(run), [value = converted<T>(*from)] { return value; });
        for (Index i = 0; i < length(run); ++i) to[i] = converted<T>(from[i * step]);
      });
    });
  }
};

// Into those elements of a dense output. A 16-bit float is written only from floats.
template <class T>
void write_elements(const Kernels& kernels, const T* values, Range range, std::byte* output, DType type) {
  std::byte* to = output + range.begin * stored_size_of(type);
  if (is_16bit_float(type)) {
    const Matrix from{reinterpret_cast<std::byte*>(const_cast<T*>(values)), DType::kFloat32, 0, 1};
    return kernels.movement->copy(from, {to, type, 0, 1}, 1, length(range));
  }
  if (type == DType::kBool)
    return map_values(reinterpret_cast<uint8_t*>(to), length(range), [](T value) { return value != 0; }, values);
  with_stored_type(type, [&]<class Stored>(Stored) {
    map_values(reinterpret_cast<Stored*>(to), length(range), [](T value) { return converted<Stored>(value); }, values);
  });
}

template <class Visit>
void for_each_tile(Range range, Visit visit) {
  for (Index first = range.begin; first < range.end; first += kExactTile)
    visit(Range{first, lesser(range.end, first + kExactTile)});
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
