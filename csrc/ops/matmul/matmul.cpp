#include <cstring>
#include <optional>

#include "core/prepared.h"
#include "core/scratch.h"
#include "ops/checks.h"
#include "ops/list.h"
#include "ops/matmul/plan.h"
#include "ops/product/mixed.h"

namespace armops {
namespace {

// The right-hand operand: a vector, a matrix or a stack of matrices.
struct Matrices {
  DType type;
  Integers batch;
  Index depth, columns;
  bool is_vector;
  Packing packing = Packing::kFloat32;  // Of its panels.

  Matrices(DType type, Integers sizes) : type(type), is_vector(sizes.size() == 1) {
    check_served_type("b", type);
    require(!sizes.empty(), "b has no dimensions; it must have at least 1");
    for (const Index size : sizes) require(size >= 0, "b has shape ", sizes, "; no size may be negative");
    checked_product("b", sizes);
    batch = sizes.first(is_vector ? 0 : sizes.size() - 2);
    depth = sizes[batch.size()];
    columns = is_vector ? 1 : sizes.back();
  }

  Matrix first(const Tensor& b) const {
    return {nullptr, type, b.strides[batch.size()], is_vector ? 1 : b.strides.back()};
  }
  PanelLayout layout() const { return PanelLayout::of(checked_product("b", batch), columns, depth, type, packing); }
  PreparedHeader header() const { return matrix_header(layout(), depth, type); }
};

// Writes b's panels.
class Packer {
 public:
  Packer(const Kernels& kernels, const Matrices& matrices, const Tensor& b)
      : kernels_(kernels),
        slot_(b.slot),
        first_(matrices.first(b)),
        depth_(matrices.depth),
        layout_(matrices.layout()) {
    for (size_t i = 0; i < matrices.batch.size(); ++i) matrices_.add(matrices.batch[i], b.strides[i]);
  }

  void run(const Operands& operands, std::byte* panels, const Team& team) const {
    team.run(layout_.panels(), [&](Index panel, std::byte*) {
      Matrix matrix = first_;
      matrix.data = operands[slot_] + matrices_.offset(panel / layout_.group_panels()) * size_of(matrix.type);
      pack_panel(kernels_, {matrix, depth_}, layout_, panel, panels);
    });
  }

 private:
  const Kernels& kernels_;
  Slot slot_;
  Matrix first_;
  Index depth_;
  PanelLayout layout_;
  Walk matrices_;
};

// The stride of a tensor that is broadcast, for the dimension that is `from_end` before its last.
Index broadcast_stride(Integers sizes, Integers strides, Index from_end) {
  const Index i = Index(sizes.size()) - 1 - from_end;
  return i >= 0 && sizes[i] != 1 ? strides[i] : 0;
}

// Either `b` or `prepared` is defined.
struct Request {
  Tensor a, b, prepared, c, residual, column_scales;
  double alpha = 1, beta = 1;
  ActivationCode activation;
  bool fast_math = false;
};

// Checks a request, and finds the product that it describes.
class Checked {
 public:
  DType type = {};
  Dims sizes, strides;  // Of the output.

  Checked(const Request& request, const Matrices& b, const Context& context, Matmul& matmul)
      : kernels_(context.kernels), request_(request), b_(b), matmul_(matmul) {
    matmul_.activation = request.activation.checked();
    matmul_.alpha = float(request.alpha);
    matmul_.beta = float(request.beta);
    const Index batch_rank = shape_output();
    // A stretch checks the program's own types before it stores any value in 16 bits.
    const bool types_were_checked = context.output_type.has_value();
    if (!types_were_checked) {
      check_types();
      check_addends();
    }
    matmul_.output_type = type = context.output_type.value_or(type);
    if (request.prepared.defined) {
      const Tensor& prepared = request.prepared;
      check_prepared_tensor(prepared);
      if (prepared.data || request.a.data) check_header(read_header(prepared.data, prepared.sizes[0]), b.header());
    }
    strides = contiguous_strides(sizes);
    if (element_count(sizes) == 0) return;
    const Index group_rank = describe_operands(batch_rank);
    const Integers wanted_strides = context.wanted_strides;
    if (wanted_strides.empty() || !take_strides(wanted_strides, group_rank)) take_strides(strides, group_rank);
  }

 private:
  Integers a_batch() const { return request_.a.sizes.first(greater(0, request_.a.rank() - 2)); }

  // Returns the number of batch dimensions.
  Index shape_output() {
    const Tensor& a = request_.a;
    require(a.rank() > 0, "a has no dimensions; it must have at least 1");
    checked_product("a", a.sizes);
    require(a.sizes.back() == b_.depth, "a has shape ", a.sizes, "; its last size must be ", b_.depth,
            ", the number of rows of b");
    const Index batch_rank = greater(a_batch().size(), b_.batch.size());
    for (Index from_end = batch_rank - 1; from_end >= 0; --from_end) {
      const auto size_in = [&](Integers batch) {
        return from_end < Index(batch.size()) ? batch.rbegin()[from_end] : 1;
      };
      const Index in_a = size_in(a_batch()), in_b = size_in(b_.batch);
      require(in_a == in_b || in_a == 1 || in_b == 1, "a has the batch sizes ", a_batch(), " and b has ", b_.batch,
              "; they must broadcast together");
      sizes.push_back(in_a == 1 ? in_b : in_a);
    }
    if (a.rank() > 1) sizes.push_back(a.sizes[a.rank() - 2]);
    if (!b_.is_vector) sizes.push_back(b_.columns);
    checked_product("the output", sizes);
    return batch_rank;
  }

  void check_types() {
    const DType a = request_.a.type, b = b_.type;
    check_served_type("a", a);
    type = a;
    if (request_.column_scales.defined) return check_sum_fits(b_.depth, 128 * 128, INT32_MAX);
    // Only a model's `precision` gives a float32 a a 16-bit b, and that is prepared.
    if (a == DType::kFloat32 && is_16bit_float(b) && request_.prepared.defined) return;
    require(a == b || (a == DType::kUInt8 && b == DType::kInt8), "b is ", b, "; for this a it must be ", a,
            a == DType::kUInt8 ? " or int8" : "");
    if (is_float(a)) return;
    type = b == DType::kUInt8 ? DType::kUInt32 : DType::kInt32;
    const auto reach = [](DType operand) { return operand == DType::kUInt8 ? 255 : 128; };
    check_sum_fits(b_.depth, reach(a) * reach(b), type == DType::kUInt32 ? UINT32_MAX : INT32_MAX);
    const char* kReason = "; an 8-bit gemm gives raw sums, so it must be ";
    require(request_.alpha == 1, "alpha is ", request_.alpha, kReason, 1);
    require(request_.beta == 1, "beta is ", request_.beta, kReason, 1);
    require(request_.activation.code == 0, "activation is given", kReason, "None");
    require(!request_.c.defined, "c is given", kReason, "None");
    require(!request_.residual.defined, "residual is given", kReason, "None");
  }

  void check_addends() const {
    const Tensor& c = request_.c;
    check_type("c", c, type);
    check_type("residual", request_.residual, type);
    check_shape("residual", request_.residual, sizes);
    bool fits = c.rank() <= sizes.size();
    for (Index i = 0; fits && i < c.rank(); ++i)
      fits = c.sizes[i] == 1 || c.sizes[i] == sizes[sizes.size() - c.rank() + i];
    require(fits, "c has shape ", c.sizes, "; it must broadcast to the output's ", Integers(sizes));
  }

  // Returns whether the output can be written with them.
  bool take_strides(Integers given, Index group_rank) {
    const Index row_rank = sizes.size() - !b_.is_vector;
    Walk groups, rows;
    for (Index dim = 0; dim < row_rank; ++dim) (dim < group_rank ? groups : rows).add(sizes[dim], given[dim]);
    if (!rows.is_linear() || (b_.columns > 1 && given.back() != 1)) return false;
    strides = given;
    matmul_.output_groups = groups;
    matmul_.output_stride = matmul_.rows > 1 ? rows.inner_stride() : b_.columns;
    return true;
  }

  // Returns the number of dimensions that the groups take.
  Index describe_operands(Index batch_rank) {
    Matmul& m = matmul_;
    const Tensor& a = request_.a;
    m.columns = b_.columns;
    m.depth = b_.depth;
    m.c_is_known = request_.c.data;
    m.is_in_panels = request_.prepared.defined || is_8bit(b_.type);
    m.b = {.type = b_.type,
           .depth = b_.depth,
           .scales = Channels(request_.column_scales),
           .fast_math = request_.fast_math};
    if (m.is_in_panels) {
      m.b.layout = b_.layout();
    } else {
      // A block that would only be widened again is packed as float32.
      const Packing packing = choose_packing(kernels_, b_.type, request_.fast_math, INT64_MAX);
      m.b.layout = PanelLayout::of(1, b_.columns, b_.depth, b_.type, packing);
      m.b.row_stride = b_.first(request_.b).row_stride;
      m.b.column_stride = b_.first(request_.b).column_stride;
    }

    const Dims b_strides =
        m.is_in_panels ? contiguous_strides(b_.batch) : Dims(request_.b.strides.first(b_.batch.size()));
    const auto b_stride = [&](Index dim) { return broadcast_stride(b_.batch, b_strides, batch_rank - 1 - dim); };
    Index group_rank = batch_rank;
    while (group_rank > 0 && b_stride(group_rank - 1) == 0) --group_rank;
    const Index row_rank = sizes.size() - !b_.is_vector;
    m.a = {true, a.slot, a.type, {}, a.strides.back()};
    for (Index dim = 0; dim < row_rank; ++dim) {
      (dim < group_rank ? m.groups : m.rows) *= sizes[dim];
      if (dim < group_rank) m.b_matrices.add(sizes[dim], b_stride(dim));
      m.a.rows.add(sizes[dim], a.rank() == 1 ? 0 : broadcast_stride(a.sizes, a.strides, row_rank - dim));
    }
    const auto like_output = [&](const Tensor& tensor) {
      RowOperand operand{
          true, tensor.slot, tensor.type, {}, b_.is_vector ? 1 : broadcast_stride(tensor.sizes, tensor.strides, 0)};
      for (Index dim = 0; dim < row_rank; ++dim) {
        operand.rows.add(sizes[dim], broadcast_stride(tensor.sizes, tensor.strides, sizes.size() - 1 - dim));
      }
      return operand;
    };
    // As in torch, a beta of zero ignores c, NaN and all.
    if (request_.c.defined && request_.beta != 0) m.c = like_output(request_.c);
    if (request_.residual.defined) m.residual = like_output(request_.residual);
    return group_rank;
  }

  const Kernels& kernels_;
  const Request& request_;
  const Matrices& b_;
  Matmul& matmul_;
};

class MatmulOp final : public Op {
 public:
  MatmulOp(const Request& request, const Matrices& b, const Context& context)
      : kernels_(context.kernels), b_(request.b.slot), prepared_(request.prepared.slot) {
    const Checked checked(request, b, context, matmul_);
    type = checked.type;
    sizes = checked.sizes;
    strides = checked.strides;
    if (is_empty()) return;
    require(!context.is_kept || !matmul_.is_in_panels || request.b.data || request.prepared.data,
            "b is computed from the inputs; an 8-bit or prepared one must be a constant");
    Matrices best = b;
    if (request.b.defined) best.packing = choose_packing(kernels_, b.type, request.fast_math, matmul_.rows);
    prepared_bytes_ = best.header().bytes;
    needs = plan_.emplace(context, matmul_).needs();
    if (matmul_.is_in_panels && request.b.defined) {
      packer_.emplace(kernels_, b, request.b);
      panels_ = needs.precomputed_bytes;
      needs.precomputed_bytes += matmul_.b.layout.bytes();
    }
    const bool has_plain_c = !request.c.defined || request.c.rank() <= 1;
    if (request.prepared.defined && b.batch.empty() && !b.is_vector && has_plain_c && sizes.size() > 1) {
      const Index dim = sizes.size() > 2,
                  row_pixels = element_count(sizes) / sizes[sizes.size() - 1] / sizes[dim] / (dim ? sizes[0] : 1);
      locality_ = {
          dim, {sizes[dim], sizes[dim]}, row_pixels == 1 ? kTileRows : 1, ceil_div(tuning::kBandPixels, row_pixels)};
    }
  }

  Summary summary() const override {
    if (!plan_) return {.algorithm = "gemm empty", .isa = kernels_.name};
    Summary summary = plan_->summary();
    summary.prepared_bytes = prepared_bytes_;
    return summary;
  }
  Storage storage() const override {
    return plan_ && prepared_ != kNoSlot ? storage_for(plan_->kernel(), matmul_.a.slot, matmul_.residual.slot)
                                         : Storage{};
  }
  std::optional<Locality> locality() const override { return locality_; }

  void precompute(const Operands& operands, const Team& team) const override {
    if (packer_) packer_->run(operands, first_of_b(operands), team);
    plan_->precompute(operands, first_of_b(operands));
  }
  void run(const Operands& operands, const Team& team) const override {
    plan_->run(operands, first_of_b(operands), team);
  }

 private:
  std::byte* first_of_b(const Operands& operands) const {
    return packer_                ? operands.precomputed + panels_
           : matmul_.is_in_panels ? operands[prepared_] + kHeaderBytes
                                  : operands[b_];
  }

  const Kernels& kernels_;
  Slot b_, prepared_;
  Matmul matmul_;
  std::optional<MatmulPlan> plan_;
  std::optional<Packer> packer_;  // For an 8-bit b that is not prepared.
  Index panels_ = 0, prepared_bytes_ = 0;
  std::optional<Locality> locality_;
};

class PrepareOp final : public Op {
 public:
  PrepareOp(const Tensor& b, const Matrices& matrices, const Context& context)
      : isa_(context.kernels.name), header_(matrices.header()), packer_(context.kernels, matrices, b) {
    type = DType::kUInt8;
    sizes = {header_.bytes};
    strides = {1};
    needs.threads = context.useful_threads(tuning::kPrepareCycles * double(header_.bytes) / 4);
  }

  Summary summary() const override {
    return {.algorithm = "gemm packed", .isa = isa_, .prepared_bytes = header_.bytes};
  }

  void run(const Operands& operands, const Team& team) const override {
    std::memcpy(operands.output, &header_, kHeaderBytes);
    packer_.run(operands, operands.output + kHeaderBytes, team);
  }

 private:
  const char* isa_;
  PreparedHeader header_;
  Packer packer_;
};

void read_epilogue(Arguments& arguments, Request& request) {
  request.alpha = arguments.real();
  request.beta = arguments.real();
  request.activation = ActivationCode::read(arguments);
}

Request read_gemm(Arguments& arguments) {
  Request request{};
  request.a = arguments.tensor();
  request.b = arguments.tensor();
  request.c = arguments.optional_tensor();
  read_epilogue(arguments, request);
  return request;
}

std::unique_ptr<Op> make_gemm(Arguments& arguments, const Context& context) {
  Request request = read_gemm(arguments);
  request.fast_math = arguments.flag();
  check_served_type("a", request.a.type);
  return std::make_unique<MatmulOp>(request, Matrices(request.b.type, request.b.sizes), context);
}

std::unique_ptr<Op> make_matmul(Arguments& arguments, const Context& context) {
  const Request request = read_gemm(arguments);
  require(is_float(request.a.type), "a is ", request.a.type, "; it must be float32, float16 or bfloat16");
  return std::make_unique<MatmulOp>(request, Matrices(request.b.type, request.b.sizes), context);
}

std::unique_ptr<Op> make_prepare_gemm(Arguments& arguments, const Context& context) {
  const Tensor b = arguments.tensor();
  const Index form = arguments.integer();
  Matrices matrices(b.type, b.sizes);
  require(can_pack(b.type, form), "form is ", form, "; it must be a packing that suits a ", b.type, " b");
  matrices.packing = Packing(form);
  return std::make_unique<PrepareOp>(b, matrices, context);
}

std::unique_ptr<Op> make_gemm_prepared(Arguments& arguments, const Context& context) {
  Request request{};
  request.a = arguments.tensor();
  request.prepared = arguments.tensor();
  const Integers operand = arguments.integers();
  request.c = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  read_epilogue(arguments, request);
  request.fast_math = arguments.flag();
  require(operand.size() >= 2 && operand[0] == int32_t(operand[0]), "operand is ", operand,
          "; it must be b's type code, then its shape");
  Matrices b(DType(operand[0]), operand.subspan(1));
  if (const Tensor& prepared = request.prepared; prepared.data) {
    check_prepared_tensor(prepared);
    const Index packing = Index{kMatrixForm} - read_header(prepared.data, prepared.sizes[0]).form;
    if (can_pack(b.type, packing)) b.packing = Packing(packing);  // Otherwise the header is refused.
  }
  return std::make_unique<MatmulOp>(request, b, context);
}

std::unique_ptr<Op> make_linear_dynamic(Arguments& arguments, const Context& context) {
  Request request{};
  const Tensor& input = request.a = arguments.tensor();
  request.prepared = arguments.tensor();
  const Tensor& scales = request.column_scales = arguments.tensor();
  request.c = arguments.optional_tensor();
  request.residual = arguments.optional_tensor();
  request.activation = ActivationCode::read(arguments);
  check_type("input", input, DType::kFloat32);
  check_type("weight_scales", scales, DType::kFloat32);
  check_constant("weight_scales", scales, context);
  require(input.rank() > 0, "input has no dimensions; it must have at least 1");
  require(scales.rank() == 1, "weight_scales has shape ", scales.sizes, "; it must have one value for each output");
  check_type("bias", request.c, DType::kFloat32);
  check_shape("bias", request.c, scales.sizes);
  const Dims shape{input.sizes.back(), scales.sizes[0]};
  return std::make_unique<MatmulOp>(request, Matrices(DType::kInt8, shape), context);
}

}  // namespace

const Operator operators::gemm{
    "gemm(Tensor a, Tensor b, Tensor? c=None, float alpha=1., float beta=1., " ARMOPS_ACTIVATION
    ", bool fast_math=False) -> Tensor",
    make_gemm};

// gemm for floats alone, which need nothing derived from b. So a stretch can run it on two activations.
const Operator operators::matmul{
    "_matmul(Tensor a, Tensor b, Tensor? c=None, float alpha=1., float beta=1., " ARMOPS_ACTIVATION ") -> Tensor",
    make_matmul};

// Prepared weights are one-dimensional uint8 tensors that start with a versioned header. The form is a Packing.
const Operator operators::prepare_gemm{"_prepare_gemm(Tensor b, int form=0) -> Tensor", make_prepare_gemm};

// activation(alpha * a @ b + beta * c + residual). `operand` is b's type code, then its shape.
// A residual has the output's shape and type, and any strides.
const Operator operators::gemm_prepared{
    "_gemm_prepared(Tensor a, Tensor prepared, int[] operand, Tensor? c=None, Tensor? residual=None, "
    "float alpha=1., float beta=1., " ARMOPS_ACTIVATION ", bool fast_math=False) -> Tensor",
    make_gemm_prepared};

// A float32 linear layer on symmetric int8 weights from _prepare_gemm, with one scale for each output feature.
// Each input row is quantised to its own largest magnitude.
const Operator operators::linear_dynamic{
    "_linear_dynamic(Tensor input, Tensor prepared, Tensor weight_scales, Tensor? bias=None, "
    "Tensor? residual=None, " ARMOPS_ACTIVATION ") -> Tensor",
    make_linear_dynamic};

}  // namespace armops
