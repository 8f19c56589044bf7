// Moving rows to the places that a tensor names, which undoes a sort.
#include "ops/checks.h"
#include "ops/copy/staged.h"
#include "ops/exact/exact.h"
#include "ops/index/pieces.h"
#include "ops/list.h"

namespace armops {
namespace {

// One task does it all, so that the last of two rows for one place is the one that stays.
class PlaceOp final : public ExactOp {
 public:
  PlaceOp(const Tensor& input, const Tensor& places, bool wraps, const Context& context)
      : ExactOp("copy", context), wraps_(wraps) {
    check_exact_type("input", input.type);
    require(input.rank() > 0, "input has no dimensions; it must have at least 1");
    checked_product("input", input.sizes);
    check_index_type("places", places);
    check_shape("places", places, input.sizes.first(1));
    type = input.type;
    sizes = input.sizes;
    strides = contiguous_strides(sizes);
    if (is_empty()) return;
    places_ = Elements(places);
    row_bytes_ = element_count(input.sizes.subspan(1)) * stored_size_of(type);
    divide(1, double(sizes[0] * row_bytes_) / tuning::kBytesPerCycle, context);
    input_ = StagedInput(context, input, !has_strides(sizes, input.strides, strides), type, strides, needs);
  }

 private:
  void run_units(Range, const Operands& operands, std::byte* scratch) const override {
    const std::byte* input = input_.fetch(operands, Team::solo(scratch));
    const Index rows = sizes[0];
    std::memset(operands.output, 0, rows * row_bytes_);
    with_piece_size(row_bytes_, [&](auto row_bytes) {
      for_each_tile({0, rows}, kExactTile, [&](Range tile) {
        int64_t buffer[kExactTile];
        const int64_t* places = places_.fetch(kernels_, operands, tile, buffer);
        for (Index i = 0; i < length(tile); ++i) {
          const Index place = wraps_ && places[i] < 0 ? places[i] + rows : places[i];
          if (place < 0 || place >= rows) return operands.refusal->report_index(places[i], rows);
          std::memcpy(operands.output + place * row_bytes, input + (tile.begin + i) * row_bytes, row_bytes);
        }
      });
    });
  }

  bool wraps_;
  StagedInput input_;
  Elements places_;
  Index row_bytes_ = 0;
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  const Tensor input = arguments.tensor(), places = arguments.tensor();
  return std::make_unique<PlaceOp>(input, places, arguments.flag(), context);
}

}  // namespace

// Zeros of input's shape, with output[places[i]] = input[i]. With `wraps`, a negative place counts from the end. One
// out of range raises an IndexError, after the run.
const Operator operators::place{"_place(Tensor input, Tensor places, bool wraps=False) -> Tensor", make};

}  // namespace armops
