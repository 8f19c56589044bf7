// The order of each row's values, or of its few largest or smallest.
#include <bit>
#include <cmath>

#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/exact/exact.h"
#include "ops/list.h"

namespace armops {
namespace {

constexpr Index kWholeRow = -1;
// torch.topk keeps a heap if a row is this many times as long as what it takes.
constexpr Index kHeapRatio = 64;
// In rows no longer than the second, its other algorithm keeps equal values in their order too.
constexpr Index kMaxRankedLength = 32, kMaxStableSelection = 3;

struct Request {
  Tensor input;
  Index count;
  bool descending, sorted;
};

struct Entry {
  uint64_t key;
  Index place;
};

constexpr auto precedes = [](const Entry& a, const Entry& b) { return a.key < b.key; };

// Keys are in the order of their values, with a NaN above every number.
uint64_t key_of(int64_t value) {
  return uint64_t(value) ^ uint64_t { 1 } << 63;
}
uint64_t key_of(float value) {
  const int32_t bits = std::bit_cast<int32_t>(value + 0.f);  // The two zeros are equal.
  return value != value ? UINT32_MAX : uint32_t(bits ^ (bits >> 31 | INT32_MIN));
}

// An entry that at least `count` of them do not follow.
Entry bound_on_first(std::span<const Entry> entries, Index count) {
  const auto first_of_part = [&](Index i) {
    const Range part = share(Index(entries.size()), count, i);
    return std::ranges::min(entries.subspan(part.begin, length(part)), precedes);
  };
  Entry bound = first_of_part(0);
  for (Index i = 1; i < count; ++i) bound = std::max(bound, first_of_part(i), precedes);
  return bound;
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
    needs.thread_bytes = length_ * sizeof(Entry);
  }

 private:
  void run_units(Range rows, const Operands& operands, std::byte* scratch) const override {
    Entry* entries = buffer_at<Entry>(scratch, 0);
    is_float(input_.type) ? run_rows<float>(rows, operands, entries) : run_rows<int64_t>(rows, operands, entries);
  }

  // A router's 16-bit scores are often equal. Which of them are chosen follows from the algorithm, so a few are
  // selected by the one that torch.topk takes for those sizes.
  bool takes_heap() const { return count_ != kWholeRow && count_ * kHeapRatio <= length_; }

  template <class T>
  void run_rows(Range rows, const Operands& operands, Entry* entries) const {
    const Index kept = sizes[sizes.size() - 1];
    int64_t* places = buffer_at<int64_t>(operands.output, 0) + rows.begin * kept;
    T buffer[kExactTile];
    if (length_ > kExactTile) {
      for (Index row = rows.begin; row < rows.end; ++row, places += kept)
        write_order({entries, list_long_row(row, operands, buffer, entries)}, places);
      return;
    }
    for_each_tile(rows, kExactTile / length_, [&](Range some) {
      const T* values = input_.fetch(kernels_, operands, {some.begin * length_, some.end * length_}, buffer);
      for (Index row = some.begin; row < some.end; ++row, values += length_, places += kept)
        write_order({entries, list(values, {0, length_}, entries, [](T) { return true; })}, places);
    });
  }

  // Returns the end of the entries.
  template <class T, class IsWanted>
  Entry* list(const T* values, Range places, Entry* entries, IsWanted is_wanted) const {
    const uint64_t flip = descending_ ? ~uint64_t{0} : 0;
    for (Index place = places.begin; place < places.end; ++place) {
      const T value = *values++;
      if (is_wanted(value)) *entries++ = {key_of(value) ^ flip, place};
    }
    return entries;
  }

  // The start of a row shows which later values could never enter the heap. Leaving those out changes nothing.
  template <class T>
  Entry* list_long_row(Index row, const Operands& operands, T* buffer, Entry* entries) const {
    constexpr Index kStartShare = 16;
    static_assert(kStartShare <= kHeapRatio, "the start must have enough entries");
    Entry* end = entries;
    const auto take = [&](Range places, auto is_wanted) {
      for_each_tile(places, kExactTile, [&](Range tile) {
        const Range elements{row * length_ + tile.begin, row * length_ + tile.end};
        end = list(input_.fetch(kernels_, operands, elements, buffer), tile, end, is_wanted);
      });
    };
    const Index start = takes_heap() ? length_ / kStartShare : length_;
    take({0, start}, [](T) { return true; });
    if (start == length_) return end;
    const Index bounding = row * length_ + bound_on_first({entries, end}, count_).place;
    const T bound = *input_.fetch(kernels_, operands, {bounding, bounding + 1}, buffer);
    // A NaN on either side keeps the value.
    descending_ ? take({start, length_}, [=](T value) { return !(value <= bound); })
                : take({start, length_}, [=](T value) { return !(value >= bound); });
    return end;
  }

  void write_order(std::span<Entry> entries, int64_t* places) const {
    const auto first = entries.begin(), end = entries.end();
    if (length_ <= (count_ == kWholeRow ? kMaxRankedLength : kMaxStableSelection))
      return write_by_rank(entries, places);
    if (count_ == kWholeRow) {
      std::sort(first, end,
                [](const Entry& a, const Entry& b) { return a.key != b.key ? a.key < b.key : a.place < b.place; });
    } else if (takes_heap()) {
      std::partial_sort(first, first + count_, end, precedes);
    } else {
      std::nth_element(first, first + count_ - 1, end, precedes);
      if (sorted_) std::sort(first, first + count_ - 1, precedes);
    }
    for (const Entry& entry : entries.first(sizes[sizes.size() - 1])) *places++ = entry.place;
  }

  // It compares every pair, but mispredicts no branch.
  void write_by_rank(std::span<const Entry> entries, int64_t* places) const {
    const Index count = Index(entries.size()), kept = sizes[sizes.size() - 1];
    Index ranks[kMaxRankedLength];
    for (Index i = 0; i < count; ++i) {
      Index rank = 0;
      for (Index j = 0; j < i; ++j) {
        const bool is_earlier = precedes(entries[i], entries[j]);
        ranks[j] += is_earlier, rank += !is_earlier;
      }
      ranks[i] = rank;
    }
    int64_t unwanted;
    for (Index i = 0; i < count; ++i) *(ranks[i] < kept ? places + ranks[i] : &unwanted) = i;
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
