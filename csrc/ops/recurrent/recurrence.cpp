// One layer of an RNN, GRU or LSTM, after a linear layer has multiplied the inputs of all its steps.
#include <cstring>

#include "ops/copy/staged.h"
#include "ops/list.h"
#include "ops/recurrent/request.h"
#include "ops/recurrent/tuning.h"

namespace armops {
namespace {

Matrix float_rows(std::byte* data, Index stride) { return {data, DType::kFloat32, stride, 1}; }

template <bool ToWrite>
void prefetch_row(const Matrix& rows, Index columns) {
  for (Index i = 0; i < columns * Index{sizeof(float)}; i += kCacheLine) __builtin_prefetch(rows.data + i, ToWrite, 2);
}

// [directions, batch, columns], or zeros.
struct InitialState {
  Slot slot;
  Dims strides;

  explicit InitialState(const Tensor& tensor) : slot(tensor.slot), strides(tensor.strides) {}

  void read(const Movement& movement, const Operands& operands, Index direction, Range rows, const Matrix& to) const {
    if (slot == kNoSlot) return void(std::memset(to.data, 0, length(rows) * to.row_stride * sizeof(float)));
    const Matrix all{operands[slot] + direction * strides[0] * sizeof(float), to.type, strides[1], strides[2]};
    movement.copy(offset(all, rows.begin, 0), to, length(rows), to.row_stride);
  }
};

// A pass takes some sequences of the batch through all their steps in one direction, and depends on no other pass.
class RecurrenceOp final : public Op {
 public:
  RecurrenceOp(const RecurrenceRequest& request, const Context& context)
      : kernels_(context.kernels),
        r_(request, context),
        bias_(request.bias),
        batch_sizes_(request.batch_sizes),
        initial_hidden_(request.hidden),
        initial_memory_(request.memory) {
    const Tensor& gates = request.gates;
    const Index columns = r_.directions * r_.width;
    rows_ = is_packed() ? gates.sizes[0] : r_.steps * r_.batch;
    type = DType::kFloat32;
    sizes = is_packed() ? Dims{rows_ + r_.state_steps() * r_.batch, columns}
                        : Dims{r_.steps + r_.state_steps(), r_.batch, columns};
    checked_product("the output", sizes);
    strides = contiguous_strides(sizes);
    if (is_empty()) return;
    divide(context);

    const Dims dense = contiguous_strides(gates.sizes);
    gates_ = StagedInput(context, gates, !has_strides(gates.sizes, gates.strides, dense), type, dense, needs);
    const Index rows = ceil_div(r_.batch, batch_parts_), unit_bytes = rows * r_.units * Index{sizeof(float)};
    Offsets precomputed, working;
    padded_bias_ = precomputed.take(r_.weights.layout.padded_outputs() * sizeof(float));
    hidden_ = working.take(rows * r_.width * sizeof(float));
    memory_ = working.take(r_.cell == Cell::kLstm ? unit_bytes : 0);
    unprojected_ = r_.projection ? working.take(unit_bytes) : hidden_;
    sums_ = working.take(gates_of(r_.cell) * unit_bytes);
    product_.emplace(context, r_.weights, rows, precomputed, working);
    if (r_.projection) projection_.emplace(context, *r_.projection, rows, precomputed, working);
    working_bytes_ = working.total();
    needs.precomputed_bytes = precomputed.total();
    needs.thread_bytes = greater(needs.thread_bytes, (shares_steps() ? 0 : working_bytes_) + product_->thread_bytes());
    shared_working_ = round_up(needs.shared_bytes, kCacheLine);
    needs.shared_bytes = shared_working_ + (shares_steps() ? working_bytes_ : 0);
  }

  Summary summary() const override {
    const GemmKernel& kernel = r_.weights.kernel(kernels_);
    const char* suffix = product_ ? product_->suffix() : "";
    const Index units = r_.directions * step_threads_;
    return {.algorithm = std::string("recurrence") + suffix,
            .isa = kernel.isa,
            .split = {r_.batch, units, batch_parts_, units},
            .cycles = cycles_,
            .arithmetic = reduced_arithmetic(kernel)};
  }

  void precompute(const Operands& operands, const Team&) const override {
    pad_bias(kernels_, operands, bias_, r_.weights.layout, operands.precomputed + padded_bias_, DType::kFloat32);
    product_->precompute(operands);
  }

  void run(const Operands& operands, const Team& team) const override {
    if (is_packed()) {
      const int64_t* batch_sizes = buffer_at<int64_t>(operands[batch_sizes_.slot], 0);
      if (const auto wrong = wrong_batch_size(batch_sizes, batch_sizes_.stride, r_.steps, r_.batch, rows_)) {
        std::memset(operands.output, 0, element_count(sizes) * sizeof(float));
        return operands.refusal->report_index(*wrong, r_.batch + 1);
      }
    }
    std::byte* gates = gates_.fetch(operands, team);
    const Index passes = r_.directions * batch_parts_;
    if (shares_steps()) {
      for (Index pass = 0; pass < passes; ++pass)
        run_pass(operands, gates, pass, operands.shared + shared_working_, team.at_most(step_threads_));
      return;
    }
    team.run(passes, [&](Index pass, std::byte* scratch) {
      run_pass(operands, gates, pass, scratch, Team::solo(scratch + working_bytes_));
    });
  }

 private:
  bool is_packed() const { return batch_sizes_.defined(); }
  bool shares_steps() const { return step_threads_ > 1; }

  // Threads that take whole passes never wait for each other. Where passes are too few, they share each product.
  void divide(const Context& context) {
    const auto products = [&](Index parts) {
      const Index rows = ceil_div(r_.batch, parts);
      return r_.weights.cycles(kernels_, rows) + (r_.projection ? r_.projection->cycles(kernels_, rows) : 0);
    };
    const auto cells = [&](Index parts) {
      const Index vectors = ceil_div(r_.gate_columns(), kernels_.single->gemm.lanes);
      return double(ceil_div(r_.batch, parts)) * double(vectors) * tuning::kGateCycles;
    };
    const Index fewest = ceil_div(r_.batch, tuning::kMaxStepRows);
    cycles_ = double(r_.steps) * double(r_.directions * fewest) * (products(fewest) + cells(fewest));
    needs.threads = context.useful_threads(cycles_);

    const Index parts = lesser(r_.batch, round_up(fewest, ceil_div(needs.threads, r_.directions)));
    const double apart = double(ceil_div(r_.directions * parts, needs.threads)) * (products(parts) + cells(parts));
    const Index sharers = context.useful_threads(products(fewest));
    const double shared_step =
        products(fewest) / double(sharers) + cells(fewest) + tuning::kStepSharingCost * context.thread_costs.team;
    const bool shares = sharers > 1 && double(r_.directions * fewest) * shared_step < apart;
    batch_parts_ = shares ? fewest : parts;
    step_threads_ = shares ? sharers : 1;
    needs.threads = shares ? sharers : lesser(needs.threads, r_.directions * parts);
  }

  void run_pass(const Operands& operands, std::byte* all_gates, Index pass, std::byte* working,
                const Team& team) const {
    const Movement& movement = *kernels_.movement;
    const Index direction = pass / batch_parts_;
    const Range sequences = share(r_.batch, batch_parts_, pass % batch_parts_);
    const Matrix gates = offset(float_rows(all_gates, r_.directions * r_.gate_columns()), sequences.begin,
                                direction * r_.gate_columns());
    const Matrix output =
        offset(float_rows(operands.output, r_.directions * r_.width), sequences.begin, direction * r_.width);
    const Matrix hidden = float_rows(working + hidden_, r_.width), memory = float_rows(working + memory_, r_.units);
    initial_hidden_.read(movement, operands, direction, sequences, hidden);
    if (r_.cell == Cell::kLstm) initial_memory_.read(movement, operands, direction, sequences, memory);

    // Packed sequences come longest first, so those that have a step are the first few. The others keep their states.
    const int64_t* batch_sizes = is_packed() ? buffer_at<int64_t>(operands[batch_sizes_.slot], 0) : nullptr;
    for (Index count = 0, done = 0; count < r_.steps; ++count) {
      const Index step = direction == 0 ? count : r_.steps - 1 - count;
      const Index batch = batch_sizes ? batch_sizes[step * batch_sizes_.stride] : r_.batch;
      const Index row = direction == 0 ? done : rows_ - done - batch;
      const Index rows = lesser(batch, sequences.end) - sequences.begin;
      done += batch;
      if (rows <= 0) continue;
      // The next step's reads of the state would wait behind a store that misses. These arrive during the product.
      for (Index i = 0; i < rows && rows <= tuning::kMaxPrefetchedRows; ++i) {
        prefetch_row<false>(offset(gates, row + i, 0), r_.gate_columns());
        prefetch_row<true>(offset(output, row + i, 0), r_.width);
      }
      run_step(operands, offset(gates, row, 0), direction, rows, count % 2, working, team);
      movement.copy(hidden, offset(output, row, 0), rows, r_.width);
    }

    movement.copy(hidden, offset(output, rows_, 0), length(sequences), r_.width);
    for (Index piece = 1; piece < r_.state_steps(); ++piece) {
      const Index first = (piece - 1) * r_.width, columns = lesser(r_.width, r_.units - first);
      const Matrix to = offset(output, rows_ + piece * r_.batch, 0);
      movement.copy(offset(memory, 0, first), to, length(sequences), columns);
      for (Index row = 0; row < length(sequences) && columns < r_.width; ++row)
        std::memset(offset(to, row, columns).data, 0, (r_.width - columns) * sizeof(float));
    }
  }

  void run_step(const Operands& operands, const Matrix& gates, Index direction, Index rows, bool backwards,
                std::byte* working, const Team& team) const {
    float *hidden = buffer_at<float>(working, hidden_), *sums = buffer_at<float>(working, sums_);
    float* unprojected = buffer_at<float>(working, unprojected_);
    product_->run(operands, {direction, hidden, sums, rows, backwards}, working, team);
    const Index first_bias = direction * r_.weights.layout.group_panels() * kPanel;
    kernels_for<CellKernels>(kernels_.vectors)
        .step[int(r_.cell)]({.from_input = buffer_at<float>(gates.data, 0),
                             .input_stride = gates.row_stride,
                             .from_state = sums,
                             .state_bias = buffer_at<float>(operands.precomputed, padded_bias_) + first_bias,
                             .hidden = unprojected,
                             .memory = buffer_at<float>(working, memory_),
                             .rows = rows,
                             .units = r_.units});
    if (projection_) projection_->run(operands, {direction, unprojected, hidden, rows, backwards}, working, team);
  }

  const Kernels& kernels_;
  const Recurrence r_;
  Channels bias_, batch_sizes_;
  InitialState initial_hidden_, initial_memory_;
  StagedInput gates_;
  std::optional<StepProduct> product_, projection_;
  Index rows_ = 0;  // Of all steps.
  Index batch_parts_ = 1, step_threads_ = 1;
  double cycles_ = 0;
  Index padded_bias_ = 0;                                       // In the precomputed data.
  Index hidden_ = 0, memory_ = 0, unprojected_ = 0, sums_ = 0;  // In a pass's working memory.
  Index working_bytes_ = 0, shared_working_ = 0;
};

std::unique_ptr<Op> make(Arguments& a, const Context& context) {
  const RecurrenceRequest request{.gates = a.tensor(),
                                  .prepared = a.tensor(),
                                  .operand = a.integers(),
                                  .cell = a.integer(),
                                  .bias = a.optional_tensor(),
                                  .hidden = a.optional_tensor(),
                                  .memory = a.optional_tensor(),
                                  .projection = a.optional_tensor(),
                                  .batch_sizes = a.optional_tensor(),
                                  .weight_scales = a.optional_tensor(),
                                  .fast_math = a.flag()};
  return std::make_unique<RecurrenceOp>(request, context);
}

}  // namespace

// `gates` is the inputs' products, as [steps, batch, directions * gates], or with `batch_sizes` a packed sequence's
// rows. `prepared` holds the recurrent weights as [directions, width, gates], which `operand` gives after their type
// code, and `projection` float32 ones as [directions, units, width]. The initial states are [directions, batch, width
// or units], or else zeros. kernels.h has the cells. The output is [steps + more, batch, directions * width], or those
// rows if packed. After the last step come the final hidden state, and then an LSTM's memory, `width` units to a step
// and padded with zeros.
const Operator operators::recurrence{
    "_recurrence(Tensor gates, Tensor prepared, int[] operand, int cell, Tensor? bias=None, Tensor? hidden=None, "
    "Tensor? memory=None, Tensor? projection=None, Tensor? batch_sizes=None, Tensor? weight_scales=None, "
    "bool fast_math=False) -> Tensor",
    make};

}  // namespace armops
