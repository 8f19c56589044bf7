// arm::_convolution: signals, images and volumes, ordinary and transposed, with each part of the epilogue.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "layers.h"

namespace armops::test {
namespace {

// Always with three axes: a lower rank's first ones have a size of 1.
struct Case {
  Index rank, batch, groups, inputs, outputs;  // The last two are a group's.
  bool transposed;
  std::array<Extent, 3> axes;
  std::array<Index, 3> extra = {};

  Index output(int axis) const {
    const Extent& e = axes[axis];
    return transposed ? (e.input - 1) * e.stride + e.dilation * (e.kernel - 1) + 1 - e.before - e.after + extra[axis]
                      : e.output();
  }
  Index taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  std::array<Index, 3> tap_at(Index tap) const {
    return {tap / (axes[1].kernel * axes[2].kernel), tap / axes[2].kernel % axes[1].kernel, tap % axes[2].kernel};
  }
  template <class Field>
  Shape list(Shape front, Field field) const {
    for (int axis = 3 - int(rank); axis < 3; ++axis) front.push_back(field(axis));
    return front;
  }
  Shape input_shape() const {
    return list({batch, groups * inputs}, [&](int i) { return axes[i].input; });
  }
  Shape output_shape() const {
    return list({batch, groups * outputs}, [&](int i) { return output(i); });
  }
  Shape weight_shape() const {
    return list({groups * outputs, inputs}, [&](int i) { return axes[i].kernel; });
  }

  ArgumentList description(Algorithm algorithm, bool fast_math) const {
    Shape padding;
    for (int axis = 3 - int(rank); axis < 3; ++axis)
      padding.insert(padding.end(), {axes[axis].before, axes[axis].after});
    return {weight_shape(),
            list({}, [&](int i) { return axes[i].stride; }),
            padding,
            list({}, [&](int i) { return axes[i].dilation; }),
            groups,
            transposed,
            list({}, [&](int i) { return extra[i]; }),
            Index(algorithm),
            fast_math,
            between(0, 2)};
  }

  // The input that a tap joins to an output along one axis, or -1.
  Index source(int axis, Index position, Index tap) const {
    const Extent& e = axes[axis];
    const Index grown = position + e.before - tap * e.dilation;
    const Index place = !transposed        ? position * e.stride + tap * e.dilation - e.before
                        : grown % e.stride ? -1
                                           : grown / e.stride;
    return place >= 0 && place < e.input ? place : -1;
  }

  Values convolve(const Values& input, const Values& weight, const Values& bias) const {
    const Index volume = output(0) * output(1) * output(2),
                input_volume = axes[0].input * axes[1].input * axes[2].input;
    Values sums(count_of(output_shape()));
    for (Index i = 0; i < Index(sums.size()); ++i) {
      const Index channel = i / volume % (groups * outputs), image = i / (volume * groups * outputs);
      sums[i] = bias.empty() ? 0 : bias[channel];
      for (Index tap = 0; tap < taps(); ++tap) {
        const Index z = source(0, i / (output(1) * output(2)) % output(0), tap_at(tap)[0]);
        const Index y = source(1, i / output(2) % output(1), tap_at(tap)[1]),
                    x = source(2, i % output(2), tap_at(tap)[2]);
        if (z < 0 || y < 0 || x < 0) continue;
        const double* first = &input[(image * groups + channel / outputs) * inputs * input_volume +
                                     (z * axes[1].input + y) * axes[2].input + x];
        for (Index c = 0; c < inputs; ++c)
          sums[i] += first[c * input_volume] * weight[(channel * inputs + c) * taps() + tap];
      }
    }
    return sums;
  }

  // As torch_armops/_ops/convolution.py arranges it.
  Array as_2d(const Array& weight) const {
    const Values values = weight.values();
    Values arranged(values.size());
    std::vector<Index> order(taps());
    std::iota(order.begin(), order.end(), 0);
    const auto key = [&](Index tap) {
      const std::array<Index, 3> at = tap_at(tap);
      const auto phase = [&](int axis) { return at[axis] * axes[axis].dilation % axes[axis].stride; };
      return std::array{phase(1), phase(2), phase(0), -at[1], -at[2], -at[0]};
    };
    std::sort(order.begin(), order.end(), [&](Index a, Index b) { return key(a) < key(b); });
    const Index plane = axes[1].kernel * axes[2].kernel;
    for (Index i = 0; i < Index(values.size()); ++i) {
      const Index tap = i % taps(), input = i / taps() % inputs, first = i - input * taps() - tap;
      if (transposed) arranged[i] = values[i - tap + order[tap]];
      if (!transposed) arranged[first + (tap / plane * inputs + input) * plane + tap % plane] = values[i];
    }
    const Shape shape = transposed ? Shape{groups * outputs, inputs, 1, taps()}
                                   : Shape{groups * outputs, axes[0].kernel * inputs, axes[1].kernel, axes[2].kernel};
    return Array::of(weight.type, shape, arranged);
  }
};

Case random_case(bool transposed) {
  while (true) {
    Case c{between(1, 3),
           between(1, 2),
           one_in(4) ? between(2, 3) : 1,
           one_in(4) ? 16 : size_up_to(12, 40),
           size_up_to(20, 70),
           transposed,
           {}};
    const bool is_plain = !transposed && one_in(2), is_pointwise = is_plain && one_in(3);
    bool exists = true;
    for (int axis = 0; axis < 3; ++axis) {
      const Index input = size_up_to(7, c.rank == 3 ? 12 : 90);
      c.axes[axis] =
          axis < 3 - c.rank ? Extent{1, 1}
          : is_pointwise    ? Extent{input, 1}
          : is_plain ? Extent{input, 3, 1, 1, 1, 1}
                     : Extent{input, between(1, 5), between(1, 3), one_of({1, 1, 2, 3}), between(0, 3), between(0, 3)};
      if (transposed && axis >= 3 - c.rank) c.extra[axis] = between(0, 2);
      const Extent& e = c.axes[axis];
      exists &= c.output(axis) > 0 && (transposed || e.input + e.before + e.after > e.dilation * (e.kernel - 1));
    }
    if (exists && count_of(c.output_shape()) * c.taps() * (c.inputs + 8) < 2'000'000) return c;
  }
}

void check(const Case& c) {
  const DType precision = one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  const DType type = one_in(3) ? precision : DType::kFloat32;
  const bool is_reduced = type != precision, fast_math = is_reduced || (type == DType::kFloat16 && one_in(2));
  const Index channels = c.groups * c.outputs;
  const Array input = Array::random(precision, c.input_shape()).as(type);
  const Array weight = Array::random(precision, c.weight_shape(), 1 / std::sqrt(c.inputs * c.taps())),
              flat = c.as_2d(weight);
  const Array bias = one_in(4) ? Array{} : Array::random(DType::kFloat32, {channels});
  const Array residual = c.transposed || one_in(2) ? Array{} : Array::random(type, c.output_shape());
  const bool can_gate = type == DType::kFloat32 && c.rank == 2 && c.groups == 1 && c.taps() == 1 && !c.transposed;
  const Array gate = can_gate ? Array::random(type, {c.batch, c.inputs, 1, 1}) : Array{};
  Array slopes = one_in(4) ? Array::random(DType::kFloat32, {channels}) : Array{};
  if (slopes && slopes.strides[0] != 1) slopes = {};
  const Activation f = slopes ? Activation{ActivationKind::kLeakyRelu, 0, 0} : random_activation();
  const bool residual_last = one_in(2);

  Values gated = input.values();
  const Values factors = gate ? broadcast(gate.values(), gate.sizes, input.sizes) : Values{};
  for (size_t i = 0; i < factors.size(); ++i) gated[i] *= factors[i];
  Values expected = c.convolve(gated, weight.values(), bias.values());
  const Values added = residual.values(), each_slope = slopes.values();
  const Index volume = Index(expected.size()) / (c.batch * channels);
  const bool ends_with_activation = !slopes && !(residual && residual_last);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (residual && !residual_last) expected[i] += added[i];
    if (!ends_with_activation)
      expected[i] = activate({f.kind, slopes ? float(each_slope[i / volume % channels]) : f.a, f.b}, expected[i]);
    if (residual && residual_last) expected[i] += added[i];
  }

  const bool is_3x3 = !c.transposed && c.axes[2].kernel == 3 && (c.rank == 1 || c.axes[1].kernel == 3) &&
                      c.axes[1].stride * c.axes[2].stride == 1;
  const ArgumentList description =
      c.description(is_3x3 && one_in(2) ? Algorithm::kWinograd : Algorithm::kAutomatic, fast_math);
  ArgumentList query{input, flat};
  query.insert(query.end(), description.begin(), description.end());
  query.insert(query.end(), {Index{0}, 0.});
  const Machine preparer = any_machine();
  const Index form = preparer.plan(operators::best_form, query).form;
  ArgumentList arguments{input, preparer.run(operators::prepare_convolution, {flat, c.groups, form}), bias, residual};
  arguments.insert(arguments.end(), description.begin(), description.end());
  arguments.insert(arguments.end(), {Index(f.kind), double(f.a), double(f.b), slopes, residual_last, gate, Values{},
                                     Shape(3), Array{}, false, false, Shape{0}, 0.});
  for (const Machine& machine : every_machine()) {
    const Array result = machine.run(operators::convolution, arguments);
    const Activation last = ends_with_activation ? f : Activation{};
    is_reduced ? expect_reduced(result, expected, last, precision)
               : expect_activated(result, expected, last, fast_math);
  }
}

const Suite kAnyRank("any_rank", [] { check(random_case(false)); });
const Suite kTransposed("transposed", [] { check(random_case(true)); });

}  // namespace
}  // namespace armops::test
