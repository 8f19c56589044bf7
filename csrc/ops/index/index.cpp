// Reading a tensor at places that other tensors name.
#include "ops/checks.h"
#include "ops/exact.h"
#include "ops/list.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  std::vector<Tensor> indices;
  Index dim;
  bool gathers;
};

// A unit is as much of the output as lies in one piece in the input.
class IndexOp final : public ExactOp {
 public:
  IndexOp(const Request& r, const Context& context) : ExactOp("copy", context), input_(r.input.slot) {
    const Tensor& input = r.input;
    const Index count = Index(r.indices.size()), end = r.dim + count;
    check_exact_type("input", input.type);
    checked_product("input", input.sizes);
    check_range("the number of indices", count, 1, r.gathers ? lesser(1, input.rank()) : input.rank());
    check_range("dim", r.dim, 0, input.rank() - count);
    for (const Tensor& index : r.indices) check_index_type("one of indices", index);
    const Dims places = broadcast_sizes("one of indices", r.indices);

    // For each of the output's dimensions, the input's own stride.
    Dims steps;
    const auto keep = [&](Range dims) {
      for (Index dim = dims.begin; dim < dims.end; ++dim)
        sizes.push_back(input.sizes[dim]), steps.push_back(input.strides[dim]);
    };
    if (r.gathers) {
      keep({0, input.rank()});
      if (places.size() == input.rank()) sizes[r.dim] = places[r.dim], steps[r.dim] = 0;
      check_shape("one of indices", r.indices[0], sizes);
    } else {
      keep({0, r.dim});
      for (const Index size : places) sizes.push_back(size), steps.push_back(0);
      keep({end, input.rank()});
    }
    type = input.type;
    checked_product("the output", sizes);
    strides = contiguous_strides(sizes);
    if (is_empty()) return;

    const Range indexed{r.gathers ? 0 : r.dim, (r.gathers ? 0 : r.dim) + places.size()};
    Index rank = sizes.size(), piece = 1;
    while (rank > indexed.end && (sizes[rank - 1] == 1 || steps[rank - 1] == piece)) piece *= sizes[--rank];
    piece_bytes_ = piece * stored_size_of(type);
    const Integers outer = Integers(sizes).first(rank);
    units_ = walk_over(outer, steps);
    for (Index i = 0; i < count; ++i) {
      const Dims own = broadcast_strides(r.indices[i], places.size());
      Walk walk;
      for (Index dim = 0; dim < rank; ++dim)
        walk.add(sizes[dim], dim >= indexed.begin && dim < indexed.end ? own[dim - indexed.begin] : 0);
      indexed_.push_back({{r.indices[i], walk}, input.sizes[r.dim + i], input.strides[r.dim + i]});
    }
    divide(element_count(outer), double(count + 1) * kExactCycles + double(piece_bytes_) / tuning::kBytesPerCycle,
           context);
  }

 private:
  struct Indexed {
    Elements indices;
    Index size, stride;  // Of the input's dimension.
  };

  void run_units(Range units, const Operands& operands, std::byte*) const override {
    for_each_tile(units, [&](Range tile) {
      Index offsets[kExactTile];
      std::byte* to = operands.output + tile.begin * piece_bytes_;
      if (!find(tile, operands, offsets)) return void(std::memset(to, 0, length(tile) * piece_bytes_));
      const auto copy = [&, from = operands[input_], size = stored_size_of(type)](auto bytes) {
        for (Index i = 0; i < length(tile); ++i) std::memcpy(to + i * bytes, from + offsets[i] * size, bytes);
      };
      if (piece_bytes_ == 1) return copy(std::integral_constant<Index, 1>{});
      if (piece_bytes_ == 2) return copy(std::integral_constant<Index, 2>{});
      if (piece_bytes_ == 4) return copy(std::integral_constant<Index, 4>{});
      piece_bytes_ == 8 ? copy(std::integral_constant<Index, 8>{}) : copy(piece_bytes_);
    });
  }

  // Where the units are in the input. Returns false, and reports it, if an index is out of range.
  bool find(Range units, const Operands& operands, Index* offsets) const {
    units_.for_each_run(units, [&, step = units_.inner_stride()](Range run, Index first) {
      for (Index i = 0; i < length(run); ++i) offsets[run.begin - units.begin + i] = first + i * step;
    });
    for (const auto& [indices, size, stride] : indexed_) {
      int64_t given[kExactTile];
      indices.read(kernels_, operands, units, given);
      for (Index i = 0; i < length(units); ++i) {
        if (given[i] < -size || given[i] >= size) return operands.refusal->report_index(given[i], size), false;
        offsets[i] += (given[i] < 0 ? given[i] + size : given[i]) * stride;
      }
    }
    return true;
  }

  Slot input_;
  Walk units_;
  std::vector<Indexed> indexed_;
  Index piece_bytes_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<IndexOp>(Request{a.tensor(), a.tensors(), a.integer(), a.flag()}, context);
}

}  // namespace

// Python's input[:, ..., indices[0], indices[1], ...], with the first at `dim`. With `gathers` there is one, of the
// output's shape, which gives each element its place along `dim`. A negative index counts from the end, and one out of
// range raises an IndexError, after the run.
const Operator operators::index{"_index(Tensor input, Tensor[] indices, int dim, bool gathers=False) -> Tensor", make};

}  // namespace armops
