// Random programs, run as a stretch and compared with their steps run one by one.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <thread>

#include "allocations.h"
#include "expect.h"
#include "harness.h"
#include "invoke.h"
#include "kernels/select.h"
#include "layers.h"
#include "ops/convolution/convolution.h"
#include "runtime/stretch.h"

namespace armops::test {
namespace {

using NodeArgument = armops::Argument;

// Builds a program, and beside it each value's expected contents. Values are numbered as they come, until the end.
class Recorder {
 public:
  explicit Recorder(const Array& input) : arrays_{input}, kinds_{kInput} {}

  const Array& operator[](Index value) const { return arrays_[value]; }

  Index call(const Operator& op, const ArgumentList& arguments) {
    Node node{&op, nullptr, {}};
    for (const Argument& argument : arguments)
      node.arguments.push_back(std::visit([&](const auto& each) { return encode(each); }, argument));
    const Array result = Machine{&available_kernels().back(), 1}.run(op, arguments);
    nodes_.push_back(std::move(node));
    return add(result, kNode);
  }

  // Element i of the view, in row-major order, is element source(i) of the input.
  template <class Source>
  Index view(const char* name, Index input, const ArgumentList& arguments, const Shape& sizes, Source source) {
    std::vector<NodeArgument> encoded{{NodeArgument::kValue, input}};
    for (const Argument& argument : arguments)
      encoded.push_back(std::visit([&](const auto& each) { return encode(each); }, argument));
    nodes_.push_back(Node::named(name, encoded));
    const Values from = arrays_[input].values();
    Values values(count_of(sizes));
    for (size_t i = 0; i < values.size(); ++i) values[i] = from[source(Index(i))];
    return add(Array::of(DType::kFloat32, sizes, values), kNode);
  }

  // Also gives the inputs and the constants.
  Program program(const std::vector<Index>& outputs, std::vector<Array>& given) const {
    std::vector<Index> order(arrays_.size()), numbers(arrays_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](Index a, Index b) { return std::pair(kinds_[a], a) < std::pair(kinds_[b], b); });
    for (size_t i = 0; i < order.size(); ++i) {
      numbers[order[i]] = Index(i);
      if (kinds_[order[i]] != kNode) given.push_back(arrays_[order[i]]);
    }
    Program program{1, Index(given.size()) - 1, nodes_, {}};
    for (Node& node : program.nodes) renumber(node.arguments, numbers);
    for (const Index output : outputs) program.outputs.push_back(numbers[output]);
    return program;
  }

 private:
  enum Kind { kInput, kConstant, kNode };

  Index add(const Array& array, Kind kind) {
    arrays_.push_back(array);
    kinds_.push_back(kind);
    return Index(arrays_.size()) - 1;
  }

  NodeArgument encode(const Array& array) {
    if (!array) return {};
    const auto known =
        std::find_if(arrays_.begin(), arrays_.end(), [&](const Array& each) { return each.memory == array.memory; });
    return {NodeArgument::kValue, known == arrays_.end() ? add(array, kConstant) : known - arrays_.begin()};
  }
  NodeArgument encode(Index number) { return {NodeArgument::kInteger, number}; }
  NodeArgument encode(bool flag) { return encode(Index(flag)); }
  NodeArgument encode(double number) { return {NodeArgument::kReal, 0, number}; }
  template <class T>
  NodeArgument encode(const std::vector<T>& items) {
    NodeArgument list{NodeArgument::kList};
    for (const T& item : items) list.items.push_back(encode(item));
    return list;
  }

  static void renumber(std::vector<NodeArgument>& arguments, const std::vector<Index>& numbers) {
    for (NodeArgument& argument : arguments) {
      if (argument.kind == NodeArgument::kValue) argument.integer = numbers[argument.integer];
      renumber(argument.items, numbers);
    }
  }

  std::vector<Array> arrays_;
  std::vector<Kind> kinds_;
  std::vector<Node> nodes_;
};

// Adds random steps on [N, C, H, W] images.
class Network {
 public:
  explicit Network(const Shape& shape, const Array& input = {})
      : r(input ? input : Array::random(DType::kFloat32, shape)) {}

  Recorder r;
  std::vector<Index> images{0};
  DType precision = DType::kFloat32;
  bool is_linear = false;  // Its layers have no bias and no activation, so that values of any size stay so.
  bool is_planar = false;  // The next layer's output.

  Index convolve(Index input, Algorithm algorithm, Index outputs, const Extent& y, const Extent& x) {
    const Shape shape = r[input].sizes;
    const bool is_depthwise = algorithm == Algorithm::kDepthwise;
    const LayerCase layer{
        shape[0],  is_depthwise ? shape[1] : 1, is_depthwise ? 1 : shape[1], is_depthwise ? 1 : outputs, y, x,
        algorithm, precision != DType::kFloat32};
    const Activation f = is_linear ? Activation{} : random_clamp();
    const bool half = precision == DType::kFloat16;
    const Packing packing = half                            ? Packing::kOwnType
                            : precision == DType::kBFloat16 ? Packing::kFours
                                                            : Packing::kFloat32;
    const Form form = algorithm == Algorithm::kWinograd ? Form{Form::kWinograd, half, int(between(0, 1))}
                      : is_depthwise                    ? Form{Form::kDepthwise, half}
                                                        : Form{.packing = packing};
    const Shape integers = layer.integers(Index(is_planar ? Layout::kContiguous : Layout::kChannelsLast), f.kind);
    const Array weight = Array::random(precision, layer.weight(), 1 / std::sqrt(layer.depth()));
    const Array prepared =
        any_machine().run(operators::prepare_convolution, {weight, layer.groups, Index(form.code())});
    const std::vector<Index> alike = with_shape(layer.output(), -1);
    const Array residual = alike.empty() || one_in(2) ? Array{} : r[alike[between(0, alike.size() - 1)]];
    const Array bias = is_linear ? Array{} : Array::random(DType::kFloat32, {layer.outputs()});
    return r.call(operators::conv2d_prepared, {r[input], prepared, integers, bias, residual, double(f.a), double(f.b)});
  }

  void add_step() {
    const Index input = one_in(5) ? images[between(0, images.size() - 1)] : images.back();
    const Index kind = between(0, 11);
    is_planar = one_in(8);
    images.push_back(kind < 6     ? random_convolution(input)
                     : kind == 6  ? pool(input)
                     : kind < 9   ? concatenate(input)
                     : kind == 9  ? slice(input)
                     : kind == 10 ? shuffle(input)
                                  : same(one_of({"contiguous", "clone"}), input));
  }

  Index same(const char* view, Index input) {
    return r.view(view, input, {}, Shape(r[input].sizes), [](Index i) { return i; });
  }

  Index slice(Index input, Index dim, Index start, Index end) {
    Shape sizes = r[input].sizes;
    const Index whole = sizes[dim], inner = count_of({sizes.begin() + dim + 1, sizes.end()}),
                length = sizes[dim] = end - start;
    return r.view("slice", input, {dim, start, end, Index(1)}, sizes,
                  [=](Index i) { return i / (length * inner) * whole * inner + start * inner + i % (length * inner); });
  }

  Index join(const std::vector<Index>& parts, Index dim) {
    std::vector<Array> tensors;
    for (const Index part : parts) tensors.push_back(r[part]);
    return r.call(operators::concatenate, {tensors, dim});
  }

 private:
  std::vector<Index> with_shape(const Shape& shape, Index but_dim) const {
    std::vector<Index> found;
    for (const Index image : images) {
      Shape sizes = r[image].sizes;
      if (but_dim >= 0) sizes[but_dim] = shape[but_dim];
      if (sizes == shape) found.push_back(image);
    }
    return found;
  }

  Index random_convolution(Index input) {
    const Shape shape = r[input].sizes;
    const Algorithm algorithm =
        one_of({Algorithm::kDirect, Algorithm::kDirect, Algorithm::kDepthwise, Algorithm::kWinograd});
    const bool is_winograd = algorithm == Algorithm::kWinograd;
    const Index kernel = is_winograd ? 3 : one_of({1, 1, 3, 5}), stride = is_winograd || !one_in(5) ? 1 : between(2, 3),
                dilation = one_in(8) ? 2 : 1;
    const auto extent = [&](Index size) {
      const Index half = kernel / 2 * dilation;  // With more, some bands lie wholly in the padding.
      return Extent{size,
                    kernel,
                    stride,
                    dilation,
                    half + (one_in(12) ? between(1, 9) : 0),
                    half + (one_in(12) ? between(1, 9) : 0)};
    };
    return convolve(input, algorithm, one_in(2) ? lesser(shape[1], 24) : between(1, 24), extent(shape[2]),
                    extent(shape[3]));
  }

  Index pool(Index input) {
    const Index stride = between(1, 2);
    return r.call(operators::pool, {r[input], Index(0), Shape{3, 3}, Shape{stride, stride}, Shape{1, 1}, Shape{1, 1},
                                    false, Index(0), Shape{-1}, Values{}, Shape(2), false, true});
  }

  Index concatenate(Index input) {
    const Index dim = one_in(4) ? between(0, 3) : 1;
    if (r[input].sizes[dim] > 40) return slice(input);
    const std::vector<Index> alike = with_shape(r[input].sizes, dim);
    std::vector<Index> parts{input};
    if (const Index size = r[input].sizes[dim]; size > 1 && one_in(3))
      parts = {slice(input, dim, 0, size / 2), slice(input, dim, size / 2, size)};
    for (Index i = between(0, 2); i > 0; --i)
      parts.insert(one_in(2) ? parts.begin() : parts.end(), alike[between(0, alike.size() - 1)]);
    return join(parts, dim);
  }

  Index slice(Index input) {
    const Index dim = one_in(3) ? between(0, 3) : 1, size = r[input].sizes[dim], start = between(0, size / 2);
    return slice(input, dim, start, between(start + 1, size));
  }

  Index shuffle(Index input) {
    const Shape s = r[input].sizes;
    const Index groups = s[1] % 2 ? 1 : 2, each = s[1] / groups, plane = s[2] * s[3];
    const Shape split{s[0], groups, each, s[2], s[3]};
    const Index grouped = r.view("reshape", input, {split}, split, [](Index i) { return i; });
    const Index turned =
        r.view("permute", grouped, {Shape{0, 2, 1, 3, 4}}, {s[0], each, groups, s[2], s[3]}, [=](Index i) {
          const Index channel = i / plane % s[1];
          return i + (channel % groups * each + channel / groups - channel) * plane;
        });
    return r.view("reshape", turned, {Shape{s[0], -1, s[2], s[3]}}, s, [](Index i) { return i; });
  }
};

// A stretch with its tensors.
class Runner {
 public:
  Runner(const Recorder& recorder, const std::vector<Index>& outputs) : stretch_(recorder.program(outputs, given_)) {
    for (const Array& array : given_) tensors_.push_back(array.tensor()), addresses_.push_back(array.memory->data());
  }

  const Program& program() const { return stretch_.program(); }

  const Plan& plan(const Kernels& kernels, Index threads) {
    plan_ = stretch_.plan_for(tensors_, {}, kernels, threads);
    return *plan_;
  }

  void allocate() {
    buffers_.clear(), returned_.clear();
    for (const Index buffer : plan_->returned_buffers()) {
      returned_.push_back(
          buffers_.emplace_back(std::make_shared<Guarded>(plan_->buffer_bytes(buffer), one_in(2)))->data());
    }
  }
  const Node* try_run(Launch launch) const { return plan_->run(addresses_, returned_, launch, nullptr); }
  // As the bindings do. Returns how many nodes it moved to float32.
  Index run(const Kernels& kernels, Index threads, Launch launch) {
    for (Index moved = 0;; ++moved) {
      plan(kernels, threads);
      allocate();
      const Node* out_of_range = try_run(launch);
      if (!out_of_range) return moved;
      stretch_.keep_in_float32(*out_of_range);
    }
  }

  Array output(size_t number) const {
    const Value& value = plan_->value(stretch_.program().outputs[number]);
    const std::vector<Index>& own = plan_->returned_buffers();
    const Index buffer = value.place.buffer;
    const std::byte* first =
        (buffer < Index(given_.size()) ? addresses_[buffer]
                                       : returned_[std::find(own.begin(), own.end(), buffer) - own.begin()]) +
        4 * value.place.offset;
    const Dims& strides = value.place.strides;
    const Array copy =
        Array::allocate(value.type, {value.sizes.begin(), value.sizes.end()}, {strides.begin(), strides.end()});
    Index span = 1;
    for (Index dim = 0; dim < strides.size(); ++dim) span += (value.sizes[dim] - 1) * strides[dim];
    std::memcpy(copy.memory->data(), first, 4 * span);
    return copy;
  }

 private:
  std::vector<Array> given_;
  Stretch stretch_;
  std::vector<Tensor> tensors_;
  std::vector<std::byte*> addresses_, returned_;
  std::vector<std::shared_ptr<Guarded>> buffers_;
  std::shared_ptr<const Plan> plan_;
};

const Suite kRandomPrograms("stretch", [] {
  Network network({size_up_to(2, 6), between(1, 12), size_up_to(24, 60), between(1, 24)});
  network.precision = one_of({DType::kFloat32, DType::kFloat32, DType::kFloat16, DType::kBFloat16});
  for (Index steps = between(1, 9); steps > 0 && count_of(network.r[network.images.back()].sizes) < 60'000; --steps)
    network.add_step();
  std::vector<Index> outputs{network.images.back()};
  while (one_in(4)) outputs.push_back(network.images[between(0, network.images.size() - 1)]);
  Runner runner(network.r, outputs);
  Kernels kernels = *any_machine().kernels;
  if (!one_in(4)) kernels.caches = {16 * kKiB, one_of({4, 16, 48}) * kKiB};
  const Index threads = one_of({1, 1, 3, 64});
  runner.run(kernels, threads, one_in(4) ? launch_in_turn : launch_threads);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Array result = runner.output(i), expected = network.r[outputs[i]];
    require(result.sizes == expected.sizes, "output ", i, " has shape ", Integers(result.sizes));
    const Values got = result.values(), wanted = expected.values();
    // Values are of the order of 1, and pass through at most nine layers with an error of 1e-5 each.
    if (network.precision != DType::kFloat32) {
      expect_reduced(result, wanted, {}, network.precision);
      continue;
    }
    for (size_t j = 0; j < got.size(); ++j)
      require(std::abs(got[j] - wanted[j]) < 2e-4, "element ", j, " of output ", i, " is ", got[j], ", not ",
              wanted[j]);
  }
});

// Expanding, depthwise and projecting layers, whose wide images are many times the cache.
const Suite kBands(
    "stretch_bands",
    [] {
      const Index size = 48;
      // Channels-last, since the patches of another layout would take a third of this cache.
      const Array input = Array::allocate(DType::kFloat32, {1, 8, size, size}, {8 * size * size, 1, 8 * size, 8});
      std::generate_n(reinterpret_cast<float*>(input.memory->data()), count_of(input.sizes), normal);
      Network network(input.sizes, input);
      const Extent point{size, 1}, window{size, 3, 1, 1, 1, 1};
      const Index wide = network.convolve(0, Algorithm::kDirect, 96, point, point);
      const Index output = network.convolve(network.convolve(wide, Algorithm::kDepthwise, 96, window, window),
                                            Algorithm::kDirect, 16, point, point);
      Runner runner(network.r, {output});
      Kernels kernels = available_kernels()[0];
      kernels.caches = {32 * kKiB, 256 * kKiB};
      const Plan& plan = runner.plan(kernels, 1);
      require(plan.arena_bytes() < kernels.caches.l2, "the arena has ", plan.arena_bytes(),
              " bytes, which is more than the cache");
      runner.allocate();
      const Index before = allocations();
      require(&runner.plan(kernels, 1) == &plan, "the plan was not kept");
      runner.try_run(launch_in_turn);
      const Index made = allocations() - before;
      require(made == 0, "a steady call allocated ", made, " times");
      expect_activated(runner.output(0), network.r[output].values(), {});
    },
    Suite::kOnce);

const Suite kNoCopies(
    "stretch_without_copies",
    [] {
      Network network({2, 4, 6, 5});
      const auto layer = [&](Index input, Index outputs) {
        return network.convolve(input, Algorithm::kDirect, outputs, {6, 1}, {5, 1});
      };
      // A split and a block, joined as in YOLO, and then features that are joined again and again as in DenseNet.
      const Index whole = layer(0, 16), low = network.slice(whole, 1, 0, 8), high = network.slice(whole, 1, 8, 16);
      std::vector<Index> features{layer(network.join({low, high, layer(high, 8)}, 1), 6)};
      for (int i = 0; i < 3; ++i) features.push_back(layer(network.join(features, 1), 5));
      Runner runner(network.r, {layer(network.join(features, 1), 3)});
      for (const Task& task : runner.plan(available_kernels()[0], 1).schedule().tasks)
        require(task.op->summary().algorithm != "copy", "step ", task.step->number, " copies");
    },
    Suite::kOnce);

const Suite kStorage(
    "stretch_in_16_bits",
    [] {
      for (const DType precision : {DType::kFloat16, DType::kBFloat16}) {
        Network network({1, 4, 6, 5});
        network.precision = precision;
        Index outputs = 4;  // All differ, so that no layer takes a residual.
        const auto layer = [&](Index input) {
          return network.convolve(input, Algorithm::kDirect, ++outputs, {6, 1}, {5, 1});
        };
        const Index first = layer(0), joined = network.join({network.slice(first, 1, 0, 2), layer(first)}, 1);
        const Index returned = layer(joined);
        Runner runner(network.r, {returned, layer(returned)});
        for (const Kernels& kernels : available_kernels()) {
          const bool has_arithmetic = precision == DType::kFloat16 ? bool(kernels.half) : bool(kernels.bfloat16);
          const Plan& plan = runner.plan(kernels, 1);
          const Program& program = runner.program();
          for (size_t node = 0; node < program.nodes.size(); ++node) {
            const DType expected = has_arithmetic && node + 2 < program.nodes.size() ? precision : DType::kFloat32;
            const DType found = plan.value(program.first_node() + Index(node)).type;
            require(found == expected, "on ", kernels.name, " node ", node, " is ", found, ", not ", expected);
          }
        }
      }
    },
    Suite::kOnce);

// Values beyond either end of float16's range. Faint rows in an ordinary image do not count, even as a whole band.
const Suite kHalfRange("stretch_out_of_half_range", [] {
  const Shape shape{between(1, 2), between(4, 12), between(8, 40), between(8, 16)};
  const double scale = one_of({1e-20, 1e-7, 1e-5, 1., 1., 1e5, 1e20});
  const Index plane = shape[2] * shape[3], faint_rows = scale == 1 ? between(0, shape[2] / 2) : 0;
  Values values = Array::random(DType::kFloat32, shape, scale).values();
  for (Index i = 0; i < Index(values.size()); ++i) values[i] *= i % plane < faint_rows * shape[3] ? 1e-7 : 1;
  Network network(shape, Array::of(DType::kFloat32, shape, values));
  network.precision = DType::kFloat16;
  network.is_linear = true;
  Index last = 0;
  for (Index layers = between(1, 4); layers > 0; --layers) {
    const Algorithm algorithm = one_of({Algorithm::kDirect, Algorithm::kDepthwise, Algorithm::kWinograd});
    last = network.convolve(last, algorithm, between(4, 40), {shape[2], 3, 1, 1, 1, 1}, {shape[3], 3, 1, 1, 1, 1});
    network.images.push_back(last);
  }
  Runner runner(network.r, {last});
  Kernels kernels = available_kernels()[0];
  if (one_in(2)) kernels.caches = {16 * kKiB, one_of({4, 16}) * kKiB};
  const Index threads = one_of({1, 3});
  const Index moved = runner.run(kernels, threads, launch_threads);
  require((moved > 0) == (kernels.half && scale != 1), moved, " nodes moved to float32 for values of ", scale);

  Values got = runner.output(0).values(), wanted = network.r[last].values();
  for (double& value : got) value /= scale;
  for (double& value : wanted) value /= scale;
  expect_reduced(Array::of(DType::kFloat32, network.r[last].sizes, got), wanted, {}, DType::kFloat16);
  require(runner.run(kernels, threads + 1, launch_threads) == 0, "a new plan forgot the nodes that had moved");
});

// Only one of several workers meets the overflow.
const Suite kOneOverflow(
    "stretch_with_one_overflow",
    [] {
      const Shape shape{1, 16, 64, 16};
      Values values = Array::random(DType::kFloat32, shape).values();
      values.back() = 1e7;
      Network network(shape, Array::of(DType::kFloat32, shape, values));
      network.precision = DType::kFloat16;
      Runner runner(network.r, {network.convolve(0, Algorithm::kDirect, 32, {64, 3}, {16, 3})});
      const Kernels& kernels = available_kernels()[0];
      require(runner.run(kernels, 4, launch_threads) == bool(kernels.half), "the overflow was not noticed");
    },
    Suite::kOnce);

const Suite kFloatFlags("float_flags", [] {
  const Index tasks = between(2, 20), culprit = between(0, tasks);
  FloatFlags flags;
  std::feclearexcept(FE_ALL_EXCEPT);
  Team{between(2, 4), launch_threads, nullptr, 0, nullptr, &flags}.run(tasks, [&](Index task, std::byte*) {
    if (task == culprit) std::feraiseexcept(FE_OVERFLOW);
  });
  require(flags.overflowed() == (culprit < tasks), "task ", culprit, " of ", tasks, " was misjudged");
  std::feraiseexcept(FE_UNDERFLOW);
  {
    const FloatFlags::Watch watch(&flags);
  }
  require(!flags.underflowed() && std::fetestexcept(FE_UNDERFLOW), "the caller's own flag was counted, or lost");
});

const Suite kArena("arena", [] {
  std::vector<Lifetime> buffers(between(1, 30));
  for (Lifetime& buffer : buffers) {
    const Index first = between(0, 20);
    buffer = {between(0, 5000), {first, first + between(0, 8)}};
  }
  const ArenaLayout layout = lay_out_arena(buffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Lifetime& a = buffers[i];
    if (!a.bytes || !length(a.times)) continue;
    require(layout.offsets[i] % kCacheLine == 0 && layout.offsets[i] + a.bytes <= layout.bytes, "buffer ", i,
            " is misplaced");
    for (size_t j = 0; j < i; ++j) {
      const Lifetime& b = buffers[j];
      const bool meet = greater(a.times.begin, b.times.begin) < lesser(a.times.end, b.times.end);
      const bool overlap = greater(layout.offsets[i], layout.offsets[j]) <
                           lesser(layout.offsets[i] + a.bytes, layout.offsets[j] + b.bytes);
      require(!meet || !overlap, "buffers ", i, " and ", j, " share memory while both are in use");
    }
  }
});

// They find, make and drop plans all at once. The tests' scratch is not per thread, so none of them runs one.
const Suite kCallers(
    "stretch_callers",
    [] {
      Network network({1, 4, 8, 8});
      std::vector<Array> given;
      Stretch stretch(network.r.program({network.convolve(0, Algorithm::kDirect, 6, {8, 3}, {8, 3})}, given));
      std::atomic<Index> wrong = 0;
      std::vector<std::thread> callers;
      for (Index caller = 0; caller < 4; ++caller) {
        callers.emplace_back([&, caller] {
          for (Index height = 3; height < 3 + 2 * Index(Stretch::kMaxPlans); ++height) {
            const Shape sizes{1, 4, height + caller, 8};
            std::vector<Tensor> tensors;
            for (const Array& array : given) tensors.push_back(array.tensor());
            tensors[0].sizes = sizes;
            wrong += stretch.plan_for(tensors, {}, available_kernels()[0], 1)
                         ->value(stretch.program().values() - 1)
                         .sizes[2] != sizes[2] - 2;
          }
        });
      }
      for (std::thread& caller : callers) caller.join();
      require(wrong == 0, wrong, " plans were for another size");
    },
    Suite::kOnce);

}  // namespace
}  // namespace armops::test
