// The order of each row's values, or of its few largest or smallest.
#include <cmath>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/exact.h"
#include "ops/list.h"

namespace armops {
namespace {

constexpr Index kWholeRow = -1;

struct Request {
  Tensor input;
  Index count;
  bool descending, sorted;
};

template <class T>
struct Entry {
  T value;
  Index place;
};

// A NaN is above every number.
template <class T>
bool is_below(T a, T b) {
  return a < b || (a == a && b != b);
}

class SortOp final : public ExactOp {
 public:
  SortOp(const Request& r, const Context& context)
      : ExactOp("rows", context), count_(r.count), descending_(r.descending), sorted_(r.sorted) {
    check_exact_type("input", r.input.type);
    require(r.input.rank() > 0, "input has no dimensions; it must have at least 1");
    checked_product("input", r.input.sizes);
    length_ = r.input.sizes.back();
    check_range("count", r.count, kWholeRow, length_);
    type = DType::kInt64;
    sizes = r.input.sizes;
    if (count_ != kWholeRow) sizes[sizes.size() - 1] = count_;
    strides = contiguous_strides(sizes);
    if (is_empty()) return;
    input_ = Elements(r.input);
    constexpr double kComparingCycles = 6;
    const double passes = 1 + std::log2(double(sizes[sizes.size() - 1]));
    divide(element_count(r.input.sizes) / length_, double(length_) * passes * kComparingCycles, context);
    needs.thread_bytes = length_ * sizeof(Entry<int64_t>);
  }

 private:
  void run_units(Range rows, const Operands& operands, std::byte* scratch) const override {
    for (Index row = rows.begin; row < rows.end; ++row)
      is_float(input_.type) ? run_row<float>(row, operands, scratch) : run_row<int64_t>(row, operands, scratch);
  }

  template <class T>
  void run_row(Index row, const Operands& operands, std::byte* scratch) const {
    Entry<T>* entries = buffer_at<Entry<T>>(scratch, 0);
    for_each_tile({0, length_}, [&](Range tile) {
      T values[kExactTile];
      input_.read(kernels_, operands, {row * length_ + tile.begin, row * length_ + tile.end}, values);
      for (Index i = tile.begin; i < tile.end; ++i) entries[i] = {values[i - tile.begin], i};
    });
    descending_ ? order(entries, [](const Entry<T>& a, const Entry<T>& b) { return is_below(b.value, a.value); })
                : order(entries, [](const Entry<T>& a, const Entry<T>& b) { return is_below(a.value, b.value); });
    const Index kept = sizes[sizes.size() - 1];
    for (Index i = 0; i < kept; ++i) buffer_at<int64_t>(operands.output, 0)[row * kept + i] = entries[i].place;
  }

  // A router's 16-bit scores are often equal. Which of them are chosen follows from the algorithm, so a few are
  // selected by the one that torch.topk takes for those sizes.
  template <class T, class Precedes>
  void order(Entry<T>* entries, Precedes precedes) const {
    constexpr Index kHeapRatio = 64;
    Entry<T>* const end = entries + length_;
    if (count_ == kWholeRow) {
      std::sort(entries, end, [&](const Entry<T>& a, const Entry<T>& b) {
        return precedes(a, b) || (!precedes(b, a) && a.place < b.place);
      });
    } else if (count_ * kHeapRatio <= length_) {
      std::partial_sort(entries, entries + count_, end, precedes);
    } else {
      std::nth_element(entries, entries + count_ - 1, end, precedes);
      if (sorted_) std::sort(entries, entries + count_ - 1, precedes);
    }
  }

  Index count_, length_;
  bool descending_, sorted_;
  Elements input_;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  return std::make_unique<SortOp>(Request{a.tensor(), a.integer(), a.flag(), a.flag()}, context);
}

}  // namespace

// The places of the first `count` values along the last dimension, in an order that puts NaN above every number. Unless
// they are `sorted`, those come in any order. A count of -1 gives all of them, with equal values in their own order.
const Operator operators::sort{"_sort(Tensor input, int count, bool descending, bool sorted=True) -> Tensor", make};

}  // namespace armops
