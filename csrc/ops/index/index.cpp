// Reading a tensor at places that other tensors name.
#include "ops/checks.h"
#include "ops/copy/kernels.h"
#include "ops/exact/exact.h"
#include "ops/index/pieces.h"
#include "ops/list.h"

namespace armops {
namespace {

struct Request {
  Tensor input;
  std::vector<Tensor> indices;
  Index dim;
  bool gathers;
};

// Fewer elements than these do not repay starting a loop over them.
constexpr Index kShortRun = 16;

// A piece is as much of the output as lies evenly spaced in the input. A period is the pieces after which the indices
// repeat. If those are few, their places are found once.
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
    const Dims order = lay_out(plain_order(sizes.size()), context);
    if (is_empty()) return;

    const Index first_indexed = r.gathers ? 0 : r.dim;
    const auto is_indexed = [&](Index dim) {
      return sizes[dim] > 1 && dim >= first_indexed && dim < first_indexed + places.size();
    };
    const Integers outer = Integers(order).first(choose_piece(order, steps, is_indexed));
    Index pieces = 1;
    for (const Index dim : outer) {
      pieces_.add(sizes[dim], steps[dim]);
      pieces *= sizes[dim];
      if (period_ > 1 || is_indexed(dim)) {
        period_ *= sizes[dim];
      } else {
        periods_.add(sizes[dim], steps[dim]);
      }
    }
    for (Index i = 0; i < count; ++i) {
      const Dims own = broadcast_strides(r.indices[i], places.size());
      Walk walk;
      for (const Index dim : outer) walk.add(sizes[dim], is_indexed(dim) ? own[dim - first_indexed] : 0);
      indexed_.push_back({{r.indices[i], walk}, input.sizes[r.dim + i], input.strides[r.dim + i]});
    }
    is_periodic_ = period_ <= kExactTile && pieces > period_;
    const double cycles = double(count + 1) * kExactCycles + double(piece_bytes()) / tuning::kBytesPerCycle;
    is_periodic_ ? divide(pieces / period_, cycles * double(period_), context) : divide(pieces, cycles, context);
  }

 private:
  struct Indexed {
    Elements indices;
    Index size, stride;  // Of the input's dimension.
  };

  Index piece_bytes() const { return piece_length_ * stored_size_of(type); }

  // Takes the innermost dimensions that it can, and returns how many it leaves.
  Index choose_piece(const Dims& order, const Dims& steps, auto is_indexed) {
    Index left = order.size(), length = 1, stride = 1;
    for (; left > 0 && !is_indexed(order[left - 1]); --left) {
      const Index dim = order[left - 1];
      if (sizes[dim] == 1) continue;
      if (length == 1) stride = steps[dim];
      if (steps[dim] != length * stride) break;
      length *= sizes[dim];
    }
    if (stride != 1 && length < kShortRun) return order.size();
    piece_length_ = length, piece_stride_ = stride;
    return left;
  }

  void run_units(Range units, const Operands& operands, std::byte*) const override {
    const Index unit_bytes = (is_periodic_ ? period_ : 1) * piece_bytes();
    const auto clear = [&](Range part) {
      std::memset(operands.output + part.begin * unit_bytes, 0, length(part) * unit_bytes);
    };
    Index offsets[kExactTile];
    if (!is_periodic_) {
      return for_each_tile(units, kExactTile, [&](Range tile) {
        if (!find(tile, operands, offsets)) return clear(tile);
        copy(operands[input_], 0, 1, {offsets, size_t(length(tile))}, operands.output + tile.begin * unit_bytes);
      });
    }
    if (!find({0, period_}, operands, offsets)) return clear(units);
    periods_.for_each_run(units, [&](Range run, Index first) {
      copy(operands[input_] + first * stored_size_of(type), periods_.inner_stride(), length(run),
           {offsets, size_t(period_)}, operands.output + run.begin * unit_bytes);
    });
  }

  // The pieces at those offsets, from each of some rows.
  void copy(const std::byte* from, Index row_stride, Index rows, Integers offsets, std::byte* to) const {
    const Index size = stored_size_of(type), row_bytes = row_stride * size, count = Index(offsets.size());
    if (piece_stride_ != 1) {
      const auto copy_rows = kernels_for<StreamKernels>(kernels_.vectors).rows;
      for (Index i = 0; i < count; ++i) {
        copy_rows({from + offsets[i] * size, row_stride, piece_stride_, to + i * piece_bytes(), count * piece_length_,
                   rows, piece_length_, size});
      }
      return;
    }
    with_piece_size(piece_bytes(), [=](auto bytes) {
      const auto move = [=](Index row, Index i, Index offset) {
        std::memcpy(to + (row * count + i) * bytes, from + row * row_bytes + offset * size, bytes);
      };
      if (count < kShortRun) {
        constexpr Index kRowsInCache = 128;
        return for_each_tile({0, rows}, kRowsInCache, [=](Range some) {
          for (Index i = 0; i < count; ++i) {
            for (Index row = some.begin, offset = offsets[i]; row < some.end; ++row) move(row, i, offset);
          }
        });
      }
      for (Index row = 0; row < rows; ++row) {
        for (Index i = 0; i < count; ++i) move(row, i, offsets[i]);
      }
    });
  }

  // Where the pieces are in the input. Returns false, and reports it, if an index is out of range.
  bool find(Range pieces, const Operands& operands, Index* offsets) const {
    const Index down = pieces_.row_stride(), across = pieces_.inner_stride();
    pieces_.for_each_block(pieces, [=, next = offsets](Index rows, Index columns, Index first) mutable {
      for (Index row = 0; row < rows; ++row) {
        for (Index i = 0; i < columns; ++i) *next++ = first + row * down + i * across;
      }
    });
    for (const Indexed& each : indexed_) {
      int64_t buffer[kExactTile];
      const int64_t* given = each.indices.fetch(kernels_, operands, pieces, buffer);
      for (Index i = 0, size = each.size, stride = each.stride; i < length(pieces); ++i) {
        const Index place = given[i] < 0 ? given[i] + size : given[i];
        if (uint64_t(place) >= uint64_t(size)) return operands.refusal->report_index(given[i], size), false;
        offsets[i] += place * stride;
      }
    }
    return true;
  }

  Slot input_;
  Walk pieces_, periods_;  // Where each starts in the input, before the indices count.
  std::vector<Indexed> indexed_;
  Index piece_length_ = 1, piece_stride_ = 1, period_ = 1;
  bool is_periodic_ = false;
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
