#include "ops/recurrent/request.h"

#include "core/prepared.h"
#include "ops/checks.h"

namespace armops {
namespace {

// An empty tensor has no data even in a real call, which `has_data` tells from a fake one.
StepWeights checked_weights(const Tensor& prepared, DType type, Index directions, Index depth, Index outputs,
                            bool has_data) {
  check_prepared_tensor(prepared);
  StepWeights weights;
  weights.slot = prepared.slot;
  weights.type = type;
  weights.depth = depth;
  weights.layout = PanelLayout::of(directions, outputs, depth, type);
  if (!prepared.data && !has_data) return weights;
  const PreparedHeader header = read_header(prepared.data, prepared.sizes[0]);
  const Index packing = Index{kMatrixForm} - header.form;
  if (can_pack(type, packing)) weights.layout = PanelLayout::of(directions, outputs, depth, type, Packing(packing));
  check_header(header, matrix_header(weights.layout, depth, type));
  return weights;
}

void check_floats(const char* name, const Tensor& tensor, Integers sizes) {
  check_type(name, tensor, DType::kFloat32);
  check_shape(name, tensor, sizes);
}

void check_packed(const RecurrenceRequest& r) {
  const Tensor& sizes = r.batch_sizes;
  check_type("batch_sizes", sizes, DType::kInt64);
  require(sizes.rank() == 1 && sizes.sizes[0] > 0, "batch_sizes has shape ", sizes.sizes,
          "; it must have one value for each of at least one step");
  require(r.hidden.rank() == 3, "hidden has shape ", r.hidden.sizes,
          "; for packed sequences it must be given, as [directions, batch, width]");
  if (!sizes.data) return;
  const Index batch = r.hidden.sizes[1], rows = r.gates.sizes[0];
  const std::optional<Index> wrong =
      wrong_batch_size(buffer_at<int64_t>(sizes.data, 0), sizes.strides[0], sizes.sizes[0], batch, rows);
  require(!wrong, "batch_sizes has ", wrong.value_or(0), "; its values must be positive, start at the batch's ", batch,
          ", never rise, and add up to the input's ", rows, " rows");
}

}  // namespace

std::optional<Index> wrong_batch_size(const int64_t* sizes, Index stride, Index steps, Index batch, Index rows) {
  for (Index step = 0, limit = batch; step < steps; ++step) {
    const Index size = sizes[step * stride];
    if (size < 1 || size > limit || size > rows || (step == 0 && size != batch)) return size;
    rows -= size;
    limit = size;
  }
  return rows ? std::optional<Index>(sizes[(steps - 1) * stride]) : std::nullopt;
}

Recurrence::Recurrence(const RecurrenceRequest& r, const Context& context) {
  check_range("cell", r.cell, 0, Index(Cell::kCount) - 1);
  cell = Cell(r.cell);
  require(r.operand.size() == 4 && r.operand[0] == int32_t(r.operand[0]), "operand is ", r.operand,
          "; it must be the weights' type code, then their shape: directions, width and gates");
  const DType type = DType(r.operand[0]);
  require(is_float(type) || type == DType::kInt8, "the weights are ", type,
          "; they must be float32, float16, bfloat16 or int8");
  directions = r.operand[1];
  width = r.operand[2];
  check_range("the number of directions", directions, 1, 2);
  check_range("the hidden state's width", width, 1);
  check_range("the number of gates", r.operand[3], gates_of(cell));
  units = r.operand[3] / gates_of(cell);
  require(r.operand[3] == gate_columns() && (units == width || r.projection.defined), "operand is ", r.operand,
          "; this cell must have ", gates_of(cell), " gates for each unit of its state");
  require(cell == Cell::kLstm || !(r.memory.defined || r.projection.defined),
          "memory or projection is given; only an LSTM may have them");

  const bool is_packed = r.batch_sizes.defined;
  check_type("gates", r.gates, DType::kFloat32);
  require(r.gates.rank() == (is_packed ? 2 : 3) && r.gates.sizes.back() == directions * gate_columns(),
          "gates has shape ", r.gates.sizes, "; it must be ", is_packed ? "[rows, " : "[steps, batch, ",
          directions * gate_columns(), "]");
  checked_product("gates", r.gates.sizes);
  if (is_packed) check_packed(r);
  steps = is_packed ? r.batch_sizes.sizes[0] : r.gates.sizes[0];
  batch = is_packed ? r.hidden.sizes[1] : r.gates.sizes[1];
  require(steps > 0, "the sequence has no steps; it must have at least 1");
  checked_product("the states", {state_steps(), batch, directions, width});
  check_floats("hidden", r.hidden, Dims{directions, batch, width});
  check_floats("memory", r.memory, Dims{directions, batch, units});
  check_floats("bias", r.bias, Dims{directions * gate_columns()});
  check_floats("weight_scales", r.weight_scales, Dims{directions * gate_columns()});
  check_constant("prepared", r.prepared, context);
  check_constant("projection", r.projection, context);
  check_constant("bias", r.bias, context);
  check_constant("weight_scales", r.weight_scales, context);
  require(r.weight_scales.defined == is_8bit(type), "the weights are ", type, "; weight_scales must be ",
          is_8bit(type) ? "given" : "None");
  if (is_8bit(type)) check_sum_fits(width, 128 * 128, INT32_MAX);

  weights = checked_weights(r.prepared, type, directions, width, gate_columns(), r.gates.data);
  weights.scales = Channels(r.weight_scales);
  weights.fast_math = r.fast_math;
  if (r.projection.defined)
    projection = checked_weights(r.projection, DType::kFloat32, directions, units, width, r.gates.data);
}

}  // namespace armops
