// Linear layers that read one input, as one step: it is quantised once, and the threads meet once.
#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/joined/kernels.h"
#include "ops/list.h"
#include "ops/product/formats/blockwise.h"
#include "ops/product/formats/list.h"

namespace armops {
namespace {

constexpr int kMaxLayers = 3;
// The two factors of a gate stay in cache until they are multiplied: this many columns, or for few rows this many sums.
constexpr Index kGateColumns = 128, kGateSums = 2 * kKiB;

struct Request {
  Tensor a, prepared[kMaxLayers], biases[kMaxLayers];
  Integers operand;
  ActivationCode activation;
  bool gates;
};

class JoinedOp final : public Op {
 public:
  JoinedOp(const Request& request, const Context& context)
      : kernels_(context.kernels), gates_(request.gates), activation_(request.activation.checked()) {
    const Tensor& a = request.a;
    check(request);
    type = a.type;
    depth_ = a.sizes.back();
    a_stride_ = a.strides.back();
    a_slot_ = a.slot;
    Offsets precomputed;
    for (size_t i = 0; i + 2 < request.operand.size(); ++i) add_layer(request, i, context, precomputed);
    needs.precomputed_bytes = precomputed.total();
    sizes = a.sizes;
    sizes[a.rank() - 1] = columns_;
    checked_product("the output", sizes);
    strides = contiguous_strides(sizes);
    if (is_empty()) return;
    for (Index dim = 0; dim + 1 < a.rank(); ++dim) a_rows_.add(a.sizes[dim], a.strides[dim]);
    divide(element_count(sizes) / columns_, context);
  }

  Summary summary() const override {
    return {.algorithm = product().algorithm(split_.rows) + (gates_ ? ", gated" : ", joined"),
            .isa = product().kernel().isa,
            .split = split_,
            .cycles = cycles_};
  }

  void precompute(const Operands& operands, const Team&) const override {
    for (const Layer& layer : layers_) {
      if (layer.bias.defined())
        pad_bias(kernels_, operands, layer.bias, layer.layout, operands.precomputed + layer.padded_bias,
                 DType::kFloat32);
    }
  }

  void run(const Operands& operands, const Team& team) const override {
    team.run(split_.tasks(), [&](Index task, std::byte* scratch) {
      const Range rows = split_.rows_of(task), panels = split_.units_of(task);
      stage(operands, rows, scratch);
      const Matrix output = offset({operands.output, type, columns_, 1}, rows.begin, 0);
      if (gates_) return gate(operands, length(rows), columns_of(layers_[0], panels), output, scratch);
      for (const Layer& layer : layers_) {
        const Range columns = columns_of(layer, panels);
        if (length(columns) <= 0) continue;
        multiply(operands, layer, length(rows), columns, {}, offset(output, 0, layer.first_column + columns.begin),
                 scratch);
      }
    });
  }

 private:
  struct Layer {
    Slot weights;
    PanelLayout layout;
    Channels bias;
    Index padded_bias;                // In the precomputed data.
    Index first_column, first_panel;  // Among the output's.
    std::unique_ptr<Product> product;
  };

  static void check(const Request& request) {
    const Integers operand = request.operand;
    const Tensor& a = request.a;
    const size_t layers = request.prepared[2].defined ? 3 : 2;
    require(is_float(a.type), "a is ", a.type, "; it must be float32, float16 or bfloat16");
    require(operand.size() == 2 + layers && operand[0] == int32_t(operand[0]), "operand is ", operand,
            "; it must be the weights' type code, their depth, and the outputs of each of ", layers, " layers");
    require(a.rank() > 0 && a.sizes.back() == operand[1], "a has shape ", a.sizes, "; its last size must be ",
            operand[1]);
    checked_product("a", a.sizes);
    require(layers == 3 || !request.biases[2].defined, "third_c is given; without third it must be None");
    require(!request.gates || (layers == 2 && operand[2] == operand[3]), "operand is ", operand,
            "; a gate must have two layers of one size");
    require(request.gates || request.activation.code == 0, "activation is given; without a gate it must be None");
  }

  void add_layer(const Request& request, size_t i, const Context& context, Offsets& precomputed) {
    const Index outputs = request.operand[2 + i];
    const Tensor& bias = request.biases[i];
    const Weights weights =
        blockwise_weights(request.prepared[i], DType(request.operand[0]), 1, outputs, depth_, request.a.data);
    check_constant("prepared", request.prepared[i], context);
    check_type("a bias", bias, type);
    check_shape("a bias", bias, Dims{outputs});
    check_constant("a bias", bias, context);
    if (gates_) columns_ = panels_ = 0;
    const ProductRequest product{.weights = weights, .rows = type, .output = gates_ ? DType::kFloat32 : type};
    layers_.push_back(
        {.weights = request.prepared[i].slot,
         .layout = weights.layout,
         .bias = Channels(bias),
         .padded_bias = precomputed.take(bias.defined ? weights.layout.padded_outputs() * sizeof(float) : 0),
         .first_column = columns_,
         .first_panel = panels_,
         .product = products_of(weights).make(kernels_, product)});
    columns_ += outputs;
    panels_ += weights.layout.panels();
  }

  void divide(Index rows, const Context& context) {
    const double weights = double(panels_ * kPanel * (gates_ ? 2 : 1)) * double(depth_);
    cycles_ = weights * double(rows + product().starting_rows()) / product().kernel().macs_per_cycle;
    needs.threads = context.useful_threads(cycles_);
    split_ = split_work(rows, panels_, product().max_rows(rows), needs.threads, product().overheads());
    const Index most = ceil_div(rows, split_.row_parts);
    gate_columns_ = gates_ ? greater(kGateColumns, round_down(kGateSums / most, kPanel)) : 0;
    Offsets own;
    own.take(product().staged_bytes(most));
    product_scratch_ = own.take(product().scratch_bytes(most));
    for (Index& factor : factors_) factor = own.take(most * gate_columns_ * sizeof(float));
    needs.thread_bytes = own.total();
  }

  const Product& product() const { return *layers_[0].product; }

  static Range columns_of(const Layer& layer, Range panels) {
    return {greater(panels.begin - layer.first_panel, 0) * kPanel,
            lesser((panels.end - layer.first_panel) * kPanel, layer.layout.outputs)};
  }

  void stage(const Operands& operands, Range rows, std::byte* scratch) const {
    a_rows_.for_each_run(rows, [&](Range run, Index first) {
      const Matrix part{operands[a_slot_] + first * size_of(type), type, a_rows_.inner_stride(), a_stride_};
      product().stage(part, {run.begin - rows.begin, run.end - rows.begin}, depth_, {nullptr, scratch, length(rows)});
    });
  }

  void multiply(const Operands& operands, const Layer& layer, Index rows, Range columns, Activation activation,
                const Matrix& output, std::byte* scratch) const {
    GemmArgs args{};
    args.rows = rows;
    args.columns = length(columns);
    args.c = output.data;
    args.c_stride = output.row_stride;
    if (layer.bias.defined()) args.bias = buffer_at<float>(operands.precomputed, layer.padded_bias) + columns.begin;
    layer.product->multiply({.args = args,
                             .weights = operands[layer.weights] + kHeaderBytes,
                             .group = 0,
                             .first_column = columns.begin,
                             .staged = scratch},
                            {activation}, scratch + product_scratch_);
  }

  void gate(const Operands& operands, Index rows, Range columns, const Matrix& output, std::byte* scratch) const {
    const Matrix first{scratch + factors_[0], DType::kFloat32, gate_columns_, 1};
    const Matrix second{scratch + factors_[1], DType::kFloat32, gate_columns_, 1};
    for (Index column = columns.begin; column < columns.end; column += gate_columns_) {
      const Range strip{column, lesser(columns.end, column + gate_columns_)};
      const Range padded{column, round_up(strip.end, kPanel)};
      multiply(operands, layers_[0], rows, padded, activation_, first, scratch);
      multiply(operands, layers_[1], rows, padded, {}, second, scratch);
      const Matrix target = offset(output, 0, column), products = type == DType::kFloat32 ? target : first;
      kernels_for<JoinedKernels>(kernels_.vectors)
          .multiply(buffer_at<float>(first.data, 0), buffer_at<float>(second.data, 0), gate_columns_, products, rows,
                    length(strip));
      if (type != DType::kFloat32) kernels_.movement->copy(products, target, rows, length(strip));
    }
  }

  const Kernels& kernels_;
  const bool gates_;
  const Activation activation_;
  Slot a_slot_;
  Index a_stride_;  // Along a row.
  Walk a_rows_;
  Index depth_, columns_ = 0, panels_ = 0, gate_columns_ = 0;
  std::vector<Layer> layers_;
  Split split_ = {};
  double cycles_ = 0;
  Index product_scratch_ = 0, factors_[2] = {};  // In a thread's scratch, after the staged rows.
};

std::unique_ptr<Op> make(Arguments& arguments, const Context& context) {
  Request request{};
  request.a = arguments.tensor();
  request.prepared[0] = arguments.tensor();
  request.prepared[1] = arguments.tensor();
  request.prepared[2] = arguments.optional_tensor();
  request.operand = arguments.integers();
  for (Tensor& bias : request.biases) bias = arguments.optional_tensor();
  request.activation = ActivationCode::read(arguments);
  request.gates = arguments.flag();
  return std::make_unique<JoinedOp>(request, context);
}

}  // namespace

// The outputs of two or three layers whose weights are in blocks, side by side. With `gates` it is
// activation(the first's) * the second's. `operand` is the weights' type code, their depth, and each layer's outputs.
const Operator operators::gemm_joined{
    "_gemm_joined(Tensor a, Tensor prepared, Tensor second, Tensor? third, int[] operand, Tensor? c=None, "
    "Tensor? second_c=None, Tensor? third_c=None, " ARMOPS_ACTIVATION ", bool gates=False) -> Tensor",
    make};

}  // namespace armops
