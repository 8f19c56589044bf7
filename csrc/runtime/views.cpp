#include "runtime/views.h"

#include <algorithm>

#include "ops/checks.h"

namespace armops {
namespace {

// As in torch, a tensor of no dimensions counts as having one.
Index wrapped(Index dim, Index rank) {
  const Index count = greater(rank, 1);
  check_range("dim", dim, -count, count - 1);
  return dim < 0 ? dim + count : dim;
}

template <class Drops>
Viewed without(const Tensor& input, Drops drops) {
  Viewed result;
  for (Index dim = 0; dim < input.rank(); ++dim) {
    if (drops(dim)) continue;
    result.sizes.push_back(input.sizes[dim]);
    result.strides.push_back(input.strides[dim]);
  }
  return result;
}

// Replaces any one -1 by what it must be for the sizes to hold `count` elements.
Dims inferred(Integers given, Index count) {
  Dims sizes(given);
  const Index unknown = std::find(given.begin(), given.end(), -1) - given.begin();
  if (unknown < sizes.size()) sizes[unknown] = 1;
  const bool are_sizes = std::all_of(sizes.begin(), sizes.end(), [](Index size) { return size >= 0; });
  const Index known = are_sizes ? checked_product("shape", sizes) : -1;
  const bool fits = unknown < sizes.size() ? known > 0 && count % known == 0 : known == count;
  require(fits, "shape is ", given, "; it must hold the input's ", count, " elements");
  if (unknown < sizes.size()) sizes[unknown] = count / known;
  return sizes;
}

// The fewest dimensions of the input and of the result that hold the same elements.
struct Group {
  Range from, to;
};

// For a tensor that is not empty. A dimension of size 1 joins the group after it, or else the last.
std::vector<Group> groups_of(Integers from, Integers to) {
  std::vector<Group> groups;
  const Index from_rank = Index(from.size()), to_rank = Index(to.size());
  for (Index i = 0, j = 0; element_count(from.subspan(i)) > 1;) {
    Group group{{i, i}, {j, j}};
    for (Index held = 1, wanted = 1; held == 1 || held != wanted;)
      held <= wanted ? held *= from[i++] : wanted *= to[j++];
    group.from.end = i, group.to.end = j;
    groups.push_back(group);
  }
  if (groups.empty()) groups.push_back({});
  groups.back().from.end = from_rank, groups.back().to.end = to_rank;
  return groups;
}

std::optional<Viewed> reshaped(const Tensor& input, const Dims& sizes) {
  Viewed result{sizes, contiguous_strides(sizes)};
  if (element_count(sizes) == 0) return result;
  for (const Group& group : groups_of(input.sizes, sizes)) {
    Walk walk;
    for (Index dim = group.from.begin; dim < group.from.end; ++dim) walk.add(input.sizes[dim], input.strides[dim]);
    if (!walk.is_linear()) return {};
    Index stride = element_count(sizes) == 1 ? 1 : walk.inner_stride();
    for (Index dim = group.to.end - 1; dim >= group.to.begin; stride *= sizes[dim--]) result.strides[dim] = stride;
  }
  return result;
}

// The groups keep the order that they have in memory, so that shuffled channels stay innermost.
Dims strides_for_reshape(const Tensor& input, const Dims& sizes) {
  if (element_count(sizes) == 0) return contiguous_strides(input.sizes);
  std::vector<Group> groups = groups_of(input.sizes, sizes);
  const auto outer_stride = [&](const Group& group) {
    Index stride = 0;
    for (Index dim = group.from.begin; dim < group.from.end; ++dim)
      stride = greater(stride, input.sizes[dim] > 1 ? input.strides[dim] : 0);
    return stride;
  };
  const auto rank = [&](const Group& group) { return std::pair(-outer_stride(group), group.from.begin); };
  std::sort(groups.begin(), groups.end(), [&](const Group& a, const Group& b) { return rank(a) < rank(b); });
  Dims order;
  for (const Group& group : groups) {
    for (Index dim = group.from.begin; dim < group.from.end; ++dim) order.push_back(dim);
  }
  return strides_in_order(input.sizes, order);
}

Dims with_dims_replaced(Integers sizes, Range dims, Integers replacement) {
  Dims result(sizes.first(dims.begin));
  for (const Integers part : {replacement, sizes.subspan(dims.end)}) {
    for (const Index size : part) result.push_back(size);
  }
  return result;
}

Dims reshape_sizes(const Tensor& input, Arguments& a) { return inferred(a.integers(), element_count(input.sizes)); }
Dims view_as_sizes(const Tensor& input, Arguments& a) { return inferred(a.tensor().sizes, element_count(input.sizes)); }

Dims flatten_sizes(const Tensor& input, Arguments& a) {
  const Index first = wrapped(a.integer(), input.rank()), last = wrapped(a.integer(), input.rank());
  check_range("end_dim", last, first);
  if (input.rank() == 0) return {1};
  return with_dims_replaced(input.sizes, {first, last + 1},
                            Dims{element_count(input.sizes.subspan(first, last + 1 - first))});
}

Dims unflatten_sizes(const Tensor& input, Arguments& a) {
  check_range("the input's rank", input.rank(), 1);
  const Index dim = wrapped(a.integer(), input.rank());
  return with_dims_replaced(input.sizes, {dim, dim + 1}, inferred(a.integers(), input.sizes[dim]));
}

template <Dims (*Sizes)(const Tensor&, Arguments&)>
constexpr View reshaping(const char* name) {
  return {name, [](const Tensor& input, Arguments& a) { return reshaped(input, Sizes(input, a)); },
          [](const Tensor& input, Arguments& a) { return strides_for_reshape(input, Sizes(input, a)); }};
}

std::optional<Viewed> contiguous(const Tensor& input, Arguments&) {
  const Viewed result{input.sizes, contiguous_strides(input.sizes)};
  return has_strides(input.sizes, input.strides, result.strides) ? std::optional(result) : std::nullopt;
}

Dims strides_for_contiguous(const Tensor& input, Arguments&) { return contiguous_strides(input.sizes); }

std::optional<Viewed> permute(const Tensor& input, Arguments& a) {
  const Integers dims = a.integers();
  Viewed result;
  uint32_t seen = 0;
  for (size_t i = 0; i < dims.size() && dims.size() == input.sizes.size(); ++i) {
    const Index dim = wrapped(dims[i], input.rank());
    seen |= 1 << dim;
    result.sizes.push_back(input.sizes[dim]);
    result.strides.push_back(input.strides[dim]);
  }
  require(dims.size() == input.sizes.size() && seen + 1 == 1u << input.rank(), "dims is ", dims,
          "; it must name each of ", input.rank(), " dimensions once");
  return result;
}

std::optional<Viewed> unsqueeze(const Tensor& input, Arguments& a) {
  const Index dim = wrapped(a.integer(), input.rank() + 1);
  const Index stride = dim < input.rank() ? input.sizes[dim] * input.strides[dim] : 1;
  return Viewed{with_dims_replaced(input.sizes, {dim, dim}, Dims{1}),
                with_dims_replaced(input.strides, {dim, dim}, Dims{stride})};
}

std::optional<Viewed> squeeze(const Tensor& input, Arguments& a) {
  uint32_t named = 0;
  for (const Index dim : a.integers()) named |= 1 << wrapped(dim, input.rank());
  return without(input, [&](Index dim) { return named >> dim & 1 && input.sizes[dim] == 1; });
}

std::optional<Viewed> select(const Tensor& input, Arguments& a) {
  check_range("the input's rank", input.rank(), 1);
  const Index dim = wrapped(a.integer(), input.rank()), index = a.integer(), size = input.sizes[dim];
  check_range("index", index, -size, size - 1);
  Viewed result = without(input, [&](Index each) { return each == dim; });
  result.offset = (index < 0 ? index + size : index) * input.strides[dim];
  return result;
}

std::optional<Viewed> slice(const Tensor& input, Arguments& a) {
  check_range("the input's rank", input.rank(), 1);
  const Index dim = wrapped(a.integer(), input.rank()), size = input.sizes[dim];
  const auto bound = [&](Index given) { return within(given < 0 ? given + size : given, 0, size); };
  const Index start = bound(a.integer()), end = greater(start, bound(a.integer())), step = a.integer();
  check_range("step", step, 1, INT64_MAX);
  const Index useful_step = lesser(step, greater(size, 1));
  Viewed result{input.sizes, input.strides, start * input.strides[dim]};
  result.sizes[dim] = ceil_div(end - start, useful_step);
  result.strides[dim] *= useful_step;
  return result;
}

std::optional<Viewed> expand(const Tensor& input, Arguments& a) {
  const Integers wanted = a.integers();
  const Index added = Index(wanted.size()) - input.rank();
  Viewed result{wanted, wanted};
  bool fits = added >= 0;
  for (Index dim = 0; fits && dim < result.sizes.size(); ++dim) {
    const Index size = dim < added ? 1 : input.sizes[dim - added];
    if (wanted[dim] == -1 && dim >= added) result.sizes[dim] = size;
    fits = result.sizes[dim] == size || (size == 1 && wanted[dim] >= 0);
    result.strides[dim] = dim >= added && result.sizes[dim] == size ? input.strides[dim - added] : 0;
  }
  require(fits, "size is ", wanted, "; the input's shape ", input.sizes, " must broadcast to it");
  checked_product("the output", result.sizes);
  return result;
}

constexpr View kViews[] = {
    reshaping<reshape_sizes>("reshape"),
    reshaping<view_as_sizes>("view_as"),
    reshaping<flatten_sizes>("flatten"),
    reshaping<unflatten_sizes>("unflatten"),
    {"contiguous", contiguous, strides_for_contiguous},
    {"clone", contiguous, strides_for_contiguous, true},
    {"permute", permute},
    {"unsqueeze", unsqueeze},
    {"squeeze", squeeze},
    {"select", select},
    {"slice", slice},
    {"expand", expand},
};

}  // namespace

const View* find_view(std::string_view name) {
  for (const View& view : kViews) {
    if (name == view.name) return &view;
  }
  return nullptr;
}

}  // namespace armops
